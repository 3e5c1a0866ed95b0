#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

struct Form {
  std::string_view op;
  std::string_view text;
};

constexpr std::array<Form, 7> kForms{{{"gelu", "gelu (the erf form)"},
                                      {"gelu-tanh", "gelu-tanh"},
                                      {"gelu-quick", "gelu-quick"},
                                      {"gelu-poplar", "Poplar's half-precision GELU"},
                                      {"silu", "silu"},
                                      {"relu", "relu"},
                                      {"cast", "no activation"}}};

// In steps. GELU's with tanh has nine, or a few more with casts.
constexpr std::size_t kLongestFormula = 20;

Hypotheses propose_activation_variant(const Probe& probe, const Ref& node) {
  if (node->is("cast") || std::ranges::count(kForms, node->op->name, &Form::op) == 0) return {};
  Hypotheses out;
  for (const Form& form : kForms) {
    const bool is_near = form.op.starts_with("gelu") && node->op->name.starts_with("gelu");
    if (node->is(form.op) || (probe.whole.passed() && !is_near)) continue;
    out.push_back(
        {Cause::activation_variant,
         fmt::format("the device computes {} instead of {}", form.text, node->op->name),
         with_changed(probe.graph, {node}, [&](Node& copy) { copy.op = &op_named(form.op); })});
    out.back().has_signature = true;
  }
  return out;
}

/// Whether elementwise steps and constants alone lead from `x` to `node`. `curves` gets those steps
/// that give an activation its shape.
bool is_function_of(const Ref& x, const Ref& node, Refs& curves, std::size_t& steps_left) {
  if (node == x || unmoved(node)->constant()) return true;
  if (steps_left == 0 || (node->op->family != Family::elementwise && !node->is("cast")))
    return false;
  --steps_left;
  if (node->is("tanh") || node->is("erf") || node->is("sigmoid")) curves.push_back(node);
  return std::ranges::all_of(
      node->inputs, [&](const Ref& input) { return is_function_of(x, input, curves, steps_left); });
}

/// For a reference that spells its activation out, as x (1 + tanh(...)) / 2.
Hypotheses propose_for_formula(const Probe& probe, const Ref& x) {
  if (!x->is_data || probe.uses.of(x).size() < 2) return {};
  Hypotheses out;
  // The factor of a half may come last.
  for (Ref end = probe.uses.funnel(x); end; end = probe.uses.funnel(end)) {
    Refs curves;
    std::size_t steps_left = kLongestFormula;
    if (!is_function_of(x, end, curves, steps_left) || curves.size() != 1) break;
    if (!end->is("mul")) continue;
    for (const Form& form : kForms) {
      if (probe.whole.passed() && !form.op.starts_with("gelu")) continue;
      const Ref other = changed(end, [&](Node& copy) {
        copy.op = &op_named(form.op);
        copy.inputs = {x};
      });
      out.push_back({Cause::activation_variant,
                     fmt::format("the device computes {} instead of the formula with {}", form.text,
                                 curves[0]->op->name),
                     replaced(probe.graph, end, other)});
      out.back().has_signature = true;
      out.back().at = curves[0];
    }
  }
  return out;
}

}  // namespace

CauseDefs activation_variant_causes() {
  return {{Tier::subtle, propose_activation_variant},
          {Tier::subtle, propose_for_formula},
          {Tier::common, propose_activation_variant},
          {Tier::common, propose_for_formula}};
}

}  // namespace fewbits::detail::diagnosis
