#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// A softmax or a norm that runs along another axis, in all of its reductions.
Hypotheses propose_wrong_axis(const Probe& probe, const Ref& node) {
  const auto keeps_one_axis = [](const Ref& each) {
    return each->op->family == Family::reduction && each->flag("keepdims") &&
           each->axes().size() == 1;
  };
  if (!node->is("sum") || !keeps_one_axis(node)) return {};
  const Shape& shape = node->inputs[0]->shape;
  // Only a stage that gives its input's shape back keeps its shape under this edit.
  const Ref end = end_of_stage(probe, node);
  if (end->shape != shape || end->origin != node->origin) return {};
  Refs alike;
  std::ranges::copy_if(probe.nodes, std::back_inserter(alike), [&](const Ref& other) {
    return other->origin == node->origin && keeps_one_axis(other) &&
           other->inputs[0]->shape == shape;
  });
  Hypotheses out;
  for (std::size_t axis = 0; axis < shape.size() && node == alike.back(); ++axis) {
    if (axis == node->axes()[0] || shape[axis] < 2) continue;
    const auto turn = [&](Node& copy) {
      copy.attributes["axis"] = static_cast<std::int64_t>(axis);
    };
    const Ref turned = with_changed({end}, alike, turn).root;
    out.push_back(
        {Cause::layout,
         fmt::format("{} runs along axis {}, not {}", node->origin->op, axis, node->axes()[0]),
         replaced(probe.graph, end, turned), 0.5});
  }
  return out;
}

}  // namespace

CauseDefs wrong_axis_causes() { return {{Tier::fine, propose_wrong_axis}}; }

}  // namespace fewbits::detail::diagnosis
