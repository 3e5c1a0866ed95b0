#include "noise/analytic/sum_noise.hpp"

#include <cfloat>

#include "matmul/roundings.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr double kEps32 = 0x1p-23;
// The mean of (step / (eps * value))^2 over values that are spread evenly on a log scale.
constexpr double kStepShare = 0.54;
// A short sum may be split into this many parts, each with roundings of its own.
constexpr double kParts = 8;

// Promotion, float32's own, and those of a narrower format or a tensor core.
constexpr std::size_t kMostRoundings = 3;

// Of stored fp16 or FP8 values. Wider ones give no useful bound on what a scale's last bit is
// worth.
constexpr double kLargestNarrowProduct = 0x1p32;
// A complemented term loses at most a quarter of a cut beside the running sum, which is this much
// of what a sum of one sign loses on other units.
constexpr double kComplementLean = 0.5;

constexpr double square(double x) { return x * x; }

/// A value of the running sum in real terms, where the unit sums stored values.
double stored_unit(const SumRules& summation) {
  double unit = 1;
  for (const Cast& cast : summation.operands) unit *= cast.type.scale;
  return unit;
}

}  // namespace

SumNoise::SumNoise(const SumRules& summation, std::size_t depth, double leeway)
    : depth_(std::max<double>(depth, 1)),
      largest_(std::min(Format::fp32().max(), summation.limit)),
      fit_error_(leeway) {
  const auto& [a, b] = summation.operands;
  const bool exact_scales = a.scales_exactly() && b.scales_exactly() && !summation.has_codes;
  is_scaled_inexactly_ = !exact_scales;
  epilogue_eps_ = exact_scales ? kEps32 : 3 * kEps32;

  const AccumulatorRoundings unit =
      roundings_of(summation.accumulate, summation.summed(0), summation.summed(1));
  if (unit.term_bits) cut_eps_ = std::ldexp(1, -*unit.term_bits);
  complements_terms_ = unit.complements_terms;
  const double largest_product = summation.summed(0).max() * summation.summed(1).max();
  const bool is_scaled = summation.has_codes || !a.type.is_unscaled() || !b.type.is_unscaled();
  if (is_scaled && !unit.sums.empty() && largest_product < kLargestNarrowProduct) {
    underflow_of_scales_ = depth_ * largest_product * 0x1p-150;
  }
  for (const SumRounding& sum : unit.sums) {
    const bool has_float32_range = sum.type.format.exp() == Format::fp32().exp();
    const double scale = sum.unit == SumRounding::Unit::near_real
                             ? (exact_scales ? 1 : 2)
                             : (has_float32_range ? 1 : stored_unit(summation));
    add_roundings(static_cast<double>(sum.every), sum.type.format, scale, sum.type.rounding);
    if (sum.joins_pieces) pieces_ = std::max(1.0, depth_ / static_cast<double>(sum.every));
  }
  // "fp32" on narrow operands may well be a tensor core. The coarsest one that keeps all of
  // float32's bits truncates after every four products.
  if (summation.accumulate.kind == Accumulator::Kind::fp32 && summation.is_narrow) {
    cut_eps_ = kEps32;
    add_roundings(4, Format::fp32(), 1, Round::toward_zero);
  }
}

double SumNoise::exact_below(double quantum) const {
  if (is_scaled_inexactly_ || fit_error_ > 0 || complements_terms_) return 0;
  if (quantum <= underflow_of_scales_) return 0;
  double eps = std::max(kEps32, cut_eps_);
  for (const Roundings& r : roundings_) {
    if (r.smallest_step > quantum) return 0;
    eps = std::max(eps, r.eps);
  }
  return std::min(2 * quantum / eps, largest_);
}

void SumNoise::add_roundings(double interval, const Format& format, double unit,
                             const Rounding& rounding) {
  const auto* mode = std::get_if<Round>(&rounding);
  const bool nearest =
      mode != nullptr && (*mode == Round::nearest_even || *mode == Round::nearest_away);
  const bool two_sided = mode == nullptr || *mode == Round::odd;
  const double smallest =
      format.subnormals() ? format.smallest_subnormal() : 2 * format.smallest_normal();
  roundings_.push_back({.count = std::max(std::ceil(depth_ / interval), std::min(depth_, kParts)),
                        .eps = format.eps(),
                        .smallest_step = smallest * unit,
                        .pieces = pieces_,
                        .variance_factor = two_sided ? (mode == nullptr ? 2.0 : 4.0) : 1.0,
                        .directed = nearest || two_sided ? 0.0 : 1.0});
  largest_ = std::min(largest_, format.max() * unit);
}

