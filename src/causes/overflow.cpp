#include "causes/edits.hpp"
#include "causes/explainers.hpp"
#include "judge/output_steps.hpp"

namespace fewbits::detail::diagnosis {
namespace {

template <class T>
double largest_finite(const Grid<T>& values) {
  double largest = 0;
  for (const double value : values.span()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

void flip_policy(Cast& cast) {
  cast.type.overflow =
      cast.type.overflow_policy() == Overflow::ieee ? Overflow::saturate : Overflow::ieee;
}

std::string flipped_text(const std::string& what, const Cast& cast) {
  const bool saturates = cast.type.overflow_policy() != Overflow::ieee;
  return fmt::format("values of {} beyond the range of {} {}", what, cast.name(),
                     !saturates ? "saturate instead of overflowing"
                                : (cast.format().has_inf() ? "become Inf instead of saturating"
                                                           : "become NaN instead of saturating"));
}

void add_operand_limit(const Probe& probe, const Operands& chosen, Hypotheses& out) {
  double top = 0;
  for (const Ref& cast : chosen.casts)
    top = std::max(top, largest_finite(to_floats(probe.values_of(cast))));
  const auto limited = [&](double limit) {
    return chosen.changing(probe.graph, [limit](Cast& cast) { cast.limit = std::abs(limit); });
  };
  const auto below_top = [top](std::size_t eighths) { return top * std::exp2(-0.125 * eighths); };
  if (top == 0) return;
  const auto found = probe.search(128, [&](std::size_t n) { return limited(below_top(n)); });
  if (!found) return;
  const double fitted = std::abs(probe.fit(below_top(*found) * 0.95, 6, limited).value);
  if (!(fitted > 1e-38 && fitted < 1e38)) return;
  std::vector<double> limits{below_top(*found), fitted, std::stod(fmt::format("{:.2e}", fitted))};
  if (const Cast& cast = chosen.first(); !cast.chooses_scales()) {
    limits.insert(
        limits.begin(),
        to_doubles(cast_value(scalar_value(fitted), cast.with_rounding(Round::nearest_even)))[0]);
  }
  for (const double limit : limits) {
    out.push_back({Cause::overflow,
                   fmt::format("the values of {} saturate at {}", chosen.name, number_text(limit)),
                   limited(limit), 1});
  }
}

Hypotheses propose_overflow(const Probe& probe, const Ref& node) {
  Hypotheses out;
  const Cast* result = result_cast(probe, node);
  if (result != nullptr && (node == probe.last || result->is_meaning()) &&
      has_variant(*result, &flip_policy))
    out.push_back({Cause::overflow, flipped_text("the result", *result),
                   changing_result(probe, probe.graph, node, &flip_policy)});
  for (const Operands& chosen : operand_choices(*node)) {
    if (chosen.first().format().exp() < Format::fp32().exp()) {
      if (has_variant(chosen.first(), &flip_policy) &&
          has_variant(*chosen.casts.back()->rounding, &flip_policy))
        out.push_back({Cause::overflow, flipped_text(chosen.name, chosen.first()),
                       chosen.changing(probe.graph, &flip_policy)});
    } else {
      out.push_back({Cause::overflow, fmt::format("values of {} overflow in fp16", chosen.name),
                     chosen.changing(probe.graph, [](Cast& cast) { cast.type = Format::fp16(); }),
                     0.5});
    }
    const auto is_given = [](const Ref& cast) { return !cast->inputs[0]->is_noisy; };
    if (std::ranges::all_of(chosen.casts, is_given) &&
        (node == probe.last || chosen.first().is_meaning()))
      add_operand_limit(probe, chosen, out);
  }
  const double limit =
      node == probe.last && result != nullptr ? largest_finite(probe.whole.actual) : 0;
  if (limit > 0) {
    out.push_back(
        {Cause::overflow, fmt::format("the result saturates at {}", number_text(limit)),
         changing_result(probe, probe.graph, node, [limit](Cast& cast) { cast.limit = limit; }),
         1});
  }
  return out;
}

/// A step that a kernel takes in fp16, although its values do not fit.
Hypotheses propose_inner_overflow(const Probe& probe, const Ref& node) {
  if (!node->is_data || node->op->accuracy == Accuracy::exact || node == probe.last) return {};
  const auto known = probe.sample().memo().values.find(node.get());
  if (known == probe.sample().memo().values.end() ||
      largest_finite(to_doubles(known->second.value)) <= Format::fp16().max())
    return {};
  return {{Cause::overflow, fmt::format("{} overflows in fp16", label(node)),
           replaced(probe.graph, node, Builder(node).cast(node, {Format::fp16()}, Duty::in_range)),
           0.3}};
}

}  // namespace

CauseDefs overflow_causes() {
  return {{Tier::fine, propose_inner_overflow}, {Tier::fine, propose_overflow}};
}

Explanations explain_by_saturated_sum(const Probe& probe) {
  const Assessment& whole = probe.whole;
  const std::optional<Terms> terms = probe.last_terms(whole.region);
  if (!terms) return {};
  const Doubles& actual = whole.actual;
  const Doubles sums =
      tabulate<double>(actual.rows, actual.columns, [&](std::size_t row, std::size_t column) {
        return std::abs(actual(row, column) - terms->bias_at(row, column));
      });
  const double limit = std::ranges::max(sums.span());
  if (!std::isfinite(limit) || limit == 0) return {};
  // Any order may lose anything at the limit, so the evidence is wrong sums that end on it.
  const double step = OutputSteps(whole.expected).step(limit);
  std::size_t pinned = 0;
  std::size_t just_below = 0;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (whole.judgement.marked[i] == 0) continue;
    const double gap = limit - sums[i];
    const bool cut = std::abs(whole.expected.value[i]) > std::abs(actual[i]);
    pinned += static_cast<std::size_t>(gap <= step && cut);
    just_below += static_cast<std::size_t>(gap > step && gap <= 2 * step);
  }
  if (pinned < 3 + 3 * just_below) return {};
  const Ref limited =
      with_summation(probe.last, [&](SumRules& summation) { summation.limit = limit; });
  if (!assess(replaced(probe.graph, probe.last, limited), whole.checkpoint, whole.memo).passed())
    return {};
  return {explanation_at(probe, probe.last, Cause::overflow,
                         fmt::format("the partial sums saturate at about {:.3g}", limit))};
}

}  // namespace fewbits::detail::diagnosis
