#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

Ops leaf_ops() {
  const auto shape = [](const Node& node) { return node.value.shape; };
  // A leaf is the user's, and a table is ours: causes leave tables alone.
  return {{.name = "leaf", .family = Family::leaf, .shape = shape, .is_internal = true},
          {.name = "table", .family = Family::leaf, .shape = shape, .is_internal = true}};
}

}  // namespace fewbits::detail::diagnosis
