#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {
namespace {

struct Window {
  std::size_t axis;
  std::int64_t size;
  std::int64_t step;
  std::int64_t dilation;
};

Window window_of(const Node& node) {
  return {node.axis(node.inputs[0]->shape.size()), node.integer("size", {}, 1),
          node.integer("step", 1, 1), node.integer("dilation", 1, 1)};
}

Shape windows_shape(const Node& node) {
  const Window window = window_of(node);
  Shape shape = node.inputs[0]->shape;
  const std::int64_t span = (window.size - 1) * window.dilation + 1;
  const std::int64_t room = static_cast<std::int64_t>(shape[window.axis]) - span;
  if (room < 0) {
    fail_at("inputs", "a window of {} does not fit axis {} of {}", span, window.axis,
            described(node.inputs[0]));
  }
  shape[window.axis] = static_cast<std::size_t>(room / window.step + 1);
  shape.push_back(static_cast<std::size_t>(window.size));
  return shape;
}

Region windows_needs(const Node& node, std::size_t /*slot*/, const Region& region) {
  const std::size_t axis = window_of(node).axis;
  Region wanted(region.begin(), region.end() - 1);
  wanted[axis] = {0, node.inputs[0]->shape[axis]};
  return wanted;
}

Value windows_work(const Work& work) {
  const Window window = window_of(work.node);
  Value view = strided(work.inputs[0]);
  view.strides.push_back(view.strides[window.axis] * window.dilation);
  view.strides[window.axis] *= window.step;
  view.shape[window.axis] = work.node.shape[window.axis];
  view.shape.push_back(work.node.shape.back());
  Region places = whole_region(view.shape);
  places[window.axis] = work.region[window.axis];
  places.back() = work.region.back();
  return selected(view, places);
}

}  // namespace

// Sliding windows along an axis. A new last axis runs over each window's elements.
Ops windows_ops() {
  return {{.name = "windows",
           .family = Family::movement,
           .attributes = {"axis", "size", "step", "dilation"},
           .shape = windows_shape,
           .evaluate = windows_work,
           .needs = windows_needs}};
}

}  // namespace fewbits::detail::diagnosis
