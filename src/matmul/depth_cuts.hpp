#pragma once

// The definition of where k is cut, and of the order in which the parts are added.

#include <algorithm>
#include <cstddef>

#include "fewbits/accumulator.hpp"
#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

/// The products of one split: `size` of them, in runs that start `period` apart.
struct Split {
  std::size_t begin = 0;
  std::size_t size = 0;
  std::size_t run = Scales::kWholeAxis;
  std::size_t period = 0;

  /// Where its own products from `first` on lie along k, up to `end` or the end of their run.
  [[nodiscard]] constexpr Range places(std::size_t first, std::size_t end) const {
    const std::size_t k = begin + first / run * period + first % run;
    return {k, k + std::min(end - first, run - first % run)};
  }
};

/// What is added to the total at once: the sum of one split, or of two.
struct Summand {
  std::size_t split = 0;
  std::size_t partner = 0;  ///< 0 for none.
};

/// `split_k` cuts k into splits. `promote` and scales that change cut each split into pieces.
struct DepthCuts {
  std::size_t depth = 0;
  /// Products in one step of the accumulator.
  std::size_t step_length = 1;
  std::size_t promote = 0;
  std::size_t split_k = 1;
  std::size_t tile = 0;
  bool interleaved = false;
  bool folds = false;
  /// Of the scales that are applied to pieces, and not inside a step.
  std::size_t a_k_block = Scales::kWholeAxis;
  std::size_t b_k_block = Scales::kWholeAxis;

  static DepthCuts of(const Accumulator& accumulator, std::size_t step_length, std::size_t depth) {
    return {.depth = depth,
            .step_length = step_length,
            .promote = accumulator.promote,
            .split_k = accumulator.split_k,
            .tile = accumulator.tile,
            .interleaved = accumulator.cut == Accumulator::Cut::interleaved,
            .folds = accumulator.reduce == Accumulator::Reduce::folded};
  }

  [[nodiscard]] constexpr bool scales_change_along_k() const {
    return std::min(a_k_block, b_k_block) != Scales::kWholeAxis;
  }
  /// Whether pieces, and then splits too, are added in float32.
  [[nodiscard]] constexpr bool in_pieces() const { return promote != 0 || scales_change_along_k(); }

  /// Splits consist of whole tiles. Without `tile`, these are blocks of scales, or steps.
  [[nodiscard]] constexpr std::size_t tile_length() const {
    const std::size_t own = scales_change_along_k() ? std::min(a_k_block, b_k_block) : step_length;
    return std::min(tile != 0 ? tile : own, depth);
  }
  [[nodiscard]] constexpr std::size_t tiles() const {
    return depth == 0 ? 0 : (depth - 1) / tile_length() + 1;
  }
  /// A library's empty splits are +0, and count in the folded order. Once they are half of all,
  /// further ones change nothing.
  [[nodiscard]] constexpr std::size_t splits() const {
    return std::min(split_k, tile != 0 || interleaved ? 2 * tiles() : tiles());
  }

  [[nodiscard]] constexpr Split split(std::size_t index) const {
    const std::size_t length = tile_length();
    if (index >= tiles()) return {};
    if (interleaved && splits() > 1) {
      const std::size_t whole_runs = (tiles() - 1 - index) / splits();
      const std::size_t last = (index + whole_runs * splits()) * length;
      return {index * length, whole_runs * length + std::min(length, depth - last), length,
              splits() * length};
    }
    const std::size_t each = (tiles() - 1) / splits() + 1;
    const Range share =
        tile != 0 ? Range{index * each, (index + 1) * each} : share_of(tiles(), splits(), index);
    const std::size_t begin = std::min(share.begin * length, depth);
    return {begin, std::min(share.end * length, depth) - begin};
  }

  /// The end of the piece that starts at a split's own product number `first`.
  [[nodiscard]] constexpr std::size_t piece_end(const Split& within, std::size_t first) const {
    std::size_t length = within.size - first;
    if (scales_change_along_k()) {
      const Range run = within.places(first, within.size);
      length = std::min(a_k_block - run.begin % a_k_block, b_k_block - run.begin % b_k_block);
      length = std::min(length, run.size());
    }
    if (promote != 0) length = std::min(length, promote - first % promote);
    return first + length;
  }

  [[nodiscard]] constexpr bool has_pairs() const { return folds && splits() > 2; }
  [[nodiscard]] constexpr std::size_t summands() const {
    return has_pairs() ? (splits() + 1) / 2 + 1 : splits();
  }
  /// The first is always split 0, which starts from c. The folded order starts from the last split,
  /// but its first addition commutes.
  [[nodiscard]] constexpr Summand summand(std::size_t index) const {
    if (!has_pairs()) return {index};
    const std::size_t last = splits() - 1;
    if (index == 1) return {last};
    const std::size_t own = index == 0 ? 0 : index - 1;
    const std::size_t partner = own + (splits() + 1) / 2;
    return {own, partner < last ? partner : 0};
  }
};

}  // namespace fewbits::detail
