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
#include "fewbits/number_type.hpp"

namespace fewbits::detail {

inline constexpr std::uint8_t kMxNanScale = 255;
inline constexpr std::uint8_t kNvfp4NanScale = 0x7F;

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
  const bool nearest = plan.random_bits == 0 &&
                       (plan.mode == Round::nearest_even || plan.mode == Round::nearest_away);
  return !saturates(plan) && (!nearest || plan.format.man() > 20);
}

/// Everything that decides the scale of a block. Plain data: see `make_block_rule`.
struct BlockRule {
  ScaleRule rule = ScaleRule::max;
  /// Of a scale: fp32, e8m0 (MX) or e4m3fn (NVFP4).
  Format format{};
  /// What the largest magnitude maps to, and whether it must never land above that.
  double target = 1;
  bool strict = false;
  /// Powers of two: floor(log2) of the target.
  int top_exponent = 0;
  /// Powers of two: added to a double's bits, this carries into the exponent where the rule goes
  /// up.
  std::uint64_t carry = 0;
  float tensor_scale = 1;
  /// TransformerEngine: what turns a block's largest magnitude into its scale.
  float to_block_scale = 1;

  [[nodiscard]] constexpr bool is_coded() const { return format != Format::fp32(); }
  [[nodiscard]] constexpr bool is_nvfp4() const { return format == Format::e4m3fn(); }
  /// Whether a block's `divisor` is instead a factor.
  [[nodiscard]] constexpr bool multiplies() const { return rule == ScaleRule::transformer_engine; }
  [[nodiscard]] constexpr bool gives_powers() const {
    return rule != ScaleRule::max && !multiplies();
  }
};

/// For a type that chooses its scales. `largest_finite` is the whole tensor's magnitude, which only
/// NVFP4 uses.
BlockRule make_block_rule(const NumberType& type, double largest_finite);

/// log2 of the scale, where the rule `gives_powers`.
FEWBITS_PORTABLE int scale_exponent(const BlockRule& rule, double largest) {
  const std::uint64_t bits = std::bit_cast<std::uint64_t>(largest) + rule.carry;
  return std::clamp(static_cast<int>(bits >> 52) - 1023 - rule.top_exponent, -127, 127);
}

/// The float32 scale for a finite magnitude; 1 for zero.
FEWBITS_PORTABLE float float_scale(const BlockRule& rule, double largest) {
  if (!rule.gives_powers()) return scale_to_fit(largest, rule.target, rule.strict);
  return largest == 0 ? 1 : static_cast<float>(two_to_the(scale_exponent(rule, largest)));
}

struct ScaleAndZero {
  float scale;
  float zero;
};

/// For unsigned integers, from how far finite values reach below and above zero. The codes span
/// that range, and one of them is zero exactly. T is float or double.
template <class T>
ScaleAndZero scale_and_zero(const BlockRule& rule, T below, T above) {
  const T width = below + above;
  const float scale =
      float_scale(rule, std::isinf(width) ? std::fmin(double{below} + above, DBL_MAX) : width);
  const double zero = std::fmin(std::nearbyint(below / scale), rule.target);
  // Rounding the zero moves the range, which must not leave float32's.
  const double farthest = std::max(zero, rule.target - zero);
  const bool overflows =
      std::max(below, above) <= FLT_MAX && scale * farthest > FLT_MAX && !rule.gives_powers();
  return {overflows ? scale_to_fit(FLT_MAX, farthest) : scale, static_cast<float>(zero)};
}

template <class T>
struct BlockScale {
  std::uint8_t code;
  /// See `block_quotient`. Zero means that all elements get code 0.
  T divisor;
};

/// A coded scale. `largest` is NaN or Inf if any element of the block is. T is float or double.
template <class T>
FEWBITS_PORTABLE BlockScale<T> block_scale(const BlockRule& rule, T largest) {
  if (!std::isfinite(largest)) return {rule.is_nvfp4() ? kNvfp4NanScale : kMxNanScale, 0};
  if (!rule.is_nvfp4()) {
    const int exponent = scale_exponent(rule, largest);
    return {static_cast<std::uint8_t>(exponent + 127), static_cast<T>(two_to_the(exponent))};
  }
  const T tensor_scale = rule.tensor_scale;
  const T wanted = rule.multiplies() ? largest * rule.to_block_scale : largest / 6 / tensor_scale;
  const auto code = static_cast<std::uint8_t>(encode_value(nvfp4_scale_plan(), wanted));
  const T scale = decode_value(Format::e4m3fn(), code) * tensor_scale;
  if (!rule.multiplies() || scale == 0) return {code, scale};
  return {code, std::min(1 / scale, T{FLT_MAX})};
}

/// What gets rounded for an element of a block.
template <class T>
FEWBITS_PORTABLE double block_quotient(bool multiplies, T value, T divisor) {
  return multiplies ? value * divisor : scaled_down(value, divisor);
}

/// What turns a code and its block's scale into a real value.
struct Decoding {
  Format format;
  float tensor_scale = 1;
};

/// The real value of a code, in the precision of T.
template <class T>
FEWBITS_PORTABLE T real_value(const Decoding& decoding, std::uint32_t code, T scale) {
  return scaled_up<T>(scaled_up<T>(decode_value(decoding.format, code), scale),
                      decoding.tensor_scale);
}

}  // namespace fewbits::detail
