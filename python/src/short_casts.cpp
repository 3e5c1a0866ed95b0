#include "short_casts.hpp"

#include "activation/runs.hpp"
#include "arrays.hpp"
#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "format/ggml.hpp"
#include "gil.hpp"
#include "number_types.hpp"
#include "quant/block_cast.hpp"
#include "quant/magnitudes.hpp"
#include "rounding.hpp"

namespace fewbits::python {
namespace {

/// The one scale of a call, or 0 if there is more to it.
double fixed_scale(const NumberType& type, nb::handle scale) {
  if (type.chooses_scales() || type.hadamard != 0) return 0;
  if (scale.is_none()) return type.scale;
  return PyFloat_Check(scale.ptr()) && type.scale == 1 ? PyFloat_AS_DOUBLE(scale.ptr()) : 0;
}

template <class T>
nb::object cast_plain(bool encodes, const detail::Caster& caster, nb::handle x,
                      const PlainArray& values) {
  const detail::DefaultFloatFlags flags;
  void* out = nullptr;
  nb::object result = new_array_like(
      x, encodes ? ElementType::codes_of(caster.format()) : ElementType::of<T>(), out);
  const auto* data = static_cast<const T*>(values.data);
  const bool held = encodes ? caster.encode(data, values.size, out)
                            : caster.quantize(data, values.size, static_cast<T*>(out));
  return held ? std::move(result) : nb::object();
}

/// For a type that chooses its scales, and that its parser has checked.
nb::object quantize_choosing(const NumberType& type, nb::handle x, const PlainArray& values) {
  if (type.hadamard != 0 || detail::is_ggml_type(type) || values.bytes != sizeof(float)) return {};
  const detail::DefaultFloatFlags flags;
  const auto* data = static_cast<const float*>(values.data);
  const float largest = detail::largest_in_run(data, values.size, {});
  if (!std::isfinite(largest)) return {};
  if (type.has_one_scale()) {
    if (type.has(Level::Role::zero)) return {};
    const float scale = float_scale(detail::make_block_rule(type, 0), largest);
    const detail::Caster caster(type.format, type.rounding, type.overflow_policy(), scale);
    return cast_plain<float>(false, caster, x, values);
  }
  const Input source = input(x, "x");
  const Shape& shape = source.view.shape;
  if (shape.empty()) return {};
  const detail::BlockCast cast(type, shape, type.block_in(shape, shape.size() - 1), largest);
  Output result = new_array(ElementType::of<float>(), shape);
  const bool held = without_gil(
      [&] { return cast_in_blocks(cast, source.view, {.real = &result.view}); }, values.size);
  return held ? std::move(result.array.object) : nb::object();
}

}  // namespace

[[gnu::flatten]] nb::object cast_short_array(bool encodes, nb::handle x, nb::handle fmt,
                                             nb::handle scale, nb::handle rounding,
                                             nb::handle overflow) {
  const PlainArray values = plain_array(x);
  if (values.kind != 'f' || values.bytes < sizeof(float) || values.size > kBriefElements) return {};
  const NumberType& type = *shared_type(fmt, "fmt");
  if (type.chooses_scales()) {
    const bool plain = !encodes && scale.is_none() && rounding.is_none() && overflow.is_none();
    return plain ? quantize_choosing(type, x, values) : nb::object();
  }
  const double fixed = fixed_scale(type, scale);
  if (!(fixed > 0)) return {};
  const auto cast = [&](const Rounding& mode) {
    const detail::Caster caster(type.format, mode,
                                overflow.is_none() ? type.overflow_policy() : overflow_of(overflow),
                                fixed);
    return values.bytes == sizeof(float) ? cast_plain<float>(encodes, caster, x, values)
                                         : cast_plain<double>(encodes, caster, x, values);
  };
  if (rounding.is_none()) return cast(type.rounding);
  const Rounding given = rounding_of(rounding).value_or(type.rounding);
  const auto* stochastic = std::get_if<Stochastic>(&given);
  return stochastic != nullptr && stochastic->random ? nb::object() : cast(given);
}

[[gnu::flatten]] nb::object decode_short_array(nb::handle codes, nb::handle fmt, nb::handle scale) {
  const PlainArray source = plain_array(codes);
  if (source.kind != 'u' || source.size > kBriefElements) return {};
  const detail::DefaultFloatFlags flags;
  const NumberType& type = *shared_type(fmt, "fmt");
  const Format format = type.format;
  const auto fixed = static_cast<float>(fixed_scale(type, scale));
  if (!(fixed > 0) || std::isinf(fixed) || std::cmp_not_equal(source.bytes, format.code_bytes())) {
    return {};
  }
  const bool are_codes = detail::with_code_type(format, [&]<class Code>(Code seen) {
    if (format.bits() == 8 * sizeof(Code)) return true;
    for (const Code code : std::span(static_cast<const Code*>(source.data), source.size)) {
      seen |= code;
    }
    return seen <= detail::code_mask(format);
  });
  if (!are_codes) return {};
  void* out = nullptr;
  nb::object result = new_array_like(codes, ElementType::of<float>(), out);
  detail::decode_run(format, detail::DecodeRun<float>{source.data, source.size,
                                                      static_cast<float*>(out), fixed, nullptr});
  return result;
}

nb::object activate_short_array(nb::handle x, Activation activation) {
  const PlainArray values = plain_array(x);
  if (values.kind != 'f' || values.bytes != sizeof(float) || values.size > kBriefElements)
    return {};
  const detail::DefaultFloatFlags flags;
  void* out = nullptr;
  nb::object result = new_array_like(x, ElementType::of<float>(), out);
  detail::activate_run(activation, static_cast<const float*>(values.data), static_cast<float*>(out),
                       values.size);
  return result;
}

}  // namespace fewbits::python
