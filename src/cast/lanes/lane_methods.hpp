#pragma once

// Which vector code suits a format. T, the type of a lane, is float or double.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "cast/definition.hpp"

namespace fewbits::detail {

/// All give the same bits. `general` serves every plan that the lanes can; the rest are shortcuts
/// for nearest-even.
enum class LaneMethod : std::uint8_t {
  general,
  by_addition,  ///< Adding a large power of two makes the processor round. Not for decoding.
  by_shifting,  ///< The format is float32 with fewer fraction bits.
  half,         ///< The processor's own fp16 conversion.
};

/// Special values come in company, so after one a loop that takes them stays on for this many.
inline constexpr std::size_t kAfterSpecial = 512;

template <class T>
struct LaneLayout {
  static constexpr int kBits = 8 * sizeof(T);
  static constexpr int kMan = std::numeric_limits<T>::digits - 1;
  static constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
};

/// A format without subnormals is rounded as if it had this many more exponents, then flushed. It
/// is even, so that codes keep their parity.
constexpr int spare_exponents(const Format& format) { return format.subnormals() ? 0 : 2; }

/// Double lanes serve every format. Float lanes need its normal values to be normal floats.
template <class T>
constexpr bool lanes_can_decode(const Format& format) {
  constexpr int kBias = LaneLayout<T>::kBias;
  return format.min_exponent() > -kBias && format.min_exponent() <= kBias;
}

template <class T>
constexpr bool lanes_can_cast(const CastPlan& plan) {
  return lanes_can_decode<T>(plan.format) &&
         plan.format.bias() + spare_exponents(plan.format) <= LaneLayout<T>::kBias &&
         (plan.random_bits == 0 || plan.format.man() < LaneLayout<T>::kMan);
}

template <class T>
constexpr LaneMethod best_decoding_method(const Format& format) {
  if (!std::is_same_v<T, float>) return LaneMethod::general;
  if (format == Format::fp16()) return LaneMethod::half;
  const bool like_float = format.exp() == 8 && format.bias() == 127 && format.subnormals() &&
                          format.specials() == Specials::ieee;
  return like_float ? LaneMethod::by_shifting : LaneMethod::general;
}

/// For a nearest-even plan, of a format that has an infinity.
constexpr bool overflows_to_inf(const CastPlan& plan) {
  return plan.overflow_code[0] == plan.format.max_code() + 1;
}

constexpr bool saturates_infinities(const CastPlan& plan) {
  return saturates(plan) && plan.infinity_code == plan.format.max_code();
}

template <class T>
constexpr LaneMethod best_casting_method(const CastPlan& plan) {
  const Format& format = plan.format;
  if (plan.random_bits != 0 || plan.mode != Round::nearest_even || !format.subnormals()) {
    return LaneMethod::general;
  }
  const LaneMethod related = best_decoding_method<T>(format);
  if (related == LaneMethod::by_shifting) return related;
  if (related == LaneMethod::half && overflows_to_inf(plan)) return related;
  const int dropped_bits = LaneLayout<T>::kMan - format.man();
  const int largest_addend = (1 << format.exp()) - format.bias() + dropped_bits;
  // The whole code must fit the addend's fraction.
  const bool adds = format.man() > 0 && format.exp() + format.man() < LaneLayout<T>::kMan &&
                    largest_addend < LaneLayout<T>::kBias;
  return adds ? LaneMethod::by_addition : LaneMethod::general;
}

/// Whether the rounding can depend on a quotient that is too small or too large for its lane.
constexpr bool needs_exact_quotients(const CastPlan& plan) {
  constexpr int kFarAboveUnderflow = -120;
  const bool nearest = plan.mode == Round::nearest_even || plan.mode == Round::nearest_away;
  return plan.random_bits != 0 || !nearest ||
         plan.format.min_exponent() - plan.format.man() < kFarAboveUnderflow;
}

/// Whether ByteEncoder serves the plan's finite values, as far as they do not overflow.
constexpr bool lanes_encode_bytes(const CastPlan& plan) {
  return plan.format.code_bytes() == 1 && lanes_can_cast<float>(plan) &&
         best_casting_method<float>(plan) == LaneMethod::by_addition;
}

/// Whether ByteDecoder serves the format: fp16 holds its values, but for a power of two.
constexpr bool lanes_decode_bytes(const Format& format) {
  constexpr Format kHalf = Format::fp16();
  return format.code_bytes() == 1 && format.is_signed() && format.subnormals() &&
         format.exp() <= kHalf.exp() && lanes_can_decode<float>(format) &&
         kHalf.bias() - format.bias() <= LaneLayout<float>::kBias;
}

}  // namespace fewbits::detail
