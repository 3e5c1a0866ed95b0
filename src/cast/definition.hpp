#pragma once

// The definition of one cast. Every step on doubles here is exact, so a value rounds only once.
// Run it under the default floating-point flags.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/portable.hpp"
#include "fewbits/format.hpp"
#include "fewbits/rounding.hpp"

namespace fewbits::detail {

/// The bit of a code that holds its sign; 0 for an unsigned format.
constexpr std::uint32_t sign_bit(const Format& format) {
  return format.is_signed() ? std::uint32_t{1} << (format.bits() - 1) : 0;
}

/// The code of the positive quiet NaN; 0 for a format without NaN.
constexpr std::uint32_t nan_code(const Format& format) {
  switch (format.specials()) {
    case Specials::ieee: return format.max_code() + 1 + (std::uint32_t{1} << (format.man() - 1));
    case Specials::fn: return format.max_code() + 1;
    case Specials::fnuz:
    case Specials::p3109: return sign_bit(format);
    case Specials::none: break;
  }
  return 0;
}

/// Everything that decides the cast of one value. Plain data: see `make_plan`.
struct CastPlan {
  Format format{};
  Round mode = Round::nearest_even;
  /// 0 for a deterministic cast. Otherwise `variant` takes the place of `mode`.
  int random_bits = 0;
  Variant variant = Variant::truncate;
  /// Before the sign is added: what a positive and a negative overflow become, and an infinity.
  std::array<std::uint32_t, 2> overflow_code{};
  std::uint32_t infinity_code = 0;
};

/// Overflow::nan needs a format that has NaN.
constexpr CastPlan make_plan(const Format& format, Round mode, Overflow overflow) {
  const std::uint32_t largest = format.max_code();
  // The code after the largest is Inf where there is one, and otherwise NaN.
  const std::uint32_t beyond = format.has_nan() ? largest + 1 : largest;
  CastPlan plan{
      .format = format,
      .mode = mode == Round::nearest_even && format == Format::e8m0() ? Round::nearest_away : mode,
      .overflow_code = {largest, largest},
      .infinity_code = overflow == Overflow::saturate ? largest : beyond};
  if (overflow == Overflow::nan) {
    plan.infinity_code = nan_code(format);
    plan.overflow_code = {nan_code(format), nan_code(format)};
  } else if (overflow == Overflow::ieee && mode != Round::toward_zero && mode != Round::odd) {
    plan.overflow_code = {mode == Round::down ? largest : beyond,
                          mode == Round::up ? largest : beyond};
  }
  return plan;
}

constexpr CastPlan make_stochastic_plan(const Format& format, int random_bits, Variant variant,
                                        Overflow overflow) {
  CastPlan plan = make_plan(format, Round::nearest_even, overflow);
  plan.random_bits = random_bits;
  plan.variant = variant;
  return plan;
}

constexpr bool is_nearest_even(const CastPlan& plan) {
  return plan.random_bits == 0 && plan.mode == Round::nearest_even;
}

/// Whether every finite value beyond the format's range becomes its largest.
constexpr bool saturates(const CastPlan& plan) {
  return plan.overflow_code[0] == plan.format.max_code() &&
         plan.overflow_code[1] == plan.format.max_code();
}

/// 2^exponent, for a double's normal exponents.
constexpr double two_to_the(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

constexpr bool is_power_of_two(double positive) {
  return std::bit_cast<std::uint64_t>(positive) << 12 == 0;
}

/// An integer as a double, rounded to odd: a later rounding to a format gives the integer's own.
FEWBITS_PORTABLE double rounded_to_odd(std::uint64_t magnitude) {
  std::uint64_t last_bit = 1;
  for (std::uint64_t excess = magnitude >> 53; excess != 0; excess >>= 1) last_bit <<= 1;
  const std::uint64_t lost = magnitude & (last_bit - 1);
  return static_cast<double>(lost == 0 ? magnitude : (magnitude - lost) | last_bit);
}

/// Where a magnitude lies among a format's values, as if the exponent had no upper limit, nor,
/// without subnormals, a lower one.
struct Position {
  std::int64_t code;  ///< Of the neighbour toward zero. It may lie outside the format.
  double fraction;    ///< Of the way to the next code, in [0, 1).
};

FEWBITS_PORTABLE Position position_of(const Format& format, double magnitude) {
  // Far outside float32's range only the side matters. Clamping keeps the steps below exact.
  constexpr int kFar = 400;
  if (magnitude != 0) magnitude = std::clamp(magnitude, two_to_the(-kFar), two_to_the(kFar));
  const int first_normal = 1 - format.bias();
  const int own = static_cast<int>(std::bit_cast<std::uint64_t>(magnitude) >> 52) - 1023;
  const int exponent = std::max(own, format.subnormals() ? first_normal : -kFar);
  const double steps = magnitude * two_to_the(format.man() - exponent);
  const auto whole = static_cast<std::int64_t>(steps);
  return {whole + (exponent - first_normal) * (std::int64_t{1} << format.man()),
          steps - static_cast<double>(whole)};
}

FEWBITS_PORTABLE bool goes_away_from_zero(Round mode, const Position& at, bool negative) {
  const bool odd = (at.code & 1) != 0;
  switch (mode) {
    case Round::nearest_even: return at.fraction > 0.5 || (at.fraction == 0.5 && odd);
    case Round::nearest_away: return at.fraction >= 0.5;
    case Round::up: return at.fraction > 0 && !negative;
    case Round::down: return at.fraction > 0 && negative;
    case Round::odd: return at.fraction > 0 && !odd;
    case Round::toward_zero: break;
  }
  return false;
}

constexpr Round mode_of(Variant variant) {
  if (variant == Variant::truncate) return Round::toward_zero;
  return variant == Variant::half_up ? Round::nearest_away : Round::nearest_even;
}

/// fraction x 2^random_bits, made an integer by the plan's variant.
FEWBITS_PORTABLE std::int64_t cut_fraction(const CastPlan& plan, double fraction) {
  const double scaled = fraction * two_to_the(plan.random_bits);
  const auto whole = static_cast<std::int64_t>(scaled);
  const Position at{whole, scaled - static_cast<double>(whole)};
  return whole + (goes_away_from_zero(mode_of(plan.variant), at, false) ? 1 : 0);
}

/// The integers that a cast can give, in steps of the format, with its zero taken off.
struct IntegerRange {
  int least;
  int most;
};

constexpr IntegerRange cast_range(const Format& format) {
  const int most = static_cast<int>(format.max_code()) - format.zero();
  return {format == Format::ocp_int8() ? -most : most - ((1 << format.bits()) - 1), most};
}

constexpr std::uint32_t code_mask(const Format& format) {
  return UINT32_MAX >> (32 - format.bits());
}

/// The value is rounded before the zero is added, so a tie goes to an even value.
template <class GoesAway>
FEWBITS_PORTABLE std::uint32_t encode_integer(const Format& format, double value,
                                              const GoesAway& goes_away) {
  const Position at = position_of(format, std::fabs(value));
  const std::int64_t steps = at.code + (goes_away(at) ? 1 : 0);
  const IntegerRange range = cast_range(format);
  const std::int64_t held =
      std::clamp<std::int64_t>(std::signbit(value) ? -steps : steps, range.least, range.most);
  return static_cast<std::uint32_t>(held + format.zero()) & code_mask(format);
}

FEWBITS_PORTABLE float decode_integer(const Format& format, std::uint32_t code) {
  const auto sign = static_cast<int>(sign_bit(format));
  const int steps = (static_cast<int>(code) ^ sign) - sign - format.zero();
  return static_cast<float>(steps * two_to_the(format.min_exponent() - format.man()));
}

// A GPU cannot read the tables.
#ifndef __CUDA_ARCH__
template <class GoesAway>
std::uint32_t encode_in_table(const Format& format, double value, const GoesAway& goes_away) {
  const auto table = format.table();
  if (value <= table.front()) return 0;
  if (value >= table.back()) return format.max_code();
  const bool negative = std::signbit(value);
  const auto inner = negative ? std::ranges::lower_bound(table, value) - table.begin()
                              : std::ranges::upper_bound(table, value) - table.begin() - 1;
  const auto outer = negative ? inner - 1 : inner + 1;
  const double near = table[inner];
  const Position at{inner, std::fabs((value - near) / (table[outer] - near))};
  return static_cast<std::uint32_t>(goes_away(at) ? outer : inner);
}
#endif

/// The code of `value`, where `goes_away(position)` picks the neighbour. A NaN that the format
/// cannot hold gives a zero, and is the caller's to report.
template <class GoesAway>
FEWBITS_PORTABLE std::uint32_t encode_choosing(const CastPlan& plan, double value,
                                               const GoesAway& goes_away) {
  const Format& format = plan.format;
  if (!format.is_floating() && std::isnan(value)) value = 0;
  if (format.is_integer()) return encode_integer(format, value, goes_away);
#ifndef __CUDA_ARCH__
  if (format.is_table()) return encode_in_table(format, value, goes_away);
#endif
  const bool negative = std::signbit(value);
  const std::uint32_t sign = negative ? sign_bit(format) : 0;
  if (std::isnan(value) || (value < 0 && !format.is_signed())) return sign | nan_code(format);
  if (std::isinf(value)) return sign | plan.infinity_code;

  const Position at = position_of(format, std::fabs(value));
  const std::int64_t code = at.code + (goes_away(at) ? 1 : 0);
  if (code > format.max_code()) return sign | plan.overflow_code[negative ? 1 : 0];
  const std::int64_t least = format.subnormals() ? 1 : std::int64_t{1} << format.man();
  if (code < least) return format.has_negative_zero() ? sign : 0;
  return sign | static_cast<std::uint32_t>(code);
}

/// The code of a float or double. A stochastic plan uses the top bits of `word`, its draw.
FEWBITS_PORTABLE std::uint32_t encode_value(const CastPlan& plan, double value,
                                            std::uint32_t word = 0) {
  return encode_choosing(plan, value, [&](const Position& at) {
    if (plan.random_bits == 0) return goes_away_from_zero(plan.mode, at, std::signbit(value));
    const std::int64_t noise = word >> (32 - plan.random_bits);
    return cut_fraction(plan, at.fraction) + noise >= std::int64_t{1} << plan.random_bits;
  });
}

/// The value of a code, whose bits above the format's are ignored. A NaN is quiet and has no
/// payload.
FEWBITS_PORTABLE float decode_value(const Format& format, std::uint32_t code) {
  using Limits = std::numeric_limits<float>;
  code &= code_mask(format);
  if (format.is_integer()) return decode_integer(format, code);
#ifndef __CUDA_ARCH__
  if (format.is_table()) return format.table()[code];
#endif
  if (code != 0 && code == sign_bit(format) && !format.has_negative_zero()) {
    return Limits::quiet_NaN();
  }
  const std::uint32_t magnitude = code & ~sign_bit(format);
  const std::uint32_t hidden_bit = std::uint32_t{1} << format.man();
  const auto field = static_cast<int>(magnitude >> format.man());
  float value = 0;
  if (magnitude > format.max_code()) {
    const bool infinite = format.has_inf() && magnitude == format.max_code() + 1;
    value = infinite ? Limits::infinity() : Limits::quiet_NaN();
  } else if (field > 0 || !format.is_signed()) {
    const std::uint32_t significand = hidden_bit + magnitude % hidden_bit;
    value = static_cast<float>(significand * two_to_the(field - format.bias() - format.man()));
  } else if (format.subnormals()) {
    value = static_cast<float>(magnitude * two_to_the(format.min_exponent() - format.man()));
  }
  return magnitude == code ? value : -value;
}

/// The stored value that a float or double rounds to. NaN stays NaN, in a format without one too.
FEWBITS_PORTABLE float round_value(const CastPlan& plan, double value, std::uint32_t word = 0) {
  if (std::isnan(value) && !plan.format.has_nan()) return std::numeric_limits<float>::quiet_NaN();
  return decode_value(plan.format, encode_value(plan, value, word));
}

/// What gets rounded: value / scale. The division is exact for a power of two, and otherwise in
/// the precision of T. A finite value stays finite, so that it meets the overflow policy as one.
template <class T>
FEWBITS_PORTABLE double scaled_down(T value, T scale) {
  using Limits = std::numeric_limits<double>;
  const double wide_scale = scale;
  const bool power_of_two = is_power_of_two(wide_scale);
  const double quotient = power_of_two ? value / wide_scale : value / scale;
  if (std::isnan(value)) return value;  // Processors differ in the sign of a computed NaN.
  if (std::isinf(quotient) && !std::isinf(value)) return std::copysign(Limits::max(), quotient);
  if (quotient == 0 && value != 0 && power_of_two) return std::copysign(Limits::min(), quotient);
  return quotient;
}

/// The real value of a stored one. A NaN keeps its sign on every processor.
template <class T>
FEWBITS_PORTABLE T scaled_up(T stored, T scale) {
  return std::isnan(stored) ? stored : stored * scale;
}

}  // namespace fewbits::detail
