#pragma once

#include <cstdint>
#include <optional>

#include "fewbits/format.hpp"
#include "fewbits/rounding.hpp"

namespace fewbits::detail {

/// The check fails when a result this far from the prediction has a smaller chance.
inline constexpr double kSrCheckLevel = 1e-6;

struct SrCheck {
  Format format;
  Stochastic rounding;
  /// NaN on overflow, where the format has one. Otherwise overflows saturate.
  bool nan_on_overflow = true;
  float value = 0;
  std::uint64_t count = 0;
  /// A share to test against, in place of the one that the settings predict.
  std::optional<double> expected{};
};

struct SrCheckResult {
  /// What the value becomes in each direction.
  double toward_zero_value;
  double away_value;
  std::uint64_t toward_zero_count;
  double measured;
  double predicted;
  double p_value;

  [[nodiscard]] bool passed() const { return p_value >= kSrCheckLevel; }
};

/// Rounds `count` copies of a value, and compares the share that went toward zero with the
/// prediction. An overflow counts as away from zero.
SrCheckResult run_sr_check(const SrCheck& check);

/// The two-sided binomial test: twice the smaller tail, and at most 1.
double binomial_p_value(std::uint64_t hits, std::uint64_t trials, double chance);

}  // namespace fewbits::detail
