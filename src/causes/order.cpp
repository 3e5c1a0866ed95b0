#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Steps in a row that move together, as the three of a soft cap do.
constexpr std::size_t kLongestRun = 3;

/// The next steps through which all of a node's values pass, while they keep its shape.
Refs steps_after(const Probe& probe, const Ref& node, std::size_t most) {
  Refs steps;
  for (Ref next = probe.uses.funnel(node); next && steps.size() < most;
       next = probe.uses.funnel(next)) {
    if (next->size() != node->size() && next->op->family > Family::movement) break;
    if (next->shape == node->shape && (next->op->family > Family::movement || next->is("concat")))
      steps.push_back(next);
  }
  return steps;
}

std::string name_of_step(const Ref& step) {
  if (step->is("where")) return "the mask";
  const Origin& origin = *step->origin;
  return !step->name.empty() && origin.source.empty()
             ? origin.stage
             : (step->name.empty() ? std::string(step->op->name) : origin.op);
}

/// g(f(x)) becomes f(g(x)), where `middle` is f(x) and `end` is g(f(x)).
Ref exchanged(const Ref& x, const Ref& middle, const Ref& end) {
  return replaced({middle}, x, replaced({end}, middle, x).root).root;
}

void add_exchanges(const Probe& probe, const Ref& node, const Refs& steps, Hypotheses& out) {
  for (std::size_t middle = 0; middle < std::min(steps.size(), kLongestRun); ++middle) {
    for (std::size_t end = middle + 1; end < std::min(steps.size(), middle + 1 + kLongestRun);
         ++end) {
      // Two long runs that change places are two stages, or nothing that anyone writes.
      const bool are_stages = !steps[middle]->name.empty() && !steps[end]->name.empty() &&
                              steps[end]->origin->source.empty();
      if (middle > 0 && end > middle + 1 && !are_stages) continue;
      out.push_back({Cause::order,
                     fmt::format("{} comes before {}, not after it", name_of_step(steps[end]),
                                 name_of_step(steps[middle])),
                     replaced(probe.graph, steps[end], exchanged(node, steps[middle], steps[end])),
                     0.7 + 0.02 * static_cast<double>(end), false, false, steps[end]});
    }
  }
}

Hypotheses propose_exchanged_steps(const Probe& probe, const Ref& node) {
  if (!node->is_data) return {};
  Hypotheses out;
  add_exchanges(probe, node, steps_after(probe, node, 2 * kLongestRun), out);
  // A value with several uses starts a run of steps in each.
  const Refs& users = probe.uses.of(node);
  for (const Ref& user : users.size() > 1 ? users : Refs{}) {
    if (user->op->family != Family::elementwise || user->shape != node->shape) continue;
    Refs steps = steps_after(probe, user, kLongestRun);
    steps.insert(steps.begin(), user);
    add_exchanges(probe, node, steps, out);
  }
  return out;
}

Hypotheses propose_late_bias(const Probe& probe, const Ref& node) {
  if (!node->is("product") || node->inputs.size() < 3) return {};
  Hypotheses out;
  Builder build(node);
  std::size_t steps = 0;
  for (Ref end = probe.uses.funnel(node); end && end->size() == node->size() && steps < kLongestRun;
       end = probe.uses.funnel(end)) {
    if (end->op->family != Family::elementwise) continue;
    ++steps;
    const Ref bias = build.reshape(build.broadcast(node->inputs[2], node->shape), end->shape);
    const Ref late = build("add", {replaced({end}, node, without_bias(node)).root, bias});
    out.push_back({Cause::order,
                   fmt::format("the bias {} is added after {}, not before it",
                               label(node->inputs[2]), end->op->name),
                   replaced(probe.graph, end, late), 0.3});
  }
  return out;
}

}  // namespace

CauseDefs order_causes() {
  return {{Tier::fine, propose_late_bias}, {Tier::fine, propose_exchanged_steps}};
}

}  // namespace fewbits::detail::diagnosis
