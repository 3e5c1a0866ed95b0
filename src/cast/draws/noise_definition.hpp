#pragma once

// The definition of stochastic rounding with shaped noise. It uses no library function, whose last
// bit could differ between machines.

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

#include "cast/definition.hpp"
#include "cast/draws/noise.hpp"

namespace fewbits::detail {
namespace shaped {

/// Highest power first.
template <std::size_t N>
FEWBITS_PORTABLE double polynomial(double x, const std::array<double, N>& coefficients) {
  // Two chains, of the even and the odd powers, halve the wait.
  static_assert(N % 2 == 0);
  const double square = x * x;
  double odd = coefficients[0];
  double even = coefficients[1];
  for (std::size_t i = 2; i < N; i += 2) {
    odd = odd * square + coefficients[i];
    even = even * square + coefficients[i + 1];
  }
  return odd * x + even;
}

/// e^-x for x >= 0, and 0 beyond 700. Taylor's series on |r| <= ln(2) / 2 is exact to 5e-18.
FEWBITS_PORTABLE double exp_of_minus(double x) {
  constexpr auto kSeries = [] {
    std::array<double, 14> terms{};
    terms.back() = 1;
    for (std::size_t n = 1; n < terms.size(); ++n) terms[13 - n] = terms[14 - n] / double(n);
    return terms;
  }();
  constexpr double kLn2Head = 0x1.62e42feep-1;
  constexpr double kLn2Rest = 0x1.a39ef35793c76p-33;
  const double shifted = x * std::numbers::log2e + 0x1p52;
  const double n = shifted - 0x1p52;
  const double r = (n * kLn2Head - x) + n * kLn2Rest;
  const auto series = std::bit_cast<std::uint64_t>(polynomial(r, kSeries));
  return x < 700 ? std::bit_cast<double>(series - (std::bit_cast<std::uint64_t>(shifted) << 52))
                 : 0;
}

/// ln(x) for a normal x, from the series of 2 atanh((m - 1) / (m + 1)), with m within sqrt(2) of 1.
FEWBITS_PORTABLE double logarithm(double x) {
  constexpr auto kSeries = [] {
    std::array<double, 12> terms{};
    for (std::size_t n = 0; n < terms.size(); ++n) terms[11 - n] = 2.0 / double(2 * n + 1);
    return terms;
  }();
  const std::uint64_t field = std::bit_cast<std::uint64_t>(x * std::numbers::sqrt2) >> 52;
  const double m = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x) - ((field - 1023) << 52));
  const double exponent = static_cast<double>(field) - 1023;
  const double s = (m - 1) / (m + 1);
  return exponent * std::numbers::ln2 + s * polynomial(s * s, kSeries);
}

/// erfc(x) for x >= 0. The polynomial is within 1e-15 of (1 + 2x) exp(x^2) erfc(x), as a function f
/// of t = (x - 4) / (x + 4), for x up to 28. It is mpmath's chebyfit(f, [-1, 0.75], 22).
FEWBITS_PORTABLE double complementary_error(double x) {
  constexpr std::array<double, 22> kFit{
      -8.906208663934622e-09, -9.456271524915692e-09,  1.0181247475149971e-07,
      5.883230632914435e-08,  -8.187662562915786e-07,  3.0994402010831546e-07,
      5.706827475068264e-06,  -1.1232086023404734e-05, -2.4398609353512906e-05,
      0.00015062567141369432, -0.00019925669640425623, -0.0007577743061693371,
      0.005031969952329153,   -0.016197733895959854,   0.03716751554242076,
      -0.06633036582729279,   0.09373283499798463,     -0.10103906603558063,
      0.06809705425470212,    0.015379652102606133,    -0.13962111684056255,
      1.2329951186255526};
  const double fit = polynomial((x - 4) / (x + 4), kFit);
  return x < 28 ? fit * exp_of_minus(x * x) / (1 + x + x) : 0;
}

FEWBITS_PORTABLE double logit(double u) {
  const double infinity = std::numeric_limits<double>::infinity();
  if (u < 0x1p-1000) return -infinity;
  return u < 1 ? logarithm(u / (1 - u)) : infinity;
}

/// G(u), the family's distribution function, mirrored if the noise says so.
FEWBITS_PORTABLE double distribution(const ShapedNoise& noise, double u) {
  if (noise.family == NoiseFamily::uniform) return u;
  if (noise.family == NoiseFamily::logit_normal) u = logit(u);
  const double z = (u - noise.loc) / (noise.direction * noise.spread);
  const double distance = std::fabs(z);
  double tail = 0;
  if (noise.family == NoiseFamily::laplace) {
    tail = 0.5 * exp_of_minus(distance);
  } else if (noise.family == NoiseFamily::logistic) {
    const double odds = exp_of_minus(distance);
    tail = odds / (1 + odds);
  } else {
    tail = 0.5 * complementary_error(distance * (std::numbers::sqrt2 / 2));
  }
  return z < 0 ? tail : 1 - tail;
}

/// `cut_fraction` is the position, cut to the number of random bits. `inexact` says whether it was
/// above zero before that.
FEWBITS_PORTABLE double chance_toward_zero(const ShapedNoise& noise, double cut_fraction,
                                           bool inexact) {
  if (noise.family == NoiseFamily::bernoulli) return inexact ? noise.p_down : 1;
  const double u = noise.top - cut_fraction;
  if (noise.high < u) return 1;
  return noise.low < u ? (distribution(noise, u) - noise.base) / noise.mass : 0;
}

}  // namespace shaped

FEWBITS_PORTABLE bool goes_away_under(const ShapedNoise& noise, double cut_fraction, bool inexact,
                                      std::uint32_t word) {
  return !(word * two_to_the(-32) < shaped::chance_toward_zero(noise, cut_fraction, inexact));
}

/// `encode_value`, with `noise` in place of the plain stochastic rule.
FEWBITS_PORTABLE std::uint32_t encode_shaped(const CastPlan& plan, const ShapedNoise& noise,
                                             double value, std::uint32_t word) {
  return encode_choosing(plan, value, [&](const Position& at) {
    const double cut =
        static_cast<double>(cut_fraction(plan, at.fraction)) * two_to_the(-plan.random_bits);
    return goes_away_under(noise, cut, at.fraction > 0, word);
  });
}

}  // namespace fewbits::detail
