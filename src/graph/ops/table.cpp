#include <map>

#include "core/text.hpp"
#include "graph/node.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {

// One row for each file of this folder: X(name) stands for its function `name_ops`.
#define FEWBITS_OP_FILES(X) \
  X(activation)             \
  X(arithmetic)             \
  X(attention)              \
  X(bitwise)                \
  X(broadcast)              \
  X(callback)               \
  X(cast)                   \
  X(clamp)                  \
  X(comparison)             \
  X(concat)                 \
  X(conv2d)                 \
  X(function)               \
  X(gather)                 \
  X(iota)                   \
  X(leaf)                   \
  X(matmul)                 \
  X(norm)                   \
  X(product)                \
  X(reduction)              \
  X(reshape)                \
  X(rope)                   \
  X(slice)                  \
  X(softmax)                \
  X(topk)                   \
  X(transpose)              \
  X(where)                  \
  X(windows)

#define FEWBITS_DECLARE_OPS(name) Ops name##_ops();
FEWBITS_OP_FILES(FEWBITS_DECLARE_OPS)

namespace {

const std::map<std::string_view, OpDef>& all_ops() {
  static const auto table = [] {
    std::map<std::string_view, OpDef> ops;
#define FEWBITS_LIST_OPS(name) name##_ops,
    for (const auto file : {FEWBITS_OP_FILES(FEWBITS_LIST_OPS)}) {
      for (const OpDef& op : file()) ops.emplace(op.name, op);
    }
    return ops;
  }();
  return table;
}

}  // namespace

const OpDef& op_named(std::string_view name) { return all_ops().at(name); }

const OpDef& find_op(std::string_view name) {
  if (const auto found = all_ops().find(name); found != all_ops().end()) {
    if (!found->second.is_internal) return found->second;
  }
  Keys known;
  for (const auto& [spelling, op] : all_ops()) {
    if (op.is_internal) continue;
    if (same_name(spelling, name)) return op;
    known.push_back(spelling);
  }
  fail_unknown("op", name, known);
}

Region needs_all(const Node& node, std::size_t slot, const Region& /*region*/) {
  return whole_region(node.inputs[slot]->shape);
}

Region needs_broadcast(const Node& node, std::size_t slot, const Region& region) {
  const Shape& shape = node.inputs[slot]->shape;
  Region wanted(region.end() - static_cast<std::ptrdiff_t>(shape.size()), region.end());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) wanted[axis] = {0, 1};
  }
  return wanted;
}

Shape broadcast_shape(const Node& node) {
  Shape shape;
  for (const Ref& input : node.inputs) shape = broadcast_shapes(shape, input->shape);
  return shape;
}

}  // namespace fewbits::detail::diagnosis
