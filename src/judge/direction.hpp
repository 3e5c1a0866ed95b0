#pragma once

#include "noise/expectation.hpp"

namespace fewbits::detail::diagnosis {

/// How much of some pattern the errors hold. 1 is all of it.
struct Projection {
  double share = 0;
  double healthy = 0;     ///< The mean share in simulated devices.
  double sd = kInfinity;  ///< Of theirs.
  double slack = 0;       ///< What errors that go one way can add.
  /// In how many independent ways the devices' errors could miss the pattern.
  double freedom = 0;

  /// By how many deviations the share is more than healthy, or less.
  [[nodiscard]] double deviations() const {
    return std::copysign(std::max(0.0, std::abs(share - healthy) - slack), share - healthy) / sd;
  }
};

/// Projects a checkpoint's errors on patterns. That shows a fault which is far below the noise of
/// each element. The simulated devices tell how far chance goes, whatever their errors share.
class Directions {
 public:
  Directions(const Expectation& expected, const Doubles& actual, const Mask& ignored = {});

  /// Errors count from `base`, which is rounded like the checkpoint; by default, the replay.
  [[nodiscard]] Projection along(const Doubles& pattern, const Doubles& base = {}) const;
  /// The weighted squares of the distance from a prediction, and those of one misrounded element.
  [[nodiscard]] double distance(const Doubles& predicted) const {
    return distance(actual_, predicted);
  }
  [[nodiscard]] double distance(const Doubles& a, const Doubles& b) const;
  [[nodiscard]] double least_distance() const { return one_step_; }
  /// The rows whose squares a prediction brings down to this share of a rival's.
  [[nodiscard]] std::size_t rows_nearer(const Doubles& predicted, const Doubles& rival,
                                        double share) const;

 private:
  /// Lets a row count for less if one crossing could imitate the pattern in it.
  void balance_rows(const Doubles& levers, const Doubles& pattern) const;

  const Expectation& expected_;
  Doubles actual_;
  Doubles rounded_;
  Doubles weights_;
  Doubles steps_;
  std::vector<Floats> devices_;  ///< Their rounded results, less the replay's.
  double copies_ = 1;            ///< Of each element, which share their errors.
  double energy_ = 0;
  double one_step_ = 0;
};

}  // namespace fewbits::detail::diagnosis
