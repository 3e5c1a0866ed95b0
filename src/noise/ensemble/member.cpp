#include "noise/ensemble/member.hpp"

#include <numbers>

#include "graph/ops/elementwise.hpp"
#include "noise/ensemble/draws.hpp"
#include "noise/lone_product.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool has_wide_sums(const Node& node) {
  const Accumulator::Kind kind = node.summation->accumulate.kind;
  return kind == Accumulator::Kind::fp32 || kind == Accumulator::Kind::exact;
}

/// Whether a difference takes a mean or a maximum away from the values that it came from.
bool is_centre(const Node& difference) {
  const Ref& centre = difference.inputs[1];
  return centre->is_data && !unmoved(centre)->is_leaf() && centre->size() < difference.size();
}

/// The relative error that a device may make in the node's function.
double approximation_error(const Node& node, bool is_narrow) {
  if (node.compute.man > Precision{}.man) return std::ldexp(2, -node.compute.man);
  if (node.op->accuracy == Accuracy::opaque)
    return std::ldexp(1, -std::min(kOpaqueDigits, node.compute.man));
  if (node.op->accuracy != Accuracy::tanh_based) return kFastError;
  if (!is_narrow) return kActivationError;
  // An activation that is made of narrow steps rounds its 1 + tanh.
  const bool has_steps = node.op->blur.of_input > 0;
  return std::max(kFastTanhError, has_steps ? std::ldexp(1, -node.compute.man) : 0);
}

/// The precision at which a rounding to nearest is as noisy as a cast.
Precision noise_of(const Cast& cast) {
  Precision precision = Precision::of(cast.format());
  if (cast.chooses_scales()) precision.min_exponent = Precision{}.min_exponent;
  // The other modes move values up to twice as far.
  if (!cast.rounds(Round::nearest_even) && !cast.rounds(Round::nearest_away)) --precision.man;
  return precision;
}

double typical_size(const Value& values) {
  const Doubles all = to_doubles(values);
  std::vector<double> sizes;
  for (const std::size_t i : spread_indices(all.size(), 1021)) {
    if (std::isfinite(all[i]) && all[i] != 0) sizes.push_back(std::abs(all[i]));
  }
  return median(sizes);
}

struct Approximation {
  Blur blur;
  double error;
  double common;  ///< The draw that all values share.
  std::uint64_t seed;
};

FEWBITS_WIDE_LOOPS void approximate(const Approximation how, const double* x, const double* y,
                                    double* __restrict out, std::size_t count) {
  const Blur& blur = how.blur;
  const double common_if_negative = blur.of_result > 0 ? -how.common : how.common;
  for (std::size_t i = 0; i < count; ++i) {
    const double size = pick_if(blur.of_input > 0, blur.of_input * std::abs(x[i]), 0) +
                        blur.of_result * std::abs(y[i]) + blur.absolute;
    const double draw = pick_if(y[i] < 0, common_if_negative, how.common) +
                        draw_for(y[i], how.seed) / std::numbers::sqrt2;
    const double result = y[i] + pick_if(std::abs(y[i]) < kInfinity, how.error * size * draw, 0);
    // The usual formulas for an activation give NaN at infinity.
    out[i] = pick_if(std::abs(x[i] * blur.of_input) == kInfinity, NAN, result);
  }
}

}  // namespace

std::uint64_t Member::seed_for(const Node& node, Use use) const {
  return mixed((use == Use::result ? node.grid : node.seed) + static_cast<std::uint64_t>(use));
}

Value Member::rounded(const Value& values, Precision precision, std::uint64_t seed,
                      bool is_forced) const {
  if (precision.is_exact() || values.size() == 0) return values;
  return ShiftedRounding{precision, offset_for(index_, seed), loudness_, is_forced}(values);
}

