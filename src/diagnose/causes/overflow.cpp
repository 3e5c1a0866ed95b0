#include "diagnose/causes/causes.hpp"
#include "diagnose/output_steps.hpp"

namespace fewbits::detail::diagnosis {
namespace {

double largest_finite(const Floats& values) {
  float largest = 0;
  for (const float value : values.span()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

void flip_policy(Cast& cast) {
  cast.type.overflow =
      cast.type.overflow_policy() == Overflow::saturate ? Overflow::ieee : Overflow::saturate;
}

std::string flipped_text(const std::string& what, const NumberType& type) {
  const bool saturates = type.overflow_policy() == Overflow::saturate;
  return fmt::format("values of {} beyond the range of {} {}", what, type.format.to_string(),
                     !saturates ? "saturate instead of overflowing"
                                : (type.format.has_inf() ? "become Inf instead of saturating"
                                                         : "become NaN instead of saturating"));
}

void add_operand_limit(const Probe& probe, const Operands& chosen, Hypotheses& out) {
  const Node& node = probe.node();
  double top = 0;
  for (const std::size_t slot : chosen.slots) {
    const Replay& last = probe.whole().replay;
    top = std::max(top, largest_finite(probe.at_last() ? (slot == 0 ? last.a : last.b)
                                                       : node.inputs[slot].values));
  }
  const auto limited = [&](double limit) {
    return chosen.changing([limit](Cast& cast) { cast.limit = std::abs(limit); });
  };
  const auto below_top = [top](std::size_t eighths) { return top * std::exp2(-0.125 * eighths); };
  if (top == 0) return;
  const auto found = probe.search(128, [&](std::size_t n) { return limited(below_top(n)); });
  if (!found) return;
  const double fitted = std::abs(probe.fit(below_top(*found) * 0.95, 6, limited).value);
  std::vector<double> limits{below_top(*found), fitted, std::stod(fmt::format("{:.2e}", fitted))};
  if (const Cast& cast = node.operands[chosen.slots[0]]; !cast.type.chooses_scales()) {
    const auto one = tabulate<double>(1, 1, [&](std::size_t, std::size_t) { return fitted; });
    limits.insert(limits.begin(), cast_values(one, cast.with_rounding(Round::nearest_even))[0]);
  }
  for (const double limit : limits) {
    out.push_back({Cause::overflow,
                   fmt::format("the values of {} saturate at {}", chosen.name, number_text(limit)),
                   limited(limit), 1});
  }
}

}  // namespace

Hypotheses propose_overflow(const Probe& probe) {
  const Node& node = probe.node();
  Hypotheses out{{Cause::overflow, flipped_text("the result", node.output.type),
                  [](Node& changed) { flip_policy(changed.output); }}};
  for (const Operands& chosen : operand_choices(node)) {
    out.push_back({Cause::overflow, flipped_text(chosen.name, node.operands[chosen.slots[0]].type),
                   chosen.changing(flip_policy)});
    if (node.operands[chosen.slots[0]].type.format.max() > Format::fp16().max()) {
      out.push_back({Cause::overflow, fmt::format("values of {} overflow in fp16", chosen.name),
                     chosen.changing([](Cast& cast) { cast.type = Format::fp16(); }), 0.5});
    }
    add_operand_limit(probe, chosen, out);
  }
  const double limit = probe.at_last() ? largest_finite(probe.whole().segment.actual) : 0;
  if (limit > 0) {
    out.push_back({Cause::overflow, fmt::format("the result saturates at {}", number_text(limit)),
                   [limit](Node& changed) { changed.output.limit = limit; }, 1});
  }
  return out;
}

std::vector<Explanation> explain_by_saturated_sum(Probe& probe) {
  probe.aim_at(probe.whole().segment.nodes.size() - 1);
  if (probe.node().op != Op::matmul) return {};
  const Replay& replay = probe.whole().replay;
  const Floats& actual = probe.whole().segment.actual;
  const Doubles sums =
      tabulate<double>(actual.rows, actual.columns, [&](std::size_t row, std::size_t column) {
        return std::abs(actual(row, column) - replay.bias_at(row, column));
      });
  const double limit = std::ranges::max(sums.span());
  if (!std::isfinite(limit) || limit == 0) return {};
  // Any order may lose anything at the limit, so the evidence is wrong sums that end on it.
  const double step = OutputSteps(replay).step(limit);
  std::size_t pinned = 0;
  std::size_t just_below = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (probe.whole().judgement.marked[i] == 0) continue;
    const double gap = limit - sums[i];
    const bool cut = std::abs(replay.value[i]) > std::abs(actual[i]);
    pinned += static_cast<std::size_t>(gap <= step && cut);
    just_below += static_cast<std::size_t>(gap > step && gap <= 2 * step);
  }
  if (pinned < 3 + 3 * just_below) return {};
  if (!assess(probe.changed([&](Node& node) { node.sum_limit = limit; })).passed()) return {};
  return {{probe.node().name, Cause::overflow,
           fmt::format("the partial sums saturate at about {:.3g}", limit)}};
}

}  // namespace fewbits::detail::diagnosis
