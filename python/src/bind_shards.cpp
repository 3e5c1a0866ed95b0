// What fewbits.dask needs in order to cast the parts of a tensor as one call would. All private.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "format/names.hpp"
#include "number_types.hpp"
#include "quant/chosen_scales.hpp"
#include "rounding.hpp"

namespace fewbits::python {
namespace {

/// The block that shares a scale, along the last axis or two (empty for the whole tensor or a fixed
/// scale), whether a scale depends on the whole tensor, whether the rounding is stochastic, and its
/// seed.
std::tuple<Shape, bool, bool, std::optional<std::uint64_t>> type_traits(const NumberTypeLike& fmt) {
  const NumberType type = number_type(fmt.object, "fmt");
  detail::require_unrotated(type);
  const auto* stochastic = std::get_if<Stochastic>(&type.rounding);
  return {type.has_one_scale() ? Shape{} : type.levels[0].block, type.has_tensor_scale(),
          stochastic != nullptr, stochastic != nullptr ? stochastic->seed : std::nullopt};
}

std::tuple<double, double> reach_of(const ArrayLike& x, const NumberTypeLike& fmt) {
  const Input values = input(x.object, "x");
  const NumberType type = number_type(fmt.object, "fmt");
  const detail::Reach reach = without_gil([&] { return detail::reach_of(values.view, type); });
  return {reach.below, reach.above};
}

void quantize_part(const ArrayLike& x, const NumberTypeLike& fmt, const RoundingLike& rounding,
                   const OverflowLike& overflow, double below, double above, const NdArray& out) {
  const Input values = input(x.object, "x");
  const Output result = output(out.object);
  NumberType type = number_type(fmt.object, "fmt");
  type.rounding = rounding_of(rounding.object).value_or(type.rounding);
  if (!overflow.is_none()) type.overflow = overflow_of(overflow.object);
  without_gil([&] {
    detail::quantize_with_chosen_scales(values.view, result.view, type, {},
                                        detail::Reach{below, above});
  });
}

}  // namespace

void bind_shards(nb::module_& module) {
  using namespace nb::literals;
  module.def("_type_traits", &type_traits, "fmt"_a);
  module.def("_reach", &reach_of, "x"_a, "fmt"_a);
  module.def("_quantize_part", &quantize_part, "x"_a, "fmt"_a, "rounding"_a.none(),
             "overflow"_a.none(), "below"_a, "above"_a, "out"_a);
}

}  // namespace fewbits::python
