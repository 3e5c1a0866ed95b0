#include "graph/builder.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Ref expand_clamp(Builder& build, const Node& call) {
  if (!call.has("min") && !call.has("max")) fail_at("op", "clamp needs 'min', 'max' or both");
  if (call.number("min", -kInfinity) > call.number("max", kInfinity))
    fail_at("max", "'max' is below 'min'");
  Ref x = call.inputs[0];
  if (call.has("min"))
    x = build("maximum", {x, build.number(call.number("min"), "the lower limit")});
  if (call.has("max"))
    x = build("minimum", {x, build.number(call.number("max"), "the upper limit")});
  return x;
}

}  // namespace

Ops clamp_ops() {
  return {{.name = "clamp", .attributes = {"min", "max"}, .expand = expand_clamp}};
}

}  // namespace fewbits::detail::diagnosis
