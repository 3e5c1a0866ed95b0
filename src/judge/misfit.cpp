#include "judge/misfit.hpp"

namespace fewbits::detail::diagnosis {

Yardstick::Yardstick(const Expectation& expected, Doubles actual)
    : actual_(std::move(actual)), noise_(expected.noise), steps_(expected) {
  variance_ = tabulate<double>(actual_, [&](std::size_t i) {
    const auto finite = [](double x) { return std::isfinite(x) ? std::abs(x) : 0; };
    const double step = steps_.step(std::max(finite(actual_[i]), finite(expected.value[i])));
    return double{noise_[i].sd} * noise_[i].sd + step * step / 12 + 1e-100;
  });
  usable_ = tabulate<std::uint8_t>(actual_, [&](std::size_t i) {
    return noise_[i].bounded() && std::isfinite(expected.value[i]) && steps_.in_range(actual_[i]);
  });
  rightly_saturated_ = tabulate<std::uint8_t>(actual_, [&](std::size_t i) {
    return !steps_.in_range(actual_[i]) && std::isfinite(actual_[i]) &&
           steps_.residual(actual_[i], expected.value[i], noise_[i]).excess == 0;
  });
  std::vector<double> variances;
  for (const std::size_t i : spread_indices(actual_.size(), 4099)) {
    if (usable_[i] != 0) variances.push_back(variance_[i]);
  }
  typical_variance_ = median(variances);
}

Misfit Yardstick::measure(const Doubles& predicted) const {
  constexpr double kWrongKind = 1e12;  // A NaN or Inf on one side, as a squared ratio.
  Misfit misfit;
  std::vector<double> excesses(actual_.rows);
  std::vector<double> robust(actual_.rows);
  std::vector<double> squares(actual_.rows);
  for_each_row(actual_, [&](std::size_t row) {
    for (std::size_t i = row * actual_.columns; i < (row + 1) * actual_.columns; ++i) {
      if (!noise_[i].bounded() || actual_[i] == predicted[i]) continue;
      if (rightly_saturated_[i] != 0 && std::isinf(predicted[i])) continue;
      const double error = std::abs(actual_[i] - predicted[i]);
      const double excess = std::max(0.0, error - noise_[i].slack);
      // A prediction that has shrunk with the actual value must match its finer steps.
      const double step = steps_.step(std::max(std::abs(actual_[i]), std::abs(predicted[i])));
      const double own = double{noise_[i].sd} * noise_[i].sd + step * step / 12 + 1e-100;
      double ratio2 = excess * excess / std::min(variance_[i], own);
      if (std::isfinite(error)) {
        squares[row] += weight(i) * error * error;
      } else {
        ratio2 = std::isfinite(actual_[i]) || std::isfinite(predicted[i]) ? kWrongKind : 0;
        squares[row] += ratio2;
      }
      robust[row] += std::log(static_cast<float>(1 + std::min(ratio2, 1e30)));
      excesses[row] += ratio2;
    }
  });
  for (std::size_t row = 0; row < actual_.rows; ++row) {
    misfit.robust += robust[row];
    misfit.squares += squares[row];
    misfit.excess_squares += excesses[row];
  }
  return misfit;
}

void FactorFit::add(const Yardstick& yardstick, std::size_t index, double slope, double predicted) {
  const double lever = yardstick.weight(index) * slope;
  if (lever == 0 || !std::isfinite(lever)) return;
  const double actual = yardstick.actual_[index];
  const double noise = lever * yardstick.noise_[index].sd;
  const double step = lever * yardstick.steps_.step(actual);
  pull_ += lever * (actual - predicted);
  stiffness_ += lever * slope;
  from_noise_ += noise * noise;
  from_steps_ += step * step / 12;
}

}  // namespace fewbits::detail::diagnosis
