#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

// Any node may round its result. This one does nothing else.
Ops cast_ops() {
  return {{.name = "cast",
           .family = Family::movement,
           .shape = broadcast_shape,
           .evaluate = [](const Work& work) { return work.inputs[0]; },
           .needs = needs_broadcast}};
}

}  // namespace fewbits::detail::diagnosis
