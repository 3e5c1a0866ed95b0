#pragma once

#include <array>
#include <cstddef>

// Element i of a run goes to lane i % 8, whatever the width of the vectors, so that sums have the
// same bits on every instruction set.
namespace fewbits::detail {

inline constexpr std::size_t kSumLanes = 8;
using SumLanes = std::array<double, kSumLanes>;

struct ValueTally {
  SumLanes min{};
  SumLanes max{};
  SumLanes sum{};
  SumLanes squares{};
  std::size_t nans = 0;
  std::size_t non_finite = 0;
  std::size_t zeros = 0;
};

/// The value that sets a scale can come back a few float32 steps short, which is no clipping.
inline constexpr double kClipSlack = 1 - 0x1p-20;

/// T is float or double.
template <class T>
struct DamageRun {
  const T* before;
  const T* after;
  /// The values of the codes, without their scales, and the largest that there can be.
  const float* stored;
  float top;
};

struct DamageTally {
  SumLanes signal{};
  SumLanes squares{};
  std::size_t underflows = 0;
  std::size_t clips = 0;
};

ValueTally tally_values(const double* values, std::size_t count);
template <class T>
DamageTally tally_damage(const DamageRun<T>& run, std::size_t count);

}  // namespace fewbits::detail
