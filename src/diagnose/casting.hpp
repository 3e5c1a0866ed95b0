#pragma once

#include <cstdint>

#include "diagnose/estimate.hpp"
#include "fewbits/quantized.hpp"

namespace fewbits::detail::diagnosis {

enum class Flush : std::uint8_t {
  never,
  before_rounding,
  after_rounding,
  after_normal_rounding,  ///< As a format without subnormals does.
};

/// A declared cast, with the ways in which a device may depart from it.
struct Cast {
  NumberType type{};
  int axis = -1;  ///< Along which blocks lie.
  Flush flush = Flush::never;
  double limit = kInfinity;  ///< Real values are clamped to this.
  bool misread = false;      ///< FP8 codes are read as fnuz if they are not, and the reverse.
  std::optional<ScaleRule> scale_rule{};

  [[nodiscard]] bool is_stochastic() const {
    return std::holds_alternative<Stochastic>(type.rounding);
  }
  /// Whether dividing by the scale is exact.
  [[nodiscard]] bool scales_exactly() const;
  [[nodiscard]] bool has_tensor_scale() const { return type.has_tensor_scale(); }
  [[nodiscard]] Cast with_rounding(Round mode) const;
};

/// The real values after a cast. A stochastic one gives their means.
template <class T>
Floats cast_values(const Grid<T>& values, const Cast& cast);

/// Casts values and their tracks. With `doubt_ties`, values within a float32 step of a boundary may
/// fall on either side, as they do where a device multiplies by the reciprocal of a scale.
template <class T>
Estimate cast_estimate(const Grid<T>& values, Tracks tracks, const Cast& cast,
                       bool doubt_ties = false);

}  // namespace fewbits::detail::diagnosis
