#pragma once

#include "judge/output_steps.hpp"

namespace fewbits::detail::diagnosis {

/// How badly some prediction fits a checkpoint.
struct Misfit {
  /// The sum of log(1 + error^2 / noise^2). Differences are log-likelihood ratios, up to a factor,
  /// and a few wild elements do not rule them.
  double robust = 0;
  double squares = 0;  ///< Weighted, for fitting.
  double excess_squares =
      0;  ///< In noise that counts the slack, and an error at the end of the range.
};

/// Measures predictions in the noise of one replay, so that they can be compared.
class Yardstick {
 public:
  Yardstick(const Expectation& expected, Doubles actual);

  [[nodiscard]] Misfit measure(const Doubles& predicted) const;
  /// For least squares: about 1 / variance, and 0 for an element that says nothing.
  [[nodiscard]] double weight(std::size_t index) const {
    return usable_[index] != 0 ? 1 / (variance_[index] + typical_variance_ / 4) : 0;
  }

 private:
  friend class FactorFit;

  Doubles actual_;
  Grid<Noise> noise_;
  OutputSteps steps_;
  Doubles variance_;
  Mask usable_;
  Mask rightly_saturated_;
  double typical_variance_ = 0;
};

struct Fitted {
  double value = 0;
  double error = 0;  ///< Standard.
};

/// One parameter by weighted least squares.
class FactorFit {
 public:
  /// `slope` is what the parameter multiplies at that element, and `predicted` holds so far.
  void add(const Yardstick& yardstick, std::size_t index, double slope, double predicted);

  [[nodiscard]] bool empty() const { return stiffness_ == 0; }
  [[nodiscard]] double move() const { return pull_ / stiffness_; }
  /// If the noise before the last rounding is `gain` times the yardstick's, as after a factor.
  [[nodiscard]] double error(double gain) const {
    return std::sqrt(gain * gain * from_noise_ + from_steps_) / stiffness_;
  }
  /// What the weights alone suggest.
  [[nodiscard]] double nominal_error() const { return 1 / std::sqrt(stiffness_); }

 private:
  double pull_ = 0;
  double stiffness_ = 0;
  double from_noise_ = 0;
  double from_steps_ = 0;
};

}  // namespace fewbits::detail::diagnosis
