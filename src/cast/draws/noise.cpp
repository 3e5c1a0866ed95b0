#include "cast/draws/noise.hpp"

#include <algorithm>
#include <cmath>

#include "cast/draws/noise_definition.hpp"
#include "cast/draws/stochastic_names.hpp"
#include "core/fail.hpp"

namespace fewbits::detail {
namespace {

using shaped::distribution;

ShapedNoise with_defaults(Density density) {
  const auto centred = [](NoiseFamily family, bool truncated) {
    return ShapedNoise{
        .family = family, .truncated = truncated, .low = -0.5, .high = 0.5, .top = 0.5};
  };
  switch (density) {
    case Density::normal: return centred(NoiseFamily::normal, false);
    case Density::laplace: return centred(NoiseFamily::laplace, false);
    case Density::logistic: return centred(NoiseFamily::logistic, false);
    case Density::truncated_normal: return centred(NoiseFamily::normal, true);
    case Density::truncated_laplace: return centred(NoiseFamily::laplace, true);
    case Density::truncated_logistic: return centred(NoiseFamily::logistic, true);
    case Density::logit_normal: return {.family = NoiseFamily::logit_normal};
    case Density::truncated_logit_normal:
      return {.family = NoiseFamily::logit_normal, .truncated = true};
    case Density::bernoulli: return {.family = NoiseFamily::bernoulli};
    case Density::uniform: break;
  }
  return {.truncated = true};
}

void set_limits(ShapedNoise& noise, const Stochastic& settings) {
  const double bottom = noise.low;
  noise.low = settings.low.value_or(noise.low);
  noise.high = settings.high.value_or(noise.high);
  if (!(bottom <= noise.low && noise.low <= noise.high && noise.high <= noise.top)) {
    fail("the limits of {} noise need {} <= low <= high <= {}, not low={} and high={}",
         name_of(kDensityNames, settings.density), bottom, noise.top, noise.low, noise.high);
  }
}

void normalise_between_limits(ShapedNoise& noise) {
  if (noise.family != NoiseFamily::uniform && distribution(noise, noise.low) > 0.5) {
    noise.direction = -1;
  }
  noise.base = distribution(noise, noise.low);
  noise.mass = distribution(noise, noise.high) - noise.base;
  // Any less, and the rounding errors of G would show in the chance.
  const double least_mass = std::max(noise.base * 0x1p-26, 1e-280);
  if (noise.family != NoiseFamily::uniform && !(std::fabs(noise.mass) > least_mass)) {
    fail("noise with loc={} and spread={} has next to no mass from {} to {}; change one of them",
         noise.loc, noise.spread, noise.low, noise.high);
  }
}

}  // namespace

std::optional<ShapedNoise> noise_of(const Stochastic& settings) {
  if (!std::isfinite(settings.loc)) fail("the noise's loc must be finite, not {}", settings.loc);
  if (!(settings.spread > 0) || std::isinf(settings.spread)) {
    fail("the noise's spread must be positive and finite, not {}", settings.spread);
  }
  if (!(settings.p_down >= 0 && settings.p_down <= 1)) {
    fail("p_down must be from 0 to 1, not {}", settings.p_down);
  }
  ShapedNoise noise = with_defaults(settings.density);
  noise.loc = settings.loc;
  noise.spread = settings.spread;
  noise.p_down = settings.p_down;
  if (noise.family != NoiseFamily::bernoulli) set_limits(noise, settings);
  if (noise.family == NoiseFamily::uniform && noise.low == 0 && noise.high == 1) {
    return std::nullopt;
  }
  if (settings.variant != Variant::truncate) {
    fail("variant {} is for uniform noise on [0, 1] only; shaped noise needs truncate",
         name_of(kVariantNames, settings.variant));
  }
  if (noise.truncated) normalise_between_limits(noise);
  return noise;
}

}  // namespace fewbits::detail
