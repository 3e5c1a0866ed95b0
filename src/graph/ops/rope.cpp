#include <utility>

#include "graph/builder.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// Position x theta^(-2i / width), for each pair i.
Ref angles_of(Builder& build, const Node& call, std::size_t width) {
  const Shape& shape = call.inputs[0]->shape;
  Ref positions;
  if (call.inputs.size() == 2) {
    Shape column = call.inputs[1]->shape;
    column.push_back(1);
    positions = build.reshape(call.inputs[1], column);
  } else {
    const std::size_t axis = call.axis(shape.size(), -2);
    if (axis + 1 == shape.size())
      fail_at("axis", "the last axis holds the pairs, not the positions");
    positions = build.iota(shape[axis], shape.size() - 1 - axis);
  }
  if (call.has("offset")) {
    positions = build("add", {positions, build.number(static_cast<double>(call.integer("offset")),
                                                      "the first position")});
  }
  const double theta = call.number("theta", 10000);
  if (!(theta > 0)) fail_at("theta", "'theta' must be positive, not {}", theta);
  std::vector<double> powers(width / 2);
  for (std::size_t i = 0; i < powers.size(); ++i)
    powers[i] = -2.0 * static_cast<double>(i) / static_cast<double>(width);
  return build("mul", {positions, build("pow", {build.number(theta, "theta"),
                                                build.list(powers, {powers.size()})})});
}

std::pair<Ref, Ref> cosines_and_sines(Builder& build, const Node& call, std::size_t width,
                                      bool adjacent) {
  if (call.inputs.size() < 3) {
    // Angles are large, so no healthy kernel keeps them in 16 bits.
    const Precision working = build.compute;
    if (working.is_narrow()) build.compute = {};
    const Ref angles = angles_of(build, call, width);
    std::pair tables{build("cos", {angles}), build("sin", {angles})};
    build.compute = working;
    return tables;
  }
  for (const char* key : {"theta", "offset", "axis"}) {
    if (call.has(key)) fail_at(key, "'{}' has no meaning beside tables of cosines and sines", key);
  }
  // A table may hold each angle once, or once for each partner.
  const auto halved = [&](const Ref& table) {
    const std::size_t given = last_extent(table->shape);
    if (table->shape.empty() || (given != width && given != width / 2))
      fail_at("inputs", "{} must have {} or {} columns", described(table), width / 2, width);
    if (given != width) return table;
    const std::size_t last = table->shape.size() - 1;
    return adjacent ? build.slice(table, last, 0, width, 2)
                    : build.slice(table, last, 0, width / 2);
  };
  return {halved(call.inputs[1]), halved(call.inputs[2])};
}

Ref expand_rope(Builder& build, const Node& call) {
  const Ref& x = call.inputs[0];
  const std::size_t depth = last_extent(x->shape);
  const auto width = static_cast<std::size_t>(call.integer("width", depth, 0));
  if (x->shape.empty() || width % 2 != 0 || width > depth)
    fail_at(call.has("width") ? "width" : "inputs", "cannot turn {} columns of {} in pairs", width,
            described(x));
  const bool adjacent = call.choice("pairing", {"halves", "adjacent"}) == 1;
  const std::size_t last = x->shape.size() - 1;
  const Ref a = adjacent ? build.slice(x, last, 0, width, 2) : build.slice(x, last, 0, width / 2);
  const Ref b =
      adjacent ? build.slice(x, last, 1, width, 2) : build.slice(x, last, width / 2, width);
  const auto [cos, sin] = cosines_and_sines(build, call, width, adjacent);
  if (broadcast_shapes(cos->shape, a->shape) != a->shape)
    fail_at("inputs", "{} does not fit {}", described(call.inputs.back()), described(x));

  std::vector<Ref> parts{build("sub", {build("mul", {a, cos}), build("mul", {b, sin})}),
                         build("add", {build("mul", {b, cos}), build("mul", {a, sin})})};
  if (adjacent) {
    Shape shape = a->shape;
    shape.push_back(1);
    for (Ref& part : parts) part = build.reshape(part, shape);
    shape.pop_back();
    shape.back() = width;
    parts = {build.reshape(build.concat(parts, last + 1), shape)};
  }
  if (width < depth) parts.push_back(build.slice(x, last, width, depth));
  return build.concat(parts, last);
}

}  // namespace

// Rotary position embedding of x; of x and its positions; or of x, cosines and sines.
Ops rope_ops() {
  return {{.name = "rope",
           .most_inputs = 3,
           .attributes = {"pairing", "theta", "width", "offset", "axis"},
           .expand = expand_rope,
           .works_narrow = true}};
}

}  // namespace fewbits::detail::diagnosis
