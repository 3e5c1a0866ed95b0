#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {
namespace {

std::size_t joined_axis(const Node& node) { return node.axis(node.inputs[0]->shape.size()); }

Shape joined_shape(const Node& node) {
  const std::size_t axis = joined_axis(node);
  Shape shape = node.inputs[0]->shape;
  std::size_t total = 0;
  for (const Ref& input : node.inputs) {
    if (input->shape.size() == shape.size()) shape[axis] = input->shape[axis];
    if (input->shape != shape) {
      fail_at("inputs", "{} and {} differ in more than axis {}", described(node.inputs[0]),
              described(input), axis);
    }
    total += shape[axis];
  }
  shape[axis] = total;
  return shape;
}

Region concat_needs(const Node& node, std::size_t slot, const Region& region) {
  const std::size_t axis = joined_axis(node);
  std::size_t begin = 0;
  for (std::size_t before = 0; before < slot; ++before) begin += node.inputs[before]->shape[axis];
  const Pick own(begin, begin + node.inputs[slot]->shape[axis]);
  Region wanted = region;
  const Pick& pick = region[axis];
  wanted[axis] = pick.part(pick.place_of(begin), pick.place_of(begin + own.size())).within(own);
  return wanted;
}

Value concat_work(const Work& work) {
  const std::size_t axis = joined_axis(work.node);
  Value whole = value_of(grid_for<double>(work.shape), work.shape);
  Region places = whole_region(work.shape);
  std::size_t begin = 0;
  for (const Value& part : work.inputs) {
    places[axis] = {begin, begin + part.shape[axis]};
    if (part.size() > 0) place(part, places, whole);
    begin += part.shape[axis];
  }
  return whole;
}

}  // namespace

Ops concat_ops() {
  return {{.name = "concat",
           .family = Family::movement,
           .most_inputs = SIZE_MAX,
           .attributes = {"axis"},
           .shape = joined_shape,
           .evaluate = concat_work,
           .needs = concat_needs}};
}

}  // namespace fewbits::detail::diagnosis
