#include <numeric>

#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// For each axis of the result, the input's. By default the last two change places.
Indices order_of(const Node& node) {
  const std::size_t rank = node.inputs[0]->shape.size();
  Indices all(rank);
  std::iota(all.begin(), all.end(), 0);
  if (!node.has("axes")) {
    if (rank >= 2) std::swap(all[rank - 2], all[rank - 1]);
    return all;
  }
  Indices order;
  for (const std::int64_t axis : node.integers("axes"))
    order.push_back(static_cast<std::size_t>(axis) + (axis < 0 ? rank : 0));
  if (!std::ranges::is_permutation(order, all))
    fail_at("axes", "'axes' must list each axis of {} once", described(node.inputs[0]));
  return order;
}

Shape transposed_shape(const Node& node) {
  Shape shape;
  for (const std::size_t axis : order_of(node)) shape.push_back(node.inputs[0]->shape[axis]);
  return shape;
}

Region transpose_needs(const Node& node, std::size_t /*slot*/, const Region& region) {
  const Indices order = order_of(node);
  Region wanted(order.size());
  for (std::size_t axis = 0; axis < order.size(); ++axis) wanted[order[axis]] = region[axis];
  return wanted;
}

}  // namespace

Ops transpose_ops() {
  return {
      {.name = "transpose",
       .family = Family::movement,
       .attributes = {"axes"},
       .shape = transposed_shape,
       .evaluate = [](const Work& work) { return permuted(work.inputs[0], order_of(work.node)); },
       .needs = transpose_needs}};
}

}  // namespace fewbits::detail::diagnosis
