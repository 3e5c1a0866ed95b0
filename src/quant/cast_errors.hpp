#pragma once

// What a choice of scale costs. NaN and infinities count as zeros. Sums have a fixed order, so
// their bits do not depend on threads or instruction sets.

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

/// Elements of the range from `done` on, at most `kRunLength`, and zeros up to a multiple of kSums.
/// They lie in `buffer` or elsewhere. T is float or double.
template <class T>
std::span<const T> padded_run(const ElementRange& range, std::size_t done, T* buffer);

/// The summed squared error of a saturating nearest-even cast under each scale.
std::vector<double> squared_errors(const ElementRange& range, const Format& format,
                                   std::span<const float> scales);

/// The summed squares of how far magnitudes exceed `limit`, with the values read as T.
template <class T>
double squared_excess(const ElementRange& range, double limit);

/// `squared_errors` in units of each scale's square, several times as fast and in float32. Before
/// it is squared, an element's error is off by less than `kRoughError` of its magnitude plus that
/// of the format's value nearest to zero. A sum is then off by less than `kRoughSum` of itself.
///
/// The format has subnormals, and it and the quotients stay far within float32's range.
std::vector<double> rough_errors(const ElementRange& range, const Format& format,
                                 std::span<const float> scales);
inline constexpr double kRoughError = 0x1p-20;
inline constexpr double kRoughSum = 0x1p-16;

}  // namespace fewbits::detail
