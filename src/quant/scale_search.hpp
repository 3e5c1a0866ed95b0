#pragma once

#include <optional>

#include "quant/cast_errors.hpp"

namespace fewbits::detail {

/// Where a search for the scale with the least squared error starts.
struct SearchStart {
  double largest;  ///< Of the finite magnitudes, and above zero.
  float power;     ///< The least power of two that clips nothing.
  /// The scale that fits the largest magnitude. Without it, only powers of two are tried.
  std::optional<float> fitting;
};

float least_error_scale(const ElementRange& range, const Format& format, const SearchStart& start);

}  // namespace fewbits::detail
