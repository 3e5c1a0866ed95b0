#include <cfloat>

#include "graph/builder.hpp"

namespace fewbits::detail::diagnosis {
namespace {

struct Exponentials {
  Ref top;
  Ref shifted;
  Ref powers;
  Ref total;
};

Exponentials exponentials_of(Builder& build, const Node& call) {
  const Ref& x = call.inputs[0];
  const Indices axes = call.axes();
  const bool zero_if_empty = call.choice("empty_rows", {"nan", "zero"}) == 1;
  Ref top = build.reduce("max", x, axes);
  if (zero_if_empty) top = build("maximum", {top, build.tensor(scalar_value(-FLT_MAX))});
  const Ref shifted = build("sub", {x, top});
  const Ref powers = build("exp", {shifted});
  Ref total = build.reduce("sum", powers, axes);
  // The largest term is 1, so this changes only a row without any.
  if (zero_if_empty) total = build("maximum", {total, build.tensor(scalar_value(0x1p-14))});
  return {top, shifted, powers, total};
}

Ref expand_softmax(Builder& build, const Node& call) {
  const Exponentials parts = exponentials_of(build, call);
  if (build.compute != Precision{}) return build("div", {parts.powers, parts.total});
  // A kernel may keep the sum as a logarithm with the largest score in it, which costs digits that
  // only float32 shows. A mask's filler is no such score.
  const Ref top = build("minimum", {build("abs", {parts.top}), build.tensor(scalar_value(1024))});
  const Ref kept = build("add", {top, build("log", {parts.total})});
  return build("div", {parts.powers, build("exp", {build("sub", {kept, top})})});
}

Ref expand_log_softmax(Builder& build, const Node& call) {
  const Exponentials parts = exponentials_of(build, call);
  return build("sub", {parts.shifted, build("log", {parts.total})});
}

}  // namespace

Ops softmax_ops() {
  OpDef softmax{.name = "softmax",
                .attributes = {"axis", "empty_rows"},
                .expand = expand_softmax,
                .sums = true,
                .works_narrow = true};
  OpDef logarithm = softmax;
  logarithm.name = "log-softmax";
  logarithm.attributes = {"axis"};
  logarithm.expand = expand_log_softmax;
  return {softmax, logarithm};
}

}  // namespace fewbits::detail::diagnosis
