#include <numeric>

#include "graph/builder.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Shape ranked_shape(const Node& node) {
  Shape shape = node.inputs[0]->shape;
  shape.back() = static_cast<std::size_t>(node.integer("k"));
  return shape;
}

Region rank_needs(const Node& node, std::size_t /*slot*/, const Region& region) {
  Region wanted = region;
  wanted.back() = {0, node.inputs[0]->shape.back()};
  return wanted;
}

/// Lets the near ties of a sorted row each move one place, so that every one of them changes.
void rotate_near_ties(Indices& order, const double* values, const double* doubt) {
  for (auto first = order.begin(); first != order.end();) {
    auto last = std::adjacent_find(first, order.end(), [&](std::size_t a, std::size_t b) {
      return values[a] != values[b] &&
             !(std::abs(values[a] - values[b]) <= std::hypot(doubt[a], doubt[b]));
    });
    if (last != order.end()) ++last;
    std::rotate(first, first + 1, last);
    first = last;
  }
}

Value ranked(const Work& work, const Doubles& doubt) {
  const Doubles values = to_doubles(work.inputs[0]);
  const bool largest = work.node.flag("largest");
  const Doubles out = grid_for<double>(work.shape);
  const Pick& places = work.region.back();
  for_each_row(values, [&](std::size_t row) {
    const double* x = &values(row, 0);
    // As in PyTorch, NaN is the largest. Of equal values the first comes first.
    const auto is_before = [&](std::size_t a, std::size_t b) {
      if (x[a] == x[b] || (std::isnan(x[a]) && std::isnan(x[b]))) return a < b;
      return (std::isnan(x[a]) || x[a] > x[b]) == largest;
    };
    Indices order(values.columns);
    std::iota(order.begin(), order.end(), 0);
    const std::size_t needed = doubt.empty() ? work.node.shape.back() : order.size();
    std::partial_sort(order.data(), order.data() + needed, order.data() + order.size(), is_before);
    if (!doubt.empty()) rotate_near_ties(order, x, &doubt(row, 0));
    for (std::size_t i = 0; i < places.size(); ++i)
      out(row, i) = static_cast<double>(order[places[i]]);
  });
  return value_of(out, work.shape);
}

Ref expand_topk(Builder& build, const Node& call) {
  const Ref& given = call.inputs[0];
  const std::size_t axis = call.axis(given->shape.size());
  const std::int64_t k = call.integer("k", {}, 0);
  if (static_cast<std::size_t>(k) > given->shape[axis])
    fail_at("k", "k = {} is more than axis {} of {} holds", k, axis, described(given));
  const std::size_t last = given->shape.size() - 1;
  const auto turned = [&](const Ref& x) {
    return axis == last ? x : build.swap_axes(x, axis, last);
  };
  const Ref x = turned(given);
  const Ref places = build("rank", {x}, {{"k", k}, {"largest", call.flag("largest", true)}});
  if (call.flag("indices")) return turned(places);
  return turned(build("gather-elements", {x, places}, {{"axis", std::int64_t{-1}}}));
}

}  // namespace

Ops topk_ops() {
  return {
      {.name = "topk", .attributes = {"k", "axis", "largest", "indices"}, .expand = expand_topk},
      {.name = "rank",
       .family = Family::reduction,
       .shape = ranked_shape,
       .evaluate = [](const Work& work) { return ranked(work, {}); },
       .needs = rank_needs,
       .other_choice = ranked,
       .is_internal = true}};
}

}  // namespace fewbits::detail::diagnosis
