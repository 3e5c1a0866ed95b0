#pragma once

#include <bit>
#include <cstdint>

#include "noise/expectation.hpp"

namespace fewbits::detail::diagnosis {

/// How one element of a checkpoint stands to its replay.
struct Residual {
  double error = 0;     ///< Infinite for a NaN or Inf on the wrong side.
  double excess = 0;    ///< What neither the last rounding nor the slack accounts for.
  double expected = 0;  ///< Half a step, plus the standard deviation, plus the slack.
  bool judged = true;   ///< False where anything goes.
};

/// A checkpoint's last rounding.
class OutputSteps {
 public:
  explicit OutputSteps(const Expectation& expected);

  /// The spacing of the output's values just above a magnitude.
  [[nodiscard]] double step(double value) const {
    constexpr std::uint64_t kExponent = 0x7FF0000000000000;
    const double stored = std::min(std::abs(value), largest_) * inverse_scale_;
    const double normal =
        std::bit_cast<double>(std::bit_cast<std::uint64_t>(stored) & kExponent) * eps_ * scale_;
    return stored < smallest_normal_ ? lowest_step_ : normal;
  }

  /// Neither saturated nor overflowed.
  [[nodiscard]] bool in_range(double actual) const { return std::abs(actual) < largest_; }

  [[nodiscard]] Residual residual(double actual, double value, const Noise& noise) const {
    return is_ordinary(actual, value, noise) ? ordinary_residual(actual, value, noise)
                                             : at_range_end(actual, value, noise);
  }

  [[nodiscard]] bool is_ordinary(double actual, double value, const Noise& noise) const {
    return in_range(actual) && std::abs(value) < kInfinity && noise.bounded();
  }

  [[nodiscard]] Residual ordinary_residual(double actual, double value, const Noise& noise) const {
    const double spacing = step(actual);
    // The share of a step by which the value may lie on this side of the actual.
    const bool above = value > actual;
    const bool outward = (above ? actual : -actual) >= 0;
    const double share = (above ? share_above_ : share_below_) + (outward ? share_outward_ : 0);
    const double error = std::abs(actual - value);
    return {error, std::max(0.0, error - share * spacing - noise.slack - blur_ * std::abs(actual)),
            std::max(share, 0.5) * step(value) + noise.sd + noise.slack};
  }

 private:
  [[nodiscard]] Residual at_range_end(double actual, double value, const Noise& noise) const;

  // As they stand, they are those of a result that is not rounded.
  double eps_ = 0;
  double scale_ = 1;
  double inverse_scale_ = 1;
  double smallest_normal_ = 0;
  double lowest_step_ = 0;
  double largest_ = std::numeric_limits<double>::max();
  double blur_ = 0;  ///< Relative error of multiplying by an inexact scale.
  bool may_saturate_ = false;
  bool may_overflow_ = true;
  bool holds_nan_ = true;
  bool holds_inf_ = true;
  bool inf_may_be_nan_;
  double share_above_ = 0;
  double share_below_ = 0;
  double share_outward_ = 0;
};

}  // namespace fewbits::detail::diagnosis
