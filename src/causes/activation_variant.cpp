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

}  // namespace

CauseDefs activation_variant_causes() {
  return {{Tier::subtle, propose_activation_variant}, {Tier::common, propose_activation_variant}};
}

}  // namespace fewbits::detail::diagnosis
