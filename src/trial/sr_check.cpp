#include "trial/sr_check.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <numbers>

#include "cast/caster.hpp"
#include "cast/draws/noise.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"

namespace fewbits::detail {
namespace {

/// G(u) from the system's functions, so that the prediction shares no formula with the cast.
double reference_distribution(const ShapedNoise& noise, double u) {
  if (noise.family == NoiseFamily::uniform) return u;
  if (noise.family == NoiseFamily::logit_normal) u = std::log(u / (1 - u));
  const double z = noise.direction * (u - noise.loc) / noise.spread;
  if (noise.family == NoiseFamily::laplace) return z < 0 ? std::exp(z) / 2 : 1 - std::exp(-z) / 2;
  if (noise.family == NoiseFamily::logistic) return 1 / (1 + std::exp(-z));
  return std::erfc(-z / std::numbers::sqrt2) / 2;
}

double chance_of_lower_neighbour(const Stochastic& rounding, const CastPlan& plan,
                                 double fraction) {
  const double cut = std::ldexp(static_cast<double>(cut_fraction(plan, fraction)), -rounding.bits);
  const std::optional<ShapedNoise> noise = noise_of(rounding);
  if (!noise) return 1 - cut;
  if (noise->family == NoiseFamily::bernoulli) return fraction > 0 ? noise->p_down : 1;
  const double u = noise->top - cut;
  if (u <= noise->low) return 0;
  if (u > noise->high) return 1;
  const double chance = reference_distribution(*noise, u);
  if (!noise->truncated) return chance;
  const double base = reference_distribution(*noise, noise->low);
  return (chance - base) / (reference_distribution(*noise, noise->high) - base);
}

/// Saturation hides which way the largest values went. The same steps with room above show it.
Caster with_room_above(const SrCheck& check) {
  const Format& format = check.format;
  if (format.exp() == 8) return Caster(format, check.rounding, Overflow::ieee, 2);
  const Format wider(
      format.exp() + 1, format.man(),
      {.bias = format.bias(), .subnormals = format.subnormals(), .specials = Specials::none});
  return Caster(wider, check.rounding);
}

std::uint64_t count_toward_zero(const SrCheck& check, const Caster& caster) {
  std::array<float, kRunLength> values;
  values.fill(check.value);
  const auto limit =
      static_cast<float>(std::min<double>(std::fabs(check.value), check.format.max()));
  std::atomic<std::uint64_t> total = 0;
  parallel_for(check.count, 64 * kRunLength, [&](std::size_t begin, std::size_t end) {
    std::array<float, kRunLength> results;
    for (std::size_t first = begin; first < end; first += kRunLength) {
      const std::size_t count = std::min(kRunLength, end - first);
      caster.quantize(values.data(), count, results.data(), first);
      total += std::count_if(results.data(), results.data() + count,
                             [&](float result) { return std::fabs(result) <= limit; });
    }
  });
  return total;
}

}  // namespace

SrCheckResult run_sr_check(const SrCheck& check) {
  const DefaultFloatFlags flags;
  if (check.expected && !(*check.expected >= 0 && *check.expected <= 1)) {
    fail("the expected share must be from 0 to 1, not {}", *check.expected);
  }
  const Format& format = check.format;
  const bool saturates = !check.nan_on_overflow || !format.has_nan();
  const Caster caster(format, check.rounding, saturates ? Overflow::saturate : Overflow::nan);
  const auto neighbour = [&](bool away) {
    const auto goes_away = [&](const Position& /*at*/) { return away; };
    return decode_value(format, encode_choosing(caster.plan(), check.value, goes_away));
  };

  const Position at = position_of(format, std::fabs(check.value));
  double predicted = chance_of_lower_neighbour(check.rounding, caster.plan(), at.fraction);
  if (neighbour(true) == 0) predicted = 1;  // Both neighbours are flushed.
  if (at.code > format.max_code()) predicted = 0;
  predicted = check.expected.value_or(predicted);

  const bool hidden = saturates && at.code >= format.max_code();
  const std::uint64_t hits = count_toward_zero(check, hidden ? with_room_above(check) : caster);
  return {.toward_zero_value = neighbour(false),
          .away_value = neighbour(true),
          .toward_zero_count = hits,
          .measured = static_cast<double>(hits) / static_cast<double>(check.count),
          .predicted = predicted,
          .p_value = binomial_p_value(hits, check.count, predicted)};
}

double binomial_p_value(std::uint64_t hits, std::uint64_t trials, double chance) {
  const auto n = static_cast<double>(trials);
  auto k = static_cast<double>(hits);
  if (chance <= 0 || chance >= 1) return k == (chance <= 0 ? 0 : n) ? 1 : 0;
  double log_hit = std::log(chance);
  double log_miss = std::log1p(-chance);
  if (k > n * chance) {  // The upper tail is the lower tail of the misses.
    k = n - k;
    std::swap(log_hit, log_miss);
  }
  double term = std::exp(std::lgamma(n + 1) - std::lgamma(k + 1) - std::lgamma(n - k + 1) +
                         k * log_hit + (n - k) * log_miss);
  const double odds = std::exp(log_miss - log_hit);
  double tail = term;
  while (k > 0 && term > tail * 1e-17) {
    term *= odds * k / (n - k + 1);
    tail += term;
    k -= 1;
  }
  return std::min(1.0, 2 * tail);
}

}  // namespace fewbits::detail
