#include "graph/builder.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

template <bool kCentres>
Ref expand_norm(Builder& build, const Node& call) {
  Ref x = call.inputs[0];
  for (const Ref& parameter : call.inputs) {
    if (broadcast_shapes(parameter->shape, x->shape) != x->shape)
      fail_at("inputs", "{} does not fit {}", described(parameter), described(x));
  }
  const double eps = call.number("eps");
  if (!(eps >= 0)) fail_at("eps", "'eps' cannot be {}", eps);
  const Indices axes = call.axes();
  if (kCentres) x = build("sub", {x, build.reduce("mean", x, axes)});
  const Ref square = build.reduce("mean", build("mul", {x, x}), axes);
  Ref y = build("mul", {x, build("rsqrt", {build("add", {square, build.number(eps, "epsilon")})})});
  if (call.inputs.size() > 1) y = build("mul", {y, call.inputs[1]});
  return call.inputs.size() > 2 ? build("add", {y, call.inputs[2]}) : y;
}

}  // namespace

// Of x, then an optional weight and bias.
Ops norm_ops() {
  OpDef rms{.name = "rms-norm",
            .most_inputs = 3,
            .attributes = {"axis", "eps"},
            .expand = expand_norm<false>,
            .sums = true,
            .works_narrow = true};
  OpDef layer = rms;
  layer.name = "layer-norm";
  layer.expand = expand_norm<true>;
  return {rms, layer};
}

}  // namespace fewbits::detail::diagnosis
