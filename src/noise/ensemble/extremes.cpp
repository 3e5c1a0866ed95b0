#include "noise/ensemble/extremes.hpp"

#include "noise/ensemble/draws.hpp"
#include "noise/ties.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool is_directed(const Cast& cast) {
  return cast.rounds(Round::toward_zero) || cast.rounds(Round::up) || cast.rounds(Round::down);
}

double reach_at(const Scout::Brink& brink, std::size_t index, std::size_t members) {
  return kReach * std::sqrt(brink.squares[index] / static_cast<double>(members));
}

}  // namespace

bool WildRun::goes_up(const Node& node, double value) const {
  return (draw_for(value, mixed(node.seed + index_ / 2)) > 0) == (index_ % 2 == 0);
}

Value WildRun::pushed(const Work& work, std::size_t slot, const Value& values) const {
  const Scout::Brink* brink = scout_.brink(work, slot);
  if (brink == nullptr) return values;
  const Doubles own = to_doubles(values);
  const auto push = [&](std::size_t i) {
    const double reach = reach_at(*brink, i, members_);
    return own[i] + (goes_up(work.node, brink->centre[i]) ? reach : -reach);
  };
  return value_of(tabulate<double>(own, push), values.shape);
}

Value WildRun::evaluate(const Work& work) {
  const Node& node = work.node;
  if (!wants(node)) return Rounder::evaluate(work);
  if (const Value* frozen = scout_.choice(work)) return *frozen;
  std::vector<Value> inputs;
  inputs.reserve(work.inputs.size());
  for (std::size_t slot = 0; slot < work.inputs.size(); ++slot)
    inputs.push_back(pushed(work, slot, work.inputs[slot]));
  const std::optional<Value> sums = scout_.known_sums(work);
  const Value result =
      sums ? *sums : node.op->evaluate({node, inputs, work.region, work.shape, work.rough});
  if (!node.is_bound()) return finished(node, result);

  const Cast& cast = *node.rounding;
  const Value moved = pushed(work, Scout::kResult, result);
  std::pair<Value, Value> sides;
  if (cast.is_stochastic()) {
    sides = {cast_value(moved, cast.with_rounding(Round::down)),
             cast_value(moved, cast.with_rounding(Round::up))};
  } else if (scout_.effort() >= Effort::careful && has_doubtful_ties(node)) {
    sides = tie_sides(moved, cast);
  } else {
    return cast_value(moved, cast);
  }
  const auto choose = [&](const double* x, const double* low, const double* high, double* out,
                          std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) out[i] = goes_up(node, x[i]) ? high[i] : low[i];
  };
  return map_runs(work.shape, choose, result, sides.first, sides.second);
}

Value LeaningRun::evaluate(const Work& work) {
  const Node& node = work.node;
  if (const Value* frozen = scout_.choice(work)) return *frozen;
  const bool leans_early = node.is("product") && is_directed(node.summation->early);
  const Ref early = leans_early ? with_summation(std::make_shared<const Node>(node),
                                                 [](SumRules& each) { each.rounds_early = true; })
                                : nullptr;
  const std::optional<Value> known = early ? std::nullopt : scout_.known_sums(work);
  Value result =
      known ? *known
            : node.op->evaluate({early ? *early : node, work.inputs, work.region, work.shape});
  if (const Grid<Noise>* noise = scout_.sum_noise(work)) {
    const Doubles sums = to_doubles(result);
    const auto shrunk = [&](std::size_t i) {
      return sums[i] - ((*noise)[i].bounded() ? std::copysign((*noise)[i].slack, sums[i]) : 0);
    };
    result = value_of(tabulate<double>(sums, shrunk), work.shape);
  }
  if (!node.rounds() || node.is_bound()) return finished(node, result);
  // Tensor cores cut their operands to tf32.
  const Cast cast = node.rounding->format() == Format::tf32()
                        ? node.rounding->with_rounding(Round::toward_zero)
                        : *node.rounding;
  return is_directed(cast) ? cast_value(result, cast) : finished(node, result);
}

Value OtherChoices::evaluate(const Work& work) {
  const Scout::Brink* brink =
      work.node.op->other_choice != nullptr ? scout_.brink(work, 0) : nullptr;
  if (brink == nullptr) return Rounder::evaluate(work);
  return work.node.op->other_choice(work, tabulate<double>(brink->centre, [&](std::size_t i) {
                                      return reach_at(*brink, i, members_);
                                    }));
}

}  // namespace fewbits::detail::diagnosis
