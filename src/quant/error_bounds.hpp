#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "quant/cast_errors.hpp"
#include "quant/histogram.hpp"

namespace fewbits::detail {

/// Narrow bounds on the sums of cast_errors.hpp, for much less than those cost: from a histogram
/// where there are many values, and otherwise from `rough_errors`. Where neither can vouch for a
/// scale, the bounds are zero and infinity.
class ErrorBounds {
 public:
  /// `largest` is the largest finite magnitude, and above zero.
  ErrorBounds(const ElementRange& range, const Format& format, double largest);

  /// Of `squared_errors`.
  [[nodiscard]] std::vector<Interval> errors(std::span<const float> scales) const;
  /// What the error is at least under any scale between two, if it is at least `least` under both.
  [[nodiscard]] double least_between(double smaller, double larger, double least) const;
  /// Of `squared_excess`.
  [[nodiscard]] Interval excess(double limit) const;

  [[nodiscard]] bool has_histogram() const { return histogram_.has_value(); }

 private:
  void make_histogram();
  [[nodiscard]] bool vouches_for(double scale) const;
  /// How far float32's roundings can move the vector of errors.
  [[nodiscard]] double rounding_length(double scale) const;
  [[nodiscard]] Interval error_from_histogram(double scale) const;
  /// The bounds of a sum of squares, if the vector of what is squared may be off by `length`.
  [[nodiscard]] static Interval widened(Interval squares, double length);

  const ElementRange& range_;
  const Format& format_;
  double largest_;
  bool in_floats_;
  bool is_bounded_;
  double squares_ = 0;  ///< Of the values as float32.
  double length_ = 0;   ///< The root of that.
  double length_per_scale_ = 0;
  std::optional<MagnitudeHistogram> histogram_;
  double slack_ = 0;  ///< For the roundings in a sum of squares from the histogram.
  /// For each side of the histogram, the magnitudes that a cast can give, ascending, without zero.
  std::array<std::vector<double>, 2> levels_;
};

}  // namespace fewbits::detail
