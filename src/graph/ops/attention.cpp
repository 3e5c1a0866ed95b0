#include <utility>

#include "graph/builder.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// Keys or values, with each head repeated for the neighbouring query heads that share it.
Ref for_each_query_head(Builder& build, const Ref& q, const Ref& shared) {
  const std::size_t rank = shared->shape.size();
  if (rank < 3 || shared->shape[rank - 3] == q->shape[rank - 3]) return shared;
  const std::size_t heads = q->shape[rank - 3];
  const std::size_t own = shared->shape[rank - 3];
  if (own == 0 || heads % own != 0) {
    fail_at("inputs",
            "the {} heads of {} cannot be shared among the {} of {}; the axes are [..., heads, "
            "tokens, depth]",
            own, described(shared), heads, described(q));
  }
  Shape shape = shared->shape;
  const auto copies = shape.insert(shape.end() - 2, 1);
  const Ref single = build.reshape(shared, shape);
  *copies = heads / own;
  const Ref repeated = build.broadcast(single, shape);
  shape.erase(copies);
  shape[rank - 3] = heads;
  return build.reshape(repeated, shape);
}

/// Which keys each query sees, or null if it sees all.
Ref visible_keys(Builder& build, const Node& call, std::size_t queries, std::size_t keys) {
  Ref visible = call.named("mask");
  const bool causal = call.flag("causal");
  if (!causal && !call.has("window")) {
    if (call.has("align")) fail_at("align", "'align' needs 'causal' or 'window'");
    return visible;
  }
  if (queries != keys && !call.has("align")) {
    fail_at(
        causal ? "causal" : "window",
        "with {} queries and {} keys the mask is ambiguous; set align = \"bottom-right\" if the "
        "last query sees the last key, or \"top-left\" if the first sees only the first",
        queries, keys);
  }
  const bool from_end = call.choice("align", {"top-left", "bottom-right"}) == 1;
  const Precision working = std::exchange(build.compute, Precision::exact());
  const auto constant = [&](double value) { return build.tensor(scalar_value(value)); };
  const auto require = [&](const Ref& condition) {
    visible = visible ? build("where", {visible, condition, constant(0)}) : condition;
  };
  const double shift = from_end ? static_cast<double>(keys) - static_cast<double>(queries) : 0;
  const Ref own = build("add", {build.iota(queries, 1), constant(shift)});
  if (causal) require(build("le", {build.iota(keys), own}));
  if (call.has("window")) {
    const Ref window = constant(static_cast<double>(call.integer("window", {}, 1)));
    require(build("gt", {build.iota(keys), build("sub", {own, window})}));
    if (!causal) require(build("lt", {build.iota(keys), build("add", {own, window})}));
  }
  build.compute = working;
  return visible;
}

void check_attention(const Ref& q, const Ref& k, const Ref& v) {
  const std::size_t rank = q->shape.size();
  if (rank < 2 || k->shape.size() != rank || v->shape.size() != rank) {
    fail_at("inputs", "{}, {} and {} must each be [..., heads, tokens, depth]", described(q),
            described(k), described(v));
  }
  if (q->shape.back() != k->shape.back())
    fail_at("inputs", "{} and {} differ in their depth", described(q), described(k));
  if (k->shape[rank - 2] != v->shape[rank - 2])
    fail_at("inputs", "{} and {} differ in their tokens", described(k), described(v));
}

Ref expand_attention(Builder& build, const Node& call) {
  const Ref& q = call.inputs[0];
  check_attention(q, call.inputs[1], call.inputs[2]);
  const Ref k = for_each_query_head(build, q, build.operand(call.inputs[1], 1, -1));
  const Ref v = for_each_query_head(build, q, build.operand(call.inputs[2], 1, -2));
  Ref scores = build.product(build.operand(q, 0, -1), build("transpose", {k}));
  const Shape shape = scores->shape;
  for (const char* key : {"mask", "bias"}) {
    const Ref given = call.named(key);
    if (given && !broadcasts_to(given->shape, shape)) {
      fail_at(key, "{} does not fit scores of shape {}", described(given), shape_text(shape));
    }
  }
  const double scale = call.number("scale", 1 / std::sqrt(static_cast<double>(q->shape.back())));
  scores = build("mul", {scores, build.number(scale, "the scale of the scores")});
  if (call.has("soft_cap")) {
    if (!(call.number("soft_cap") > 0)) fail_at("soft_cap", "'soft_cap' must be positive");
    const Ref cap = build.number(call.number("soft_cap"), "the soft cap");
    scores = build("mul", {build("tanh", {build("div", {scores, cap})}), cap});
  }
  if (const Ref bias = call.named("bias")) scores = build("add", {scores, bias});
  if (const Ref visible = visible_keys(build, call, shape[shape.size() - 2], shape.back()))
    scores = build("where", {visible, scores, build.tensor(scalar_value(-kInfinity))});
  const Ref weights = build("softmax", {scores}, {{"empty_rows", "zero"}});
  return build.product(build.operand(weights, 0, -1), v);
}

}  // namespace

// Of q, k and v.
Ops attention_ops() {
  return {{.name = "attention",
           .least_inputs = 3,
           .attributes = {"scale", "causal", "align", "window", "soft_cap"},
           .named_inputs = {"mask", "bias"},
           .expand = expand_attention,
           .multiplies = true,
           .works_narrow = true}};
}

}  // namespace fewbits::detail::diagnosis
