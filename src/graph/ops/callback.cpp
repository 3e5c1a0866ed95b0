#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Shape stated_shape(const Node& node) {
  const std::vector<std::int64_t> extents = node.integers("shape");
  return {extents.begin(), extents.end()};
}

Value call_back(const Work& work) {
  std::vector<Tensor> inputs;
  for (const Value& input : work.inputs) inputs.push_back(value_of(to_doubles(input), input.shape));
  const std::optional<Tensor> result = (*work.node.callback)(inputs);
  if (!result || result->shape != work.node.shape) return expanded(scalar_value(NAN), work.shape);
  return selected(*result, work.region);
}

}  // namespace

// An op that the caller computes, whole.
Ops callback_ops() {
  return {{.name = "callback",
           .family = Family::composite,
           .least_inputs = 0,
           .most_inputs = SIZE_MAX,
           .attributes = {"shape"},
           .shape = stated_shape,
           .evaluate = call_back,
           .needs = needs_all,
           .accuracy = Accuracy::opaque,
           .sums = true,
           .is_internal = true}};
}

}  // namespace fewbits::detail::diagnosis
