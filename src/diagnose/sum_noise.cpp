#include "diagnose/sum_noise.hpp"

#include <cfloat>

#include "matmul/device/devices.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr double kEps32 = 0x1p-23;
// The mean of (step / (eps * value))^2 over values that are spread evenly on a log scale.
constexpr double kStepShare = 0.54;
// Standard deviations of an unlucky path that chance never reaches: 1 in 10^10.
constexpr double kReach = 6.5;

// A short sum may be split into this many parts, each with roundings of its own.
constexpr double kParts = 8;

// Promotion, float32's own, and those of a narrower format or a tensor core.
constexpr std::size_t kMostRoundings = 3;

constexpr double square(double x) { return x * x; }

/// A value of the running sum in real terms, where the unit sums stored values.
double stored_unit(const Node& node) {
  double unit = 1;
  for (const Cast& cast : node.operands) unit *= cast.type.scale;
  return unit;
}

}  // namespace

SumNoise::SumNoise(const Node& node)
    : depth_(std::max<double>(node.depth, 1)),
      largest_(std::min(Format::fp32().max(), node.sum_limit)),
      fit_error_(node.factors.error) {
  const bool exact_scales = node.operands[0].scales_exactly() &&
                            node.operands[1].scales_exactly() && !node.inputs[0].precast &&
                            !node.inputs[1].precast;
  epilogue_eps_ = exact_scales ? kEps32 : 3 * kEps32;

  const ResolvedAccumulator unit =
      resolve(node.accumulate, node.operand_format(0), node.operand_format(1));
  const Accumulator& accumulator = unit.accumulator;
  if (accumulator.kind == Accumulator::Kind::exact) return;
  if (accumulator.promote > 0) {
    add_roundings(accumulator.promote, Format::fp32(), 1, Round::nearest_even);
    pieces_ = std::max(1.0, depth_ / accumulator.promote);
  }
  if (accumulator.kind == Accumulator::Kind::device) {
    cut_eps_ = std::ldexp(1, -unit.row.fraction_bits);
    if (unit.row.half_partials) {
      add_roundings(unit.row.unit == Unit::mma_sync ? unit.step / 3.0 : unit.step, Format::fp16(),
                    stored_unit(node), Round::nearest_even);
    } else {
      add_roundings(unit.step, Format(8, unit.row.result_bits), 1, Round::toward_zero);
    }
    return;
  }
  add_roundings(1, Format::fp32(), 1, Round::nearest_even);
  if (accumulator.kind == Accumulator::Kind::rounded) {
    add_roundings(unit.step, unit.partials.format, exact_scales ? 1 : 2, unit.partials.rounding);
    return;
  }
  // "fp32" on narrow operands may well be a tensor core. The coarsest one that keeps all of
  // float32's bits truncates after every four products.
  const auto narrow = [&](std::size_t slot) {
    return std::min(node.operand_format(slot).man(), node.inputs[slot].format.man()) <= 10;
  };
  if (narrow(0) && narrow(1)) {
    cut_eps_ = kEps32;
    add_roundings(4, Format::fp32(), 1, Round::toward_zero);
  }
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
  const double size = std::max(std::abs(facts.sum), facts.travel);
  const double s2 = square(size);
  const double q = square(facts.norm);
  // In a random order the running sum is a Brownian bridge from 0 to the sum. It passes L with
  // chance exp(-2 L (L - sum) / q), and never exceeds the sum of the products' magnitudes.
  const double room = std::max(0.0, largest_ - std::abs(facts.bias));
  const bool may_overflow =
      std::max(room * (0.98 * room - size) - 10 * q, square(room) - 1.05 * depth_ * q) <= 0;

  // The mean square of the running sum: on a typical path, and on an unlucky one. A constant start
  // can lie just above a power of two for all of the path.
  const double start = std::max(0.0, 1 / kStepShare * square(facts.bias) + facts.bias * facts.sum);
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
  double slack = epilogue_eps_ * (size + std::abs(facts.bias)) + 0x1p-149;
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
  slack += depth_ / 2 * std::sqrt(cut2) * std::max(facts.imbalance, lean);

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
