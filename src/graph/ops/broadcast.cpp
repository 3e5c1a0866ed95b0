#include "graph/node.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Shape broadcast_target(const Node& node) {
  Shape shape;
  for (const std::int64_t extent : node.integers("shape")) {
    if (extent < 0) fail_at("shape", "'shape' cannot hold {}", extent);
    shape.push_back(static_cast<std::size_t>(extent));
  }
  if (broadcast_shapes(node.inputs[0]->shape, shape) != shape)
    fail_at("shape", "{} does not broadcast to {}", described(node.inputs[0]), shape_text(shape));
  return shape;
}

}  // namespace

Ops broadcast_ops() {
  return {{.name = "broadcast",
           .family = Family::movement,
           .attributes = {"shape"},
           .shape = broadcast_target,
           .evaluate = [](const Work& work) { return expanded(work.inputs[0], work.shape); },
           .needs = needs_broadcast}};
}

}  // namespace fewbits::detail::diagnosis
