#include "judge/direction.hpp"

#include "judge/judge.hpp"
#include "judge/output_steps.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// A wild pair differs by half of each crossing. With this weight on its variance, the two largest
// crossings together stay within `kDirectionReach`, with room for how few the pairs are.
constexpr double kRareWeight = 0.5;

double weighted_sum(const Doubles& levers, const Floats& values) {
  std::array<double, 4> sums{};
  for (std::size_t i = 0; i < levers.size(); ++i) sums[i % 4] += levers[i] * values[i];
  return sums[0] + sums[1] + sums[2] + sums[3];
}

double finite_or_zero(double x) { return std::isfinite(x) ? x : 0; }

}  // namespace

Directions::Directions(const Expectation& expected, const Doubles& actual, const Mask& ignored)
    : expected_(expected), actual_(actual), rounded_(stored(expected.value, expected.output)) {
  const Doubles& value = expected.value;
  const OutputSteps steps(expected);
  steps_ =
      tabulate<double>(value, [&](std::size_t i) { return finite_or_zero(steps.step(value[i])); });
  weights_ = tabulate<double>(value, [&](std::size_t i) {
    const Noise& noise = expected.noise[i];
    const double variance =
        (double{noise.sd} * noise.sd + noise.wide_variance()) / 2 + steps_[i] * steps_[i] / 12;
    const bool counts = steps.is_ordinary(actual[i], value[i], noise) &&
                        steps.in_range(rounded_[i]) && variance > 0 &&
                        (ignored.empty() || ignored[i] == 0);
    return counts ? finite_or_zero(1 / variance) : 0;
  });
  for (const Floats& deviation : expected.deviations) {
    Doubles result =
        tabulate<double>(value, [&](std::size_t i) { return value[i] + deviation[i]; });
    result = expected.output && expected.output->is_stochastic()
                 ? to_doubles(drawn_cast(value_of(result), *expected.output, devices_.size()))
                 : stored(result, expected.output);
    devices_.push_back(tabulate<float>(value, [&](std::size_t i) {
      return weights_[i] > 0 ? finite_or_zero(result[i] - rounded_[i]) : 0;
    }));
  }
  copies_ = 1 / (distinct_share(value, false) * distinct_share(value, true));
  for (std::size_t i = 0; i < value.size(); ++i) {
    if (weights_[i] == 0) continue;
    energy_ += weights_[i] * expected.noise[i].sd * expected.noise[i].sd;
    one_step_ = std::max(one_step_, weights_[i] * steps_[i] * steps_[i] * copies_);
  }
}

void Directions::balance_rows(const Doubles& levers, const Doubles& pattern) const {
  for (std::size_t row = 0; row < levers.rows; ++row) {
    const auto in_row = [&](const auto& values) {
      double sum = 0;
      for (std::size_t i = row * levers.columns; i < (row + 1) * levers.columns; ++i)
        sum += levers[i] == 0 ? 0 : levers[i] * values[i];
      return sum;
    };
    const auto mean_square = [&](const std::vector<Floats>& runs) {
      double squares = 0;
      for (const Floats& run : runs) squares += std::pow(in_row(run), 2);
      return squares / static_cast<double>(runs.size());
    };
    // The row's own length is the variance that independent errors would give it.
    const double length = in_row(pattern);
    const double factor =
        length / (length + mean_square(devices_) + mean_square(expected_.crossings));
    for (double& lever : std::span(&levers(row, 0), levers.columns))
      lever = length > 0 ? lever * factor : 0;
  }
}

Projection Directions::along(const Doubles& pattern, const Doubles& base) const {
  const Doubles levers = tabulate<double>(pattern, [&](std::size_t i) {
    return weights_[i] > 0 ? finite_or_zero(weights_[i] * pattern[i]) : 0;
  });
  if (!expected_.crossings.empty()) balance_rows(levers, pattern);
  double length = 0;
  double found = 0;
  double offset = 0;
  double one_flip = 0;
  for (std::size_t i = 0; i < levers.size(); ++i) {
    if (levers[i] == 0) continue;
    length += levers[i] * pattern[i];
    found += levers[i] * (actual_[i] - rounded_[i]);
    if (!base.empty()) offset += levers[i] * finite_or_zero(rounded_[i] - base[i]);
    one_flip = std::max(one_flip, std::abs(levers[i]) * steps_[i] * copies_);
  }
  if (!(length > 0) || devices_.size() < 2) return {};

  const auto count = static_cast<double>(devices_.size());
  double sum = 0;
  double squares = 0;
  for (const Floats& device : devices_) {
    const double share = weighted_sum(levers, device);
    sum += share;
    squares += share * share;
  }
  const double variance = std::max(0.0, squares - sum * sum / count) / (count - 1);
  // Crossings and misroundings that are too rare for the devices to show still happen.
  double rare = 0;
  for (const Floats& crossing : expected_.crossings)
    rare += std::pow(weighted_sum(levers, crossing), 2) /
            static_cast<double>(expected_.crossings.size());
  const double sd = std::sqrt(variance + kRareWeight * rare + one_flip * one_flip);
  // A quieter device is healthy too, and lies between theirs and the replay.
  const double mean = sum / count;
  return {.share = (found + offset) / length,
          .healthy = (mean / 2 + offset) / length,
          .sd = std::max(sd / length, 1e-300),
          .slack = (std::abs(weighted_sum(levers, expected_.lean)) + std::abs(mean) / 2) / length,
          .freedom = energy_ * length / (sd * sd)};
}

std::size_t Directions::rows_nearer(const Doubles& predicted, const Doubles& rival,
                                    double share) const {
  std::size_t count = 0;
  for (std::size_t row = 0; row < predicted.rows; ++row) {
    double margin = 0;
    for (std::size_t i = row * predicted.columns; i < (row + 1) * predicted.columns; ++i) {
      if (weights_[i] > 0)
        margin += weights_[i] * (share * std::pow(actual_[i] - rival[i], 2) -
                                 std::pow(actual_[i] - predicted[i], 2));
    }
    count += static_cast<std::size_t>(margin > 0);
  }
  return static_cast<std::size_t>(static_cast<double>(count) / copies_);
}

double Directions::distance(const Doubles& a, const Doubles& b) const {
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (weights_[i] > 0) squares += weights_[i] * std::pow(a[i] - b[i], 2);
  }
  return squares < kInfinity ? squares : kInfinity;
}

}  // namespace fewbits::detail::diagnosis
