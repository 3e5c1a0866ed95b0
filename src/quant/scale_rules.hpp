#pragma once

// The definition of a scale, given the largest magnitude of the elements that share it, and of the
// steps that a block's elements take. Run it under the default floating-point flags.

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "cast/definition.hpp"
#include "core/portable.hpp"
#include "fewbits/quantized.hpp"

namespace fewbits::detail {

inline constexpr std::uint8_t kMxNanScale = 255;
inline constexpr std::uint8_t kNvfp4NanScale = 0x7F;

constexpr std::size_t block_length(Scaling scaling) { return scaling == Scaling::nvfp4 ? 16 : 32; }
constexpr Format block_scale_format(Scaling scaling) {
  return scaling == Scaling::nvfp4 ? Format::e4m3fn() : Format::e8m0();
}
constexpr CastPlan nvfp4_scale_plan() {
  return make_plan(Format::e4m3fn(), Round::nearest_even, Overflow::saturate);
}

/// The float32 scale that maps a finite `largest` to `target`; 1 for zero. With `strict`, and where
/// a subnormal scale has too few digits to come close, `largest` never lands above `target`.
FEWBITS_PORTABLE float scale_to_fit(double largest, double target, bool strict = false) {
  if (largest == 0) return 1;
  const auto scale = static_cast<float>(std::fmin(largest / target, double{FLT_MAX}));
  const bool rounds_up = (strict || scale < FLT_MIN) && scale < FLT_MAX && scale * target < largest;
  // Masks hold FLT_MAX, which a scale that was rounded up would bring back as Inf.
  const bool rounds_down = !strict && largest <= FLT_MAX && scale * target > FLT_MAX;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(scale) + (rounds_up ? 1 : 0) -
                              (rounds_down ? 1 : 0));
}

/// Whether a value that is one float32 step above the format's largest can become Inf or NaN.
constexpr bool needs_strict_scale(const CastPlan& plan) {
  const std::uint32_t largest = plan.format.max_code();
  const bool saturates = plan.overflow_code[0] == largest && plan.overflow_code[1] == largest;
  const bool nearest = plan.random_bits == 0 &&
                       (plan.mode == Round::nearest_even || plan.mode == Round::nearest_away);
  return !saturates && (!nearest || plan.format.man() > 20);
}

/// Everything that decides the scale of a block. Plain data: see `make_block_rule`.
struct BlockRule {
  bool nvfp4 = false;
  float tensor_scale = 1;
  /// MX: floor(log2) of the largest element value.
  int top_exponent = 0;
  /// MX: added to a double's bits, this carries into the exponent where the scale rule goes up.
  std::uint64_t carry = 0;
};

/// `largest_finite` is the whole tensor's magnitude, which only NVFP4 uses.
FEWBITS_PORTABLE BlockRule make_block_rule(Scaling scaling, const Format& element, ScaleRule rule,
                                           double largest_finite) {
  if (scaling == Scaling::nvfp4) {
    return {.nvfp4 = true, .tensor_scale = scale_to_fit(largest_finite, 6 * 448)};
  }
  constexpr std::uint64_t kFraction = (std::uint64_t{1} << 52) - 1;
  const auto top = std::bit_cast<std::uint64_t>(double{decode_value(element, element.max_code())});
  const int fraction_bits = element.exp() == 0 ? element.man() - 1 : element.man();
  BlockRule result{.top_exponent = static_cast<int>(top >> 52) - 1023};
  if (rule == ScaleRule::ceil) result.carry = kFraction;
  if (rule == ScaleRule::even) result.carry = std::uint64_t{1} << (51 - fraction_bits);
  if (rule == ScaleRule::rceil) result.carry = kFraction - (top & kFraction);
  return result;
}

template <class T>
struct BlockScale {
  std::uint8_t code;
  /// Elements are cast as `scaled_down(value, divisor)`. Zero means that they all get code 0.
  T divisor;
};

/// `largest` is NaN or Inf if any element of the block is. T is float or double.
template <class T>
FEWBITS_PORTABLE BlockScale<T> block_scale(const BlockRule& rule, T largest) {
  if (!std::isfinite(largest)) return {rule.nvfp4 ? kNvfp4NanScale : kMxNanScale, 0};
  if (rule.nvfp4) {
    const T tensor_scale = rule.tensor_scale;
    const std::uint32_t code = encode_value(nvfp4_scale_plan(), largest / 6 / tensor_scale);
    return {static_cast<std::uint8_t>(code), decode_value(Format::e4m3fn(), code) * tensor_scale};
  }
  const std::uint64_t bits = std::bit_cast<std::uint64_t>(double{largest}) + rule.carry;
  const int exponent =
      std::clamp(static_cast<int>(bits >> 52) - 1023 - rule.top_exponent, -127, 127);
  return {static_cast<std::uint8_t>(exponent + 127), static_cast<T>(two_to_the(exponent))};
}

/// mxint8's code, from that of sign-magnitude e0m7.
constexpr std::uint8_t to_twos_complement(std::uint8_t code) {
  return static_cast<std::uint8_t>(code >= 0x80 ? 0x80 - code : code);
}
constexpr float twos_complement_value(std::uint8_t code) {
  return static_cast<float>(static_cast<std::int8_t>(code)) * 0x1p-6F;
}

/// The code of one element of a block. A stochastic plan uses `word`, its draw.
template <class T>
FEWBITS_PORTABLE std::uint8_t encode_element(const CastPlan& plan, bool twos_complement, T value,
                                             T divisor, std::uint32_t word = 0) {
  if (divisor == 0) return 0;
  const auto code =
      static_cast<std::uint8_t>(encode_value(plan, scaled_down(value, divisor), word));
  return twos_complement ? to_twos_complement(code) : code;
}

/// What turns a code and its block's scale into a real value.
struct Decoding {
  Format format;
  bool twos_complement;
  float tensor_scale;
};

/// The real value of a code, in the precision of T.
template <class T>
FEWBITS_PORTABLE T real_value(const Decoding& decoding, std::uint32_t code, T scale) {
  const T stored = decoding.twos_complement ? twos_complement_value(static_cast<std::uint8_t>(code))
                                            : decode_value(decoding.format, code);
  return scaled_up<T>(scaled_up(stored, scale), decoding.tensor_scale);
}

}  // namespace fewbits::detail
