#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

Ops iota_ops() {
  const auto shape = [](const Node& node) {
    return Shape{static_cast<std::size_t>(node.integer("count", {}, 0))};
  };
  const auto evaluate = [](const Work& work) -> Value {
    Value out(ElementType::of<std::int64_t>(), work.shape);
    std::ranges::copy(work.region[0].indices(), out.values<std::int64_t>().begin());
    return out;
  };
  return {{.name = "iota",
           .family = Family::movement,
           .least_inputs = 0,
           .attributes = {"count"},
           .shape = shape,
           .evaluate = evaluate}};
}

}  // namespace fewbits::detail::diagnosis