Value Member::as_taken(const Node& node, std::size_t slot, const Value& input) const {
  const Accuracy accuracy = node.op->accuracy;
  if (accuracy == Accuracy::exact || node.compute.is_exact()) return input;
  const Precision given = node.inputs[slot]->digits;
  // All steps that take one value round it alike.
  const std::uint64_t seed = seed_for(*node.inputs[slot], Use::input);
  if (accuracy == Accuracy::opaque) {
    if (!node.inputs[slot]->is_data) return input;
    Precision precision = node.compute;
    if (precision == Precision{}) precision.man = kOpaqueDigits;
    // Whole numbers often stand for counts or lie on the edge of a domain.
    const auto keep_whole = [](const double* x, const double* y, double* out, std::size_t count) {
      for (std::size_t i = 0; i < count; ++i) out[i] = x[i] == std::floor(x[i]) ? x[i] : y[i];
    };
    return map_runs(input.shape, keep_whole, input, rounded(input, precision, seed, true));
  }
  if (accuracy == Accuracy::exponential)
    return rounded(input, node.compute, seed_for(node, Use::input) + 1, true);
  if (node.is("product") && slot < 2) {
    const Precision operand = Precision::of(node.summation->operands[slot].format());
    const bool takes_scale = scout_.is_rescaled(node) && operand.man >= Format::bf16().man() &&
                             node.compute.man <= Precision{}.man;
    return takes_scale ? rounded(input, operand, seed + 1, true) : input;
  }
  if (node.is("sub") && node.compute.man <= Precision{}.man && is_centre(node)) {
    // A kernel may multiply both terms by the next factor first, in float32.
    const bool is_top = unmoved(node.inputs[1])->op->accuracy == Accuracy::exact;
    if (is_top && !node.compute.is_narrow())
      return rounded(input, {}, seed_for(node, Use::input), true);
    if (!is_top && slot == 1)
      return rounded(given.man > node.compute.man ? rounded(input, node.compute, seed) : input, {},
                     seed + 1, true);
  }
  if (node.is("pow") && slot == 1 && !node.inputs[slot]->is_data) return input;
  return given.man > node.compute.man ? rounded(input, node.compute, seed) : input;
}

Value Member::with_sum_errors(const Work& work, Value sums) const {
  const Node& node = work.node;
  Grid<Noise> noise;
  if (const Grid<Noise>* surveyed = scout_.sum_noise(work)) {
    noise = *surveyed;
  } else if (!has_wide_sums(node) ||
             !(node.digits.is_narrow() || (work.rough && node.is("product")))) {
    // Otherwise the next rounding dwarfs these errors, or a real float32 sum has made them.
    if (work.inputs[0].size() > 0)
      noise = summation_noise(work, to_doubles(sums), std::min(scout_.effort(), Effort::quick));
  }
  if (!noise.empty()) {
    const Doubles exact = to_doubles(sums);
    const std::uint64_t seed = mixed(seed_for(node, Use::sum) + index_);
    const auto noisy = [&](std::size_t i) {
      if (!noise[i].bounded()) return double{NAN};
      const double sd =
          std::sqrt(double{noise[i].sd} * noise[i].sd + 0.25 * noise[i].slack * noise[i].slack);
      return exact[i] + loudness_ * sd * normal_draw_for(exact[i], seed);
    };
    sums = value_of(tabulate<double>(exact, noisy), work.shape);
  }
  const Cast& early = node.summation->early;
  if (work.inputs.size() < 3 || early.format().man() >= node.compute.man || early.is_meaning() ||
      node.summation->rounds_early) {
    return sums;
  }
  const auto less = [](const double* x, const double* bias, double* out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) out[i] = x[i] - bias[i];
  };
  const auto restored = [](const double* x, const double* before, const double* after, double* out,
                           std::size_t count) {
    for (std::size_t i = 0; i < count; ++i)
      out[i] = x[i] + (std::isfinite(before[i]) ? after[i] - before[i] : 0);
  };
  const Value alone = map_runs(work.shape, less, sums, work.inputs[2]);
  return map_runs(work.shape, restored, sums, alone,
                  rounded(alone, noise_of(early), seed_for(node, Use::bias)));
}

