#include <nanobind/stl/string_view.h>

#include "arrays.hpp"
#include "bindings.hpp"
#include "fewbits/cast.hpp"
#include "number_types.hpp"
#include "place.hpp"
#include "rounding.hpp"
#include "short_casts.hpp"

namespace fewbits::python {
namespace {

template <bool Encodes>
NdArray cast(const ArrayLike& x, const NumberTypeLike& fmt, const ArrayLike& scale,
             const RoundingLike& rounding, const OverflowLike& overflow, const NdArray& out) {
  if (out.is_none()) {
    nb::object result = cast_short_array(Encodes, x.object, fmt.object, scale.object,
                                         rounding.object, overflow.object);
    if (result) return {std::move(result)};
  }
  Place place{{"x", x.object}, {"scale", scale.object}, {"out", out.object}};
  const Input values = place.input(x.object, "x");
  const SharedType type = shared_type(fmt.object, "fmt");
  const CastOptions options{.scale = place.scale(scale.object),
                            .rounding = place.rounding(rounding.object),
                            .overflow = overflow_of(overflow.object)};
  const ElementType real =
      values.view.type == ElementType::of<double>() ? values.view.type : ElementType::of<float>();
  const Output result = place.output_or_new(
      out.object, Encodes ? ElementType::codes_of(type->format) : real, values.view.shape);
  place.run_on_elements(Encodes ? &encode : &quantize,
                        Encodes ? &CudaBackEnd::encode : &CudaBackEnd::quantize, values.view,
                        result.view, *type, options);
  return result.array;
}

NdArray decode_codes(const ArrayLike& codes, const NumberTypeLike& fmt, const ArrayLike& scale,
                     const NumberTypeLike& dtype, const NdArray& out) {
  const ElementType real = float_type(dtype);
  if (out.is_none() && real == ElementType::of<float>()) {
    nb::object result = decode_short_array(codes.object, fmt.object, scale.object);
    if (result) return {std::move(result)};
  }
  Place place{{"codes", codes.object}, {"scale", scale.object}, {"out", out.object}};
  const Input source = place.input(codes.object, "codes");
  const SharedType type = shared_type(fmt.object, "fmt");
  const DecodeOptions options{.scale = place.scale(scale.object)};
  const Output result = place.output_or_new(out.object, real, source.view.shape);
  require_dtype(real, result);
  place.run_on_elements(&decode, &CudaBackEnd::decode, source.view, result.view, *type, options);
  return result.array;
}

}  // namespace

void bind_cast(nb::module_& module) {
  using namespace nb::literals;
  bind_stochastic(module);
  const auto def_cast = [&](const char* name, auto function, const char* doc) {
    module.def(name, function, "x"_a, "fmt"_a, nb::kw_only(), "scale"_a = nb::none(),
               "rounding"_a = nb::none(), "overflow"_a = nb::none(), "out"_a = nb::none(), doc);
  };
  def_cast(
      "quantize", &cast<false>,
      "Round each x / scale once to `fmt`, and return the real values: stored value * scale.\n\n"
      "The result is float64 for float64 input, and float32 otherwise. `scale` is a number or\n"
      "an array that broadcasts. `rounding` is nearest-even (the default), nearest-away,\n"
      "toward-zero, up, down, odd or a Stochastic. `overflow` is ieee, saturate, propagate or\n"
      "nan; by default formats of at most 8 bits saturate, and wider ones follow ieee.");
  def_cast("encode", &cast<true>,
           "Round as `quantize` does, and return the codes as uint8, uint16 or uint32.");
  module.def("decode", &decode_codes, "codes"_a, "fmt"_a, nb::kw_only(), "scale"_a = nb::none(),
             "dtype"_a = "float32", "out"_a = nb::none(),
             "Return the real value of each code: its stored value * scale.\n\n"
             "`codes` holds integers, or is an ml_dtypes or PyTorch array of the format itself.\n"
             "`dtype` is float16, bfloat16, float32 or float64.");
}

}  // namespace fewbits::python