// It has no branches, and a fixed number of roundings, so that loops over it are vectorised.
template <std::size_t kRoundings>
Noise SumNoise::of(const SumFacts& facts) const {
  // A bias that is not finite decides the result, and leaves the sum its usual noise.
  const double bias = std::abs(facts.bias) < kInfinity ? facts.bias : 0;
  const double size = std::max(std::abs(facts.sum), facts.travel);
  const double s2 = square(size);
  const double q = square(facts.norm);
  // In a random order the running sum is a Brownian bridge from 0 to the sum. It passes L with
  // chance exp(-2 L (L - sum) / q), and never exceeds the sum of the products' magnitudes.
  const double room = std::max(0.0, largest_ - std::abs(bias));
  const bool may_overflow =
      std::max(room * (0.98 * room - size) - 10 * q, square(room) - 1.05 * depth_ * q) <= 0;

  // The mean square of the running sum: on a typical path, and on an unlucky one. A constant start
  // can lie just above a power of two for all of the path.
  const double start = std::max(0.0, 1 / kStepShare * square(bias) + bias * facts.sum);
  const auto typical = [&](double pieces) {
    return s2 * (1 / (3 * square(pieces))) + q * ((0.5 - 1 / (3 * pieces)) / pieces) + start;
  };
  const auto unlucky = [&](double pieces) {
    return 0.8 / square(pieces) * s2 + 1 / pieces * q + 2 * start;
  };
  // The margin is for the float32 sum that `q` comes from.
  const double product_variance = std::max(0.0, 0.998 / depth_ * q - 1 / square(depth_) * s2);

  double variance = square(epilogue_eps_) / 12 * q + square(fit_error_) * (s2 + q + start);
  double wide = variance;
  double slack = epilogue_eps_ * (size + std::abs(bias)) + 0x1p-149;
  for (const Roundings& r : std::span<const Roundings, kRoundings>(roundings_)) {
    const double eps2 = kStepShare * square(r.eps);
    const double step2 = eps2 * typical(r.pieces) + square(r.smallest_step);
    const double wide2 = eps2 * unlucky(r.pieces) + square(r.smallest_step);
    const double joins =
        eps2 * (0.6 * s2 + 0.3 * q) + std::min(depth_, kParts) * square(r.smallest_step);
    variance += r.variance_factor / 12 * (r.count * step2 + joins);
    wide += r.variance_factor / 12 * (r.count * wide2 + 4 * joins);

    // Errors all go one way when the addends vary by less than a step: the sum stagnates.
    const double step = std::sqrt(step2);
    const double spread = std::sqrt(depth_ / r.count * product_variance);
    slack += std::min(r.count * step / 2, size) * step / (step + 6 * spread);
    slack += r.directed * 0.6 * (r.count + std::min(depth_, kParts) / 2) * step;
    const double wander = r.directed * eps2 * square(r.count / r.pieces) / 48 * q;
    variance += wander;
    wide += 1.5 * wander;
  }
  const double cut_eps2 = kStepShare * square(cut_eps_);
  const double cut2 = cut_eps2 * (typical(pieces_) + 4 / depth_ * q);
  variance += depth_ / 3 * cut2;
  wide += depth_ / 3 * cut_eps2 * (unlucky(pieces_) + 4 / depth_ * q);
  const double lean = q > 0 ? std::min(1.0, 1.5 / std::sqrt(depth_) * size / facts.norm) : 0;
  const double least_lean = complements_terms_ ? kComplementLean : 0;
  slack += depth_ / 2 * std::sqrt(cut2) * std::max(std::max(facts.imbalance, lean), least_lean);
  slack += std::min(underflow_of_scales_, std::sqrt(depth_) * facts.norm);

  const double reach = kReach * std::sqrt(wide);
  const double total = may_overflow ? kInfinity : reach + slack;
  const auto settled = [&](double value) {
    const double bounded = total < FLT_MAX ? value : kInfinity;
    return static_cast<float>(std::abs(facts.sum) < kInfinity ? bounded : 0);
  };
  return {settled(std::sqrt(variance)), settled(reach), settled(slack)};
}

FEWBITS_WIDE_LOOPS void SumNoise::of(const SumRun& run, Noise* noise) const {
  const auto loop = [&]<std::size_t kRoundings>() {
    for (std::size_t i = 0; i < run.count; ++i) noise[i] = of<kRoundings>(run[i]);
  };
  switch (roundings_.size()) {
    case 0: return loop.operator()<0>();
    case 1: return loop.operator()<1>();
    case 2: return loop.operator()<2>();
    default: return loop.operator()<kMostRoundings>();
  }
}

}  // namespace fewbits::detail::diagnosis