Value Member::with_approximation(const Work& work, const Value& result) const {
  const Node& node = work.node;
  const bool is_narrow = scout_.is_narrow() || node.digits.is_narrow();
  const double error = approximation_error(node, is_narrow) * loudness_;
  Blur blur = node.op->blur;
  if (node.op->accuracy == Accuracy::opaque) blur.absolute = typical_size(result) / 2;
  if (!is_narrow) blur.absolute += blur.in_float32;
  const bool is_relative = blur.of_input == 0 && blur.absolute == 0;
  if (work.inputs.empty() ||
      (is_relative && error <= kFastError * loudness_ && node.digits.is_narrow())) {
    return result;
  }
  // Part of an approximation's error is the same for all values, and part varies.
  const std::uint64_t seed = seed_for(node, Use::approximation);
  const double common = std::numbers::sqrt2 * offset_for(index_, seed);
  const std::uint64_t own_seed = mixed(seed + index_);
  const auto run = [&](const double* x, const double* y, double* out, std::size_t count) {
    approximate({blur, error, common, own_seed}, x, y, out, count);
  };
  return map_runs(work.shape, run, blur.of_input > 0 ? work.inputs[0] : result, result);
}

Value Member::with_cast(const Work& work, const Value& result) const {
  const Node& node = work.node;
  if (!node.rounds()) return result;
  const Cast& cast = *node.rounding;
  const std::uint64_t seed = seed_for(node, Use::cast);
  if (node.is_bound()) tally(work, Scout::kResult, result);
  if (cast.is_stochastic()) return drawn_cast(result, cast, mixed(seed + index_));
  if (node.is_bound()) return cast_value(result, cast);
  const Precision precision = noise_of(cast);
  const bool is_done =
      node.op->accuracy == Accuracy::exact
          ? std::ranges::all_of(node.inputs,
                                [&](const Ref& input) { return input->digits == precision; })
          : node.compute.man < precision.man;
  return finished(node, is_done ? result : rounded(result, precision, seed_for(node, Use::result)));
}

void Member::tally(const Work& work, std::size_t slot, const Value& values) const {
  const Scout::Brink* brink = loudness_ == 1 ? scout_.brink(work, slot) : nullptr;
  if (brink == nullptr) return;
  const Doubles own = to_doubles(values);
  for_each_index(own.size(), [&](std::size_t i) {
    const double distance = own[i] - brink->centre[i];
    if (std::isfinite(distance)) brink->squares[i] += distance * distance;
  });
}

Value Member::evaluate(const Work& given) {
  const Node& node = given.node;
  if (!wants(node)) return Rounder::evaluate(given);
  std::vector<Value> inputs;
  for (std::size_t slot = 0; slot < given.inputs.size(); ++slot) {
    inputs.push_back(as_taken(node, slot, given.inputs[slot]));
    tally(given, slot, inputs.back());
  }
  if (const Value* frozen = scout_.choice(given)) return *frozen;
  const auto place = [](const Value& value) { return value.data; };
  const std::optional<Value> sums = std::ranges::equal(inputs, given.inputs, {}, place, place)
                                        ? scout_.known_sums(given)
                                        : std::nullopt;
  const Work work{node, inputs, given.region, given.shape, given.rough && !sums, given.is_slice};
  Value result = sums ? *sums : node.op->evaluate(work);
  const Accuracy accuracy = node.op->accuracy;
  if (accuracy == Accuracy::exact || node.compute.is_exact()) return with_cast(work, result);

  if (accuracy == Accuracy::summed) {
    result = with_sum_errors(work, result);
  } else if (accuracy != Accuracy::rounded) {
    result = with_approximation(work, result);
  }
  Precision precision = node.compute;
  // The checkpoint's own rounding is not noise: the judge knows it.
  // A function, though, may be made of several narrow steps.
  const bool is_one_step = accuracy == Accuracy::rounded || accuracy == Accuracy::summed;
  if (node.is_last && is_one_step && precision.is_narrow() && precision.man >= scout_.output().man)
    precision = {};
  const bool is_cast_next =
      node.rounds() && !node.is_bound() && node.rounding->format().man() <= precision.man;
  if (!is_cast_next && (accuracy != Accuracy::summed || precision.is_narrow()))
    result = rounded(result, precision, seed_for(node, Use::result));
  return with_cast(work, result);
}

}  // namespace fewbits::detail::diagnosis
