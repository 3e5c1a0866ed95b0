#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Steps in a row that a kernel may leave out together, as it does the three of a soft cap.
constexpr std::size_t kLongestGap = 4;

bool computes(const Ref& node) { return node->op->family > Family::movement; }

std::string step_text(const Ref& node, std::size_t kept) {
  if (node->inputs.size() != 2) return std::string(node->op->name);
  const Ref& other = node->inputs[1 - kept];
  const auto constant = unmoved(other)->constant();
  const std::string what = constant ? number_text(*constant) : label(other);
  if (node->is("mul")) return "the multiplication by " + what;
  if (node->is("div") && kept == 0) return "the division by " + what;
  if (node->is("sub") && kept == 0) return "the subtraction of " + what;
  if (node->is("add")) return "the addition of " + what;
  return std::string(node->op->name);
}

/// One elementwise step, for all that follows or for one of its users.
Hypotheses propose_missing_step(const Probe& probe, const Ref& node) {
  if (node->op->family != Family::elementwise || (!node->is_data && !node->is_noisy)) return {};
  Hypotheses out;
  for (std::size_t slot = node->is("where") ? 1 : 0; slot < node->inputs.size(); ++slot) {
    const Ref& kept = node->inputs[slot];
    if (kept->shape != node->shape || unmoved(kept)->constant() ||
        (slot == 1 && kept == node->inputs[0]))
      continue;
    const std::string detail = step_text(node, slot) + " is left out";
    out.push_back({Cause::missing_step, detail, replaced(probe.graph, node, kept), 0.1});
    const Refs& users = probe.uses.of(node);
    for (std::size_t i = 0; i < users.size() && users.size() > 1 && users.size() <= 3; ++i) {
      const Ref bypassed =
          changed(users[i], [&](Node& user) { std::ranges::replace(user.inputs, node, kept); });
      out.push_back({Cause::missing_step, fmt::format("{} before {}", detail, users[i]->op->name),
                     replaced(probe.graph, users[i], bypassed), 0.2});
    }
  }
  return out;
}

/// A whole stage, such as a norm; or several steps that lead from a value to one like it.
Hypotheses propose_missing_steps(const Probe& probe, const Ref& node) {
  if (!node->is_data) return {};
  Hypotheses out;
  const auto add = [&](const Ref& end, const std::string& what) {
    out.push_back({Cause::missing_step, what + " left out", replaced(probe.graph, end, node), 0.3});
    out.back().at = end;
  };
  Refs ends;
  for (const Ref& first : probe.uses.of(node)) {
    if (first->origin == node->origin) continue;
    const Ref end = end_of_stage(probe, first);
    if (end == first || end->shape != node->shape || std::ranges::count(ends, end) > 0) continue;
    ends.push_back(end);
    add(end, end->origin->op + " is");
  }
  std::size_t steps = 0;
  std::string names;
  for (Ref end = probe.uses.funnel(node); end && steps < kLongestGap;
       end = probe.uses.funnel(end)) {
    if (!computes(end)) continue;
    names +=
        fmt::format("{}{}", steps++ > 0 ? ", " : "", end->is("product") ? "matmul" : end->op->name);
    const bool is_single = std::ranges::count(end->inputs, node) > 0;
    if (end->shape == node->shape && !is_single && std::ranges::count(ends, end) == 0)
      add(end, steps > 1 ? "the steps " + names + " are" : "the steps up to " + names + " are");
  }
  return out;
}

}  // namespace

CauseDefs missing_step_causes() {
  return {{Tier::common, propose_missing_step}, {Tier::common, propose_missing_steps}};
}

}  // namespace fewbits::detail::diagnosis
