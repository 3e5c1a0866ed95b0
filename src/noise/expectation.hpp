#pragma once

#include "graph/interpreter.hpp"
#include "noise/constants.hpp"

namespace fewbits::detail::diagnosis {

/// How far a healthy device may be from the replay of one element. Infinite if anything goes.
struct Noise {
  float sd = 0;     ///< Of the random part, on the noisiest legal device.
  float reach = 0;  ///< What the random part never exceeds.
  float slack = 0;  ///< Bound on the systematic part: truncation and stagnation.

  static Noise unbounded() { return {HUGE_VALF, HUGE_VALF, HUGE_VALF}; }
  /// Any finite value will do.
  static Noise finite() { return {0, HUGE_VALF, 0}; }
  [[nodiscard]] bool is_only_finite() const { return sd == 0 && std::isinf(reach); }
  [[nodiscard]] bool bounded() const { return std::isfinite(double{sd} + reach + slack); }
  /// Of a simulated device: the variance, with that of the crossings which are too rare to show.
  [[nodiscard]] double wide_variance() const {
    const double rare = std::max(0.0, reach - kReach * sd) / kWildReach;
    return double{sd} * sd + rare * rare;
  }
};

enum class Effort : std::uint8_t {
  rough,  ///< Right only on the average over each row and each column.
  quick,
  careful,   ///< Runs the accumulators, doubts ties, and looks for tails.
  thorough,  ///< Also simulates more devices.
};

/// The standard deviation of a group's mean square error, over its expected one. It is small for
/// many independent errors, and about 1.4 for errors that move as one.
struct Spread {
  std::vector<double> rows{};
  double column = 0;
  double whole = 0;
};

/// What a part of a checkpoint should hold. Both noise models give this.
struct Expectation {
  Doubles value{};      ///< Before the last rounding.
  Grid<Noise> noise{};  ///< Of `value`.
  std::optional<Cast> output{};
  bool inf_may_be_nan = false;  ///< A running sum may overflow the other way first.
  /// Only where one error upstream moves many elements.
  std::optional<Spread> spread{};
  std::vector<Floats> deviations{};  ///< Of each simulated device from `value`.
  std::vector<Floats> crossings{};   ///< Half the difference within each pair of wild runs.
  Floats lean{};                     ///< Where all errors that go one way do.
  std::size_t near_ties = 0;         ///< Elements that are not judged, since a choice may differ.

  /// Some rows and columns.
  [[nodiscard]] Expectation part(const Indices& rows, const Indices& columns) const;
  [[nodiscard]] Expectation with_rows(const Indices& rows) const;
};

/// Values after a checkpoint's last rounding. A stochastic one gives their means.
Value stored_value(const Doubles& values, const std::optional<Cast>& output);
Doubles stored(const Doubles& values, const std::optional<Cast>& output);

/// The noise model that fits the graph, on a region of its result. The replay goes into `memo`.
Expectation expect(const Graph& graph, const Region& region, Effort effort, Memo& memo);

}  // namespace fewbits::detail::diagnosis
