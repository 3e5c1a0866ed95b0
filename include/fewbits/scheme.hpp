#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "fewbits/format.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

/// One number for each block of a tensor's elements.
struct Level {
  enum class Role : std::uint8_t { scale, divisor, zero, offset };

  /// In a block, all of an axis.
  static constexpr std::size_t kWholeAxis = ~std::size_t{0};

  Role role = Role::scale;
  /// Elements that share a number. A Quantized has an extent for each axis. A number type, which
  /// fits any tensor, has none for the whole tensor, one for a run and two for a tile.
  Shape block{};
  Format format{};

  bool operator==(const Level&) const = default;
};

/// Which elements make a block.
enum class Grouping : std::uint8_t {
  tiles,  ///< Neighbours along each axis.
  runs,   ///< Neighbours in C order, also from one row to the next. A block has one extent.
  index,  ///< As `tiles`, but a list gives the block of each place along the last axis.
};

/// How codes stand for real values:
///
///     real value = (stored value - zero) x scales / divisors + the product of the offsets
///
/// Scales and divisors apply in their order. The first level, if there is any, is a scale, and at
/// most one is a zero.
struct Scheme {
  Format format{};  ///< Of one element.
  std::vector<Level> levels{};
  Grouping grouping = Grouping::tiles;

  [[nodiscard]] bool has(Level::Role role) const {
    return std::ranges::find(levels, role, &Level::role) != levels.end();
  }

  bool operator==(const Scheme&) const = default;
};

}  // namespace fewbits
