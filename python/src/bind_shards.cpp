// What fewbits.dask needs in order to cast the parts of a tensor as one call would. All private.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "number_types.hpp"
#include "quant/chosen_scales.hpp"
#include "rounding.hpp"

namespace fewbits::python {
namespace {

/// A length along the last axis that holds whole blocks (0 where there are none), whether the
/// scales depend on the whole tensor, whether the rounding is stochastic, and its seed.
std::tuple<std::size_t, bool, bool, std::optional<std::uint64_t>> type_traits(
    const NumberTypeLike& fmt) {
  const NumberType type = number_type(fmt.object, "fmt");
  const auto* stochastic = std::get_if<Stochastic>(&type.rounding);
  constexpr std::size_t kWholeBlocks = 32;
  const std::size_t row_block = type.scaling == Scaling::per_row ? SIZE_MAX : 0;
  return {type.is_block() ? kWholeBlocks : row_block, detail::needs_largest_magnitude(type.scaling),
          stochastic != nullptr, stochastic != nullptr ? stochastic->seed : std::nullopt};
}

double largest_magnitude(const ArrayLike& x) {
  const Input values = input(x.object, "x");
  return without_gil([&] { return detail::largest_finite_magnitude(values.view); });
}

void quantize_part(const ArrayLike& x, const NumberTypeLike& fmt, const RoundingLike& rounding,
                   const OverflowLike& overflow, double largest, const NdArray& out) {
  const Input values = input(x.object, "x");
  const Output result = output(out.object);
  NumberType type = number_type(fmt.object, "fmt");
  type.rounding = rounding_of(rounding.object).value_or(type.rounding);
  if (!overflow.is_none()) type.overflow = overflow_of(overflow.object);
  without_gil(
      [&] { detail::quantize_with_chosen_scales(values.view, result.view, type, {}, largest); });
}

}  // namespace

void bind_shards(nb::module_& module) {
  using namespace nb::literals;
  module.def("_type_traits", &type_traits, "fmt"_a);
  module.def("_largest_magnitude", &largest_magnitude, "x"_a);
  module.def("_quantize_part", &quantize_part, "x"_a, "fmt"_a, "rounding"_a.none(),
             "overflow"_a.none(), "largest"_a, "out"_a);
}

}  // namespace fewbits::python
