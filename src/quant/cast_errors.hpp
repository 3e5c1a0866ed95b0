#pragma once

// What a choice of scale costs.

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "fewbits/number_type.hpp"

namespace fewbits::detail {

/// Elements [first, first + count) of a view, counted in C order.
struct ElementRange {
  const TensorView& values;
  std::size_t first;
  std::size_t count;
};

/// Element i goes to partial sum i % kSums, whatever the vector width.
inline constexpr std::size_t kSums = 16;
using Sums = std::array<double, kSums>;

/// The summed squared error of a saturating nearest-even cast under each scale. NaN and infinities
/// are left out. The sums have a fixed order, so their bits do not depend on threads or instruction
/// sets.
std::vector<double> squared_errors(const ElementRange& range, const Format& format,
                                   std::span<const float> scales);

}  // namespace fewbits::detail
