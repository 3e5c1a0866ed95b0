#include <algorithm>
#include <array>

#include "cast/kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cast/lanes/integer_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_integers-inl.hpp"
#include "cast/lanes/lane_stores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

template <class Encoder, class Code, class T>
std::size_t encode_whole_vectors(const Format& format, const CastRun<T> run) {
  const hn::ScalableTag<T> d;
  const Encoder encoder(format);
  const auto scale = hn::Set(d, run.scale);
  const bool scaled = run.scales != nullptr || run.scale != 1;
  auto nans = hn::FirstN(d, 0);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= run.count; i += hn::Lanes(d)) {
    auto x = hn::LoadU(d, run.values + i);
    if (scaled) x /= run.scales != nullptr ? hn::LoadU(d, run.scales + i) : scale;
    nans = hn::Or(nans, hn::IsNaN(x));
    store_narrowed(hn::RebindToUnsigned<decltype(d)>{}, encoder.code(x),
                   static_cast<Code*>(run.out) + i);
  }
  return hn::AllFalse(d, nans) ? i : 0;
}

template <class Decoder, class Code>
std::size_t decode_whole_vectors(const Format& format, const DecodeRun<float> run) {
  const hn::ScalableTag<float> d;
  const Decoder decoder(format);
  const auto scale = hn::Set(d, run.scale);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= run.count; i += hn::Lanes(d)) {
    const auto codes =
        load_widened(hn::RebindToUnsigned<decltype(d)>{}, static_cast<const Code*>(run.codes) + i);
    const auto factor = run.scales != nullptr ? hn::LoadU(d, run.scales + i) : scale;
    hn::StoreU(decoder.value(codes) * factor, d, run.out + i);
  }
  return i;
}

}  // namespace

/// Writes the nearest-even codes of whole vectors, and returns how many: 0 if one was NaN.
template <class T>
std::size_t encode_integers_kernel(const Format& format, const CastRun<T>& run) {
  using D = hn::ScalableTag<T>;
  if (format.is_table()) return encode_whole_vectors<TableEncoder<D>, std::uint8_t>(format, run);
  return format.code_bytes() == 1
             ? encode_whole_vectors<IntegerEncoder<D>, std::uint8_t>(format, run)
             : encode_whole_vectors<IntegerEncoder<D>, std::uint16_t>(format, run);
}

std::size_t decode_integers_kernel(const Format& format, const DecodeRun<float>& run) {
  if (format.is_table()) return decode_whole_vectors<TableDecoder, std::uint8_t>(format, run);
  return format.code_bytes() == 1
             ? decode_whole_vectors<IntegerDecoder, std::uint8_t>(format, run)
             : decode_whole_vectors<IntegerDecoder, std::uint16_t>(format, run);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

constexpr std::size_t kIntegerPart = 2048;

template <class T>
using EncodeIntegers = std::size_t (*)(const Format&, const CastRun<T>&);
using DecodeIntegers = std::size_t (*)(const Format&, const DecodeRun<float>&);

/// Casts some leading elements of a short run, and returns how many.
template <class T>
std::size_t cast_integer_part(EncodeIntegers<T> kernel, const CastPlan& plan,
                              const CastRun<T>& run) {
  alignas(64) std::array<T, kIntegerPart> rounded;
  alignas(64) std::array<std::uint16_t, kIntegerPart> codes;
  CastRun<T> nearest = run;
  if (!is_nearest_even(plan)) {
    // The floating-point kernels have every rounding, and leave only the range to see to.
    CastPlan on_grid = make_plan(signed_grid_of(plan.format), plan.mode, Overflow::saturate);
    on_grid.random_bits = plan.random_bits;
    on_grid.variant = plan.variant;
    CastRun<T> rounding = run;
    rounding.output = CastOutput::stored_values;
    rounding.out = rounded.data();
    cast_run(on_grid, rounding);
    nearest = {rounded.data(), run.count, run.output, run.out, 1, nullptr};
  }
  if (run.output == CastOutput::codes) return kernel(plan.format, nearest);
  nearest.out = codes.data();
  const std::size_t done = kernel(plan.format, nearest);
  const bool real = run.output == CastOutput::real_values;
  decode_run(plan.format, DecodeRun<T>{codes.data(), done, static_cast<T*>(run.out),
                                       real ? run.scale : 1, real ? run.scales : nullptr});
  return done;
}

}  // namespace

Format signed_grid_of(const Format& integers) {
  return {0, integers.bits(), {.bias = integers.bias() - 1}};
}

template <class T>
bool cast_to_integers(const CastPlan& plan, const CastRun<T>& run) {
  const auto kernel = FEWBITS_DISPATCH(encode_integers_kernel<T>, EncodeIntegers<T>{});
  if (kernel == nullptr || (plan.format.is_table() && !is_nearest_even(plan))) {
    return cast_by_definition(plan, run, 0, run.count);
  }
  bool held = true;
  for (std::size_t first = 0; first < run.count; first += kIntegerPart) {
    const CastRun<T> part = part_of(plan.format, run, first, kIntegerPart);
    held =
        cast_by_definition(plan, part, cast_integer_part(kernel, plan, part), part.count) && held;
  }
  return held;
}

template bool cast_to_integers(const CastPlan&, const CastRun<float>&);
template bool cast_to_integers(const CastPlan&, const CastRun<double>&);

std::size_t decode_integers(const Format& format, const DecodeRun<float>& run) {
  const auto kernel = FEWBITS_DISPATCH(decode_integers_kernel, DecodeIntegers{});
  return kernel != nullptr ? kernel(format, run) : 0;
}

std::size_t decode_integers(const Format& format, const DecodeRun<double>& run) {
  alignas(64) std::array<float, kIntegerPart> stored;
  for (std::size_t done = 0;;) {
    const void* codes = static_cast<const std::byte*>(run.codes) + done * format.code_bytes();
    const std::size_t count =
        decode_integers(format, DecodeRun<float>{codes, std::min(kIntegerPart, run.count - done),
                                                 stored.data(), 1, nullptr});
    if (count == 0) return done;
    for (std::size_t i = 0; i < count; ++i, ++done) {
      run.out[done] = stored[i] * (run.scales != nullptr ? run.scales[done] : run.scale);
    }
  }
}

}  // namespace fewbits::detail
#endif
