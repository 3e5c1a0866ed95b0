#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {
namespace {

std::size_t gathered_axis(const Node& node) { return node.axis(node.inputs[0]->shape.size(), 0); }

bool is_index(double index, std::size_t extent) {
  const auto count = static_cast<double>(extent);
  return index >= -count && index < count && index == std::floor(index);
}

/// Negative ones count from the end. Only an edit computes one out of range, which gives the first.
std::size_t index_at(double index, std::size_t extent) {
  if (!is_index(index, extent)) return 0;
  return static_cast<std::size_t>(index < 0 ? index + static_cast<double>(extent) : index);
}

void check_indices(const Node& node) {
  const std::size_t extent = node.inputs[0]->shape[gathered_axis(node)];
  const Ref& indices = node.inputs[1];
  if (extent == 0 && indices->size() > 0)
    fail_at("inputs", "there is nothing to gather in {}", described(node.inputs[0]));
  // A node that an edit copies has its shape already, and its indices were checked.
  if (!indices->is("leaf") || !node.shape.empty()) return;
  if (const auto wrong = find_first(indices->value, [&](double x) { return !is_index(x, extent); }))
    fail_at("inputs", "{} holds {}, which is no index below {}", described(indices), wrong->value,
            extent);
}

Shape gathered_shape(const Node& node) {
  check_indices(node);
  Shape shape = node.inputs[0]->shape;
  const Shape& inserted = node.inputs[1]->shape;
  const auto at = shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(gathered_axis(node)));
  shape.insert(at, inserted.begin(), inserted.end());
  return shape;
}

Region gather_needs(const Node& node, std::size_t slot, const Region& region) {
  const std::size_t axis = gathered_axis(node);
  Region wanted = region;
  const auto first = wanted.begin() + static_cast<std::ptrdiff_t>(axis);
  const auto last = first + static_cast<std::ptrdiff_t>(node.inputs[1]->shape.size());
  if (slot == 1) return {first, last};
  wanted.insert(wanted.erase(first, last), Pick(0, node.inputs[0]->shape[axis]));
  return wanted;
}

Value gather_work(const Work& work) {
  const std::size_t axis = gathered_axis(work.node);
  const Doubles given = to_doubles(work.inputs[1]);
  Indices indices(given.size());
  for (std::size_t i = 0; i < indices.size(); ++i)
    indices[i] = index_at(given[i], work.inputs[0].shape[axis]);
  return reshaped(taken(work.inputs[0], axis, indices), work.shape);
}

Shape elements_shape(const Node& node) {
  check_indices(node);
  const std::size_t axis = gathered_axis(node);
  Shape shape = node.inputs[0]->shape;
  if (node.inputs[1]->shape.size() == shape.size()) shape[axis] = node.inputs[1]->shape[axis];
  if (shape != node.inputs[1]->shape) {
    fail_at("inputs", "{} and the indices {} differ in more than axis {}",
            described(node.inputs[0]), described(node.inputs[1]), axis);
  }
  return shape;
}

Region elements_needs(const Node& node, std::size_t slot, const Region& region) {
  Region wanted = region;
  const std::size_t axis = gathered_axis(node);
  if (slot == 0) wanted[axis] = {0, node.inputs[0]->shape[axis]};
  return wanted;
}

Value elements_work(const Work& work) {
  const std::size_t axis = gathered_axis(work.node);
  const Doubles source = to_doubles(work.inputs[0]);
  const Doubles indices = to_doubles(work.inputs[1]);
  const std::size_t extent = work.inputs[0].shape[axis];
  const std::size_t inner =
      element_count({work.shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, work.shape.end()});
  const auto element = [&](std::size_t i) {
    const std::size_t outer = i / inner / work.shape[axis];
    return source[(outer * extent + index_at(indices[i], extent)) * inner + i % inner];
  };
  return value_of(tabulate<double>(indices, element), work.shape);
}

}  // namespace

// They are ONNX's Gather and GatherElements.
Ops gather_ops() {
  return {{.name = "gather",
           .family = Family::movement,
           .least_inputs = 2,
           .attributes = {"axis"},
           .shape = gathered_shape,
           .evaluate = gather_work,
           .needs = gather_needs},
          {.name = "gather-elements",
           .family = Family::movement,
           .least_inputs = 2,
           .attributes = {"axis"},
           .shape = elements_shape,
           .evaluate = elements_work,
           .needs = elements_needs}};
}

}  // namespace fewbits::detail::diagnosis
