#pragma once

// Where an accumulator loses bits, for those who estimate its error.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "fewbits/accumulator.hpp"
#include "fewbits/number_type.hpp"

namespace fewbits::detail {

/// A cast of the running sum that recurs along k.
struct SumRounding {
  /// What the sum is counted in at that point, which decides where it overflows and underflows.
  enum class Unit : std::uint8_t {
    stored,     ///< The operands' stored values, without their scales.
    near_real,  ///< Those times the power-of-two part of their scales.
  };

  std::size_t every = 1;  ///< Products from one cast to the next.
  NumberType type{};      ///< Its format, rounding and overflow policy.
  Unit unit = Unit::stored;
  /// Whether it adds up `promote`'s pieces. The others act within a piece, on a sum from zero.
  bool joins_pieces = false;
};

/// `split_k` adds one cast for each further range. Scales and the bias round in float32 afterwards.
struct AccumulatorRoundings {
  /// Empty for `exact`, which also takes scales and the bias without error.
  std::vector<SumRounding> sums{};
  /// A device first cuts each term of a step toward zero, this many bits below the largest one's
  /// leading bit.
  std::optional<int> term_bits{};
  /// Whether it takes up to one such unit off every term, also an exact one, against the sign of
  /// the running sum. Then not even a sum of small integers is exact.
  bool complements_terms = false;
};

/// Throws Error if the accumulator does not take these operand formats.
AccumulatorRoundings roundings_of(const Accumulator& accumulator, const Format& a, const Format& b);

}  // namespace fewbits::detail
