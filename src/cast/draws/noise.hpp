#pragma once

#include <cstdint>
#include <optional>

#include "fewbits/rounding.hpp"

namespace fewbits::detail {

enum class NoiseFamily : std::uint8_t {
  uniform,
  normal,
  laplace,
  logistic,
  logit_normal,
  bernoulli
};

/// A checked density of stochastic rounding, other than the plain one.
struct ShapedNoise {
  NoiseFamily family = NoiseFamily::uniform;
  bool truncated = false;
  double loc = 0;
  double spread = 1;
  double low = 0;
  double high = 1;
  double p_down = 0;
  /// The u of a representable value, and the most that `high` may be: 1/2 or 1.
  double top = 1;
  /// Between the limits the chance is (G - base) / mass.
  double base = 0;
  double mass = 1;
  /// -1 mirrors a truncated density, so that its limits lie where G is small and precise.
  double direction = 1;

  bool operator==(const ShapedNoise&) const = default;
};

/// Nothing for uniform noise on [0, 1]. Throws Error for settings out of range.
std::optional<ShapedNoise> noise_of(const Stochastic& settings);

}  // namespace fewbits::detail
