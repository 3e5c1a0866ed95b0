#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "fewbits/number_type.hpp"

namespace fewbits::detail {

/// Gives the casts of one operation draws of their own. With the same draws their errors would go
/// the same way, and a product of them would be biased.
class DrawStreams {
 public:
  /// More draws than any tensor has elements. A seed has 16 such streams.
  static constexpr std::uint64_t kLength = std::uint64_t{1} << 60;

  /// `type`, moved on by one stream for each earlier one with the same seed and offset.
  NumberType next(NumberType type) {
    auto* stochastic = std::get_if<Stochastic>(&type.rounding);
    if (stochastic == nullptr || !stochastic->seed) return type;
    const std::pair start{*stochastic->seed, stochastic->offset};
    stochastic->offset += kLength * static_cast<std::uint64_t>(std::ranges::count(seen_, start));
    seen_.push_back(start);
    return type;
  }

 private:
  std::vector<std::pair<std::uint64_t, std::uint64_t>> seen_;
};

}  // namespace fewbits::detail
