#pragma once

// The definition of the `fp32` and FORMAT/N accumulators, for one output.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"

namespace fewbits::detail {

/// Adds `count` products to `sum` in ascending order, rounding once for each.
FEWBITS_PORTABLE float fma_chain(float sum, const float* a, const float* b, std::size_t b_stride,
                                 std::size_t count) {
  for (std::size_t k = 0; k < count; ++k) sum = std::fma(a[k], b[k * b_stride], sum);
  return sum;
}

/// The exponent fields of the powers of two whose inverses are normal numbers too.
inline constexpr std::int32_t kLeastPowerField = 1;
inline constexpr std::int32_t kMostPowerField = 253;

/// 2^-floor(log2 scale). FORMAT/N rounds an unscaled running sum to FORMAT's values times this,
/// which is the same as scaling the products by the power of two.
FEWBITS_PORTABLE float inverse_power_of(float scale) {
  const std::int32_t field = (std::bit_cast<std::int32_t>(scale) >> 23) & 0xFF;
  const std::int32_t least = kLeastPowerField;
  const std::int32_t most = kMostPowerField;
  return std::bit_cast<float>((least + most - std::clamp(field, least, most)) << 23);
}

/// The index of a stochastic FORMAT/N's draw. `step` is the k of the last product in the running
/// sum; the additions of `split_k` follow after the last k.
FEWBITS_PORTABLE std::uint64_t partial_draw_index(std::uint64_t output, std::uint64_t step) {
  return (step << 40) + output;
}

}  // namespace fewbits::detail
