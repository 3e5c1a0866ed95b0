#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "cast/draws/noise.hpp"

namespace fewbits::detail {

/// Settles nearly every choice of a shaped noise without its formula.
///
/// The chance of rounding toward zero falls as a value's position grows. So over a stretch of
/// positions it lies between the chances at the two ends, and only a draw between those is open.
class ChanceTable {
 public:
  /// The top bits of a position pick its row. Representable values have one of their own.
  static constexpr int kRowBits = 8;
  static constexpr int kExactRow = 1 << kRowBits;
  static constexpr int kDrawBits = 15;

  /// Two limits for the top bits of a draw. Below the one in bits 0 to 15 it goes toward zero, and
  /// from the one in bits 16 to 31 on it goes away. Lanes of either width can gather a row.
  using Row = std::uint64_t;

  /// The calling thread keeps its latest few. This one lasts until it asks again.
  static const ChanceTable& of(const ShapedNoise& noise);

  [[nodiscard]] const Row* rows() const { return rows_.data(); }

  /// Replaces each position, given to 32 binary places, with whether it goes away from zero.
  template <class Word>
  void decide(const std::uint32_t* draws, const Word* rows, Word* positions,
              std::size_t count) const;

 private:
  void fill(const ShapedNoise& noise);

  ShapedNoise noise_;
  std::array<Row, kExactRow + 1> rows_{};
};

}  // namespace fewbits::detail
