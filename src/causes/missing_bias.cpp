#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Hypotheses propose_missing_bias(const Probe& probe, const Ref& node) {
  const auto text = [](const Ref& addend, bool is_bias) {
    return fmt::format("{}{} is not added", is_bias ? "the bias " : "", label(addend));
  };
  if (node->is("product") && node->inputs.size() > 2)
    return {{Cause::missing_bias, text(node->inputs[2], true),
             replaced(probe.graph, node, without_bias(node))}};
  // A bias or a residual as a step of its own.
  Hypotheses out;
  for (std::size_t slot = 0; slot < 2 && node->is("add"); ++slot) {
    const Ref& addend = node->inputs[slot];
    if (!addend->is_data || node->inputs[1 - slot]->size() < node->size()) continue;
    const bool is_given = unmoved(addend)->is_leaf();
    if (!is_given && probe.whole.passed()) continue;
    Builder build(node);
    out.push_back(
        {is_given || node->origin->source.empty() ? Cause::missing_bias : Cause::missing_step,
         text(addend, false),
         with_input(probe, node, slot,
                    build.broadcast(build.tensor(scalar_value(0)), addend->shape))});
  }
  return out;
}

/// A tiled kernel that adds the bias inside its loop along k.
Hypotheses propose_repeated_bias(const Probe& probe, const Ref& node) {
  if (!node->is("product") || node->inputs.size() < 3) return {};
  const auto repeated = [&](double times) {
    return with_input(probe, node, 2, combined("mul", node->inputs[2], times));
  };
  const double times = std::round(probe.fit(1, 4, repeated).value);
  const auto depth = static_cast<double>(node->inputs[0]->shape.back());
  if (!(times >= 2 && times <= depth)) return {};
  std::string detail = fmt::format("the bias {} is added {} times", label(node->inputs[2]), times);
  const double tile = std::exp2(std::ceil(std::log2(depth / times)));
  if (std::ceil(depth / tile) == times)
    detail += fmt::format(", once for each tile of {} along k", tile);
  return {{Cause::offset, detail, repeated(times), 0.5}};
}

}  // namespace

CauseDefs missing_bias_causes() {
  return {{Tier::subtle, propose_missing_bias},
          {Tier::common, propose_missing_bias},
          {Tier::fine, propose_repeated_bias}};
}

}  // namespace fewbits::detail::diagnosis
