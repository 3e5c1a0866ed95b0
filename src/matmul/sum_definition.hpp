#pragma once

// The definition of what lies around an accumulator: how the pieces of a sum, the scales and the
// bias come together in float32.

#include <cmath>
#include <cstdint>
#include <limits>

#include "core/portable.hpp"

namespace fewbits::detail {

/// How a finished sum gets its scale and its bias.
enum class Epilogue : std::uint8_t {
  separate,  ///< `scaled_sum`, and then an addition if there is a bias.
  fused,     ///< `fused_sum`, as in cuBLASLt.
};

/// A split's total starts here, since adding the first piece to -0 keeps even a zero as it is.
inline constexpr float kEmptyTotal = -0.0F;

FEWBITS_PORTABLE float folded(float total, float piece, float row_scale, float column_scale) {
  return std::fma(piece, row_scale * column_scale, total);
}

FEWBITS_PORTABLE float scaled_sum(float sum, float row_scale, float column_scale) {
  return sum * (row_scale * column_scale);
}

/// Without a bias it adds +0, so a product that is exactly zero loses its sign.
FEWBITS_PORTABLE float fused_sum(float sum, float row_scale, float column_scale, float bias) {
  return std::fma(sum, row_scale * column_scale, bias);
}

FEWBITS_PORTABLE float with_one_nan(float value) {
  return std::isnan(value) ? std::numeric_limits<float>::quiet_NaN() : value;
}

}  // namespace fewbits::detail
