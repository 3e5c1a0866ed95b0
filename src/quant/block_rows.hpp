#pragma once

#include <algorithm>
#include <cstddef>

namespace fewbits::detail {

/// A plain run of whole rows, each cut into blocks of which the last may be short.
///
/// Kernels take the rows where they lie, in whole vectors. So where a row `is_ragged` they read and
/// write into the next one, whose own turn comes later, and up to `kOverreach` elements past the
/// run. They treat an array with a number for each block in the same way.
struct BlockRows {
  static constexpr std::size_t kBlockMultiple = 16;
  static constexpr std::size_t kOverreach = 64;
  static constexpr std::size_t kMostElements = 2048;  ///< With short blocks counted as whole.
  static constexpr std::size_t kMostBlocks = kMostElements / kBlockMultiple;

  std::size_t rows;
  std::size_t length;
  std::size_t block;  ///< A multiple of `kBlockMultiple`.

  [[nodiscard]] std::size_t size() const { return rows * length; }
  [[nodiscard]] std::size_t blocks_in_row() const { return (length + block - 1) / block; }
  [[nodiscard]] std::size_t blocks() const { return rows * blocks_in_row(); }
  [[nodiscard]] bool is_ragged() const { return length % kOverreach != 0; }

  /// Calls `visit(index, first, count)` for each block, with the elements that it has.
  template <class Visit>
  void for_each_block(const Visit& visit) const {
    for (std::size_t row = 0, index = 0; row < rows; ++row) {
      for (std::size_t column = 0; column < length; column += block) {
        visit(index++, row * length + column, std::min(block, length - column));
      }
    }
  }
};

}  // namespace fewbits::detail
