#include "graph/node.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

struct Stretch {
  std::size_t axis;
  std::size_t start;
  std::size_t step;
  std::size_t count;
};

/// Negative bounds count from the end, as in Python.
Stretch stretch_of(const Node& node) {
  const Shape& shape = node.inputs[0]->shape;
  const std::size_t axis = node.axis(shape.size());
  const auto extent = static_cast<std::int64_t>(shape[axis]);
  const auto bound = [&](const char* key, std::int64_t otherwise) {
    const std::int64_t given = node.integer(key, otherwise);
    if (std::abs(given) > extent)
      fail_at(key, "{} = {} lies outside {}", key, given, described(node.inputs[0]));
    return static_cast<std::size_t>(given < 0 ? given + extent : given);
  };
  const std::size_t start = bound("start", 0);
  const std::size_t stop = bound("stop", extent);
  if (stop < start) fail_at("stop", "the slice stops at {}, before its start at {}", stop, start);
  const auto step = static_cast<std::size_t>(node.integer("step", 1, 1));
  return {axis, start, step, ceil_div(stop - start, step)};
}

Shape sliced_shape(const Node& node) {
  const Stretch stretch = stretch_of(node);
  Shape shape = node.inputs[0]->shape;
  shape[stretch.axis] = stretch.count;
  return shape;
}

Region slice_needs(const Node& node, std::size_t /*slot*/, const Region& region) {
  const Stretch stretch = stretch_of(node);
  Region wanted = region;
  Pick& pick = wanted[stretch.axis];
  if (pick.is_range() && stretch.step == 1) {
    pick = {stretch.start + pick[0], stretch.start + pick[0] + pick.size()};
    return wanted;
  }
  Indices indices = pick.indices();
  for (std::size_t& index : indices) index = stretch.start + index * stretch.step;
  pick = Pick(std::move(indices));
  return wanted;
}

}  // namespace

Ops slice_ops() {
  return {{.name = "slice",
           .family = Family::movement,
           .attributes = {"axis", "start", "stop", "step"},
           .shape = sliced_shape,
           .evaluate = [](const Work& work) { return work.inputs[0]; },
           .needs = slice_needs}};
}

}  // namespace fewbits::detail::diagnosis
