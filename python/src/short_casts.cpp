#include "short_casts.hpp"

#include "arrays.hpp"
#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "number_types.hpp"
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

}  // namespace

[[gnu::flatten]] nb::object cast_short_array(bool encodes, nb::handle x, nb::handle fmt,
                                             nb::handle scale, nb::handle rounding,
                                             nb::handle overflow) {
  const PlainArray values = plain_array(x);
  if (values.kind != 'f' || values.bytes < sizeof(float) || values.size > kBriefElements) return {};
  const NumberType& type = *shared_type(fmt, "fmt");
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

}  // namespace fewbits::python
