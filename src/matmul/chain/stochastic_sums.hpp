#pragma once

// A stochastic FORMAT/N draws once for every N products, so its casts are most of its time. Running
// sums are nearly always in the format's normal range, where a cast is an addition and a mask.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "fewbits/number_type.hpp"

namespace fewbits::detail {

struct StochasticSums {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  int dropped_bits = 0;
  double least_normal = 0;
  double largest = 0;

  /// Nothing unless the type is floating, and has a seed and plain draws.
  static std::optional<StochasticSums> of(const NumberType& partials);

  /// `PartialRounding`'s cast of at most `kChainColumns` sums, whose draws begin at `first`. `sums`
  /// and `scales` (or null) have room up to a multiple of 16. False, with nothing changed, if a sum
  /// is outside the normal range or there is no kernel.
  bool round(float* sums, const float* scales, std::size_t count, std::uint64_t first) const;
};

}  // namespace fewbits::detail
