#include <utility>

#include "graph/builder.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

using Pair = std::array<std::int64_t, 2>;

/// For the height and the width. One number stands for both.
Pair pair_of(const Node& call, const char* key, std::int64_t least) {
  constexpr std::int64_t kMost = 1 << 20;
  if (!call.has(key)) return {least, least};
  const std::vector<std::int64_t> given = call.integers(key);
  if (given.empty() || given.size() > 2 || std::ranges::min(given) < least ||
      std::ranges::max(given) > kMost) {
    fail_at(key, "'{}' is one integer from {} to {}, or a list of two", key, least, kMost);
  }
  return {given.front(), given.back()};
}

Ref windows_of(Builder& build, Ref x, Pair size, Pair step, Pair dilation) {
  for (const std::size_t side : {0U, 1U}) {
    x = build("windows", {x},
              {{"axis", static_cast<std::int64_t>(2 + side)},
               {"size", size[side]},
               {"step", step[side]},
               {"dilation", dilation[side]}});
  }
  return x;
}

Ref direct_convolution(Builder& build, const Node& call, const Ref& x, const Ref& w,
                       std::size_t groups) {
  const Shape& taps = w->shape;
  const Ref patches =
      windows_of(build, x, {static_cast<std::int64_t>(taps[2]), static_cast<std::int64_t>(taps[3])},
                 pair_of(call, "stride", 1), pair_of(call, "dilation", 1));
  const Shape& shape = patches->shape;
  const std::size_t depth = taps[1] * taps[2] * taps[3];
  const Ref columns = build.reshape(build.transpose(patches, {0, 1, 4, 5, 2, 3}),
                                    {shape[0], groups, depth, shape[2] * shape[3]});
  const Ref bias = call.inputs.size() > 2
                       ? build.reshape(call.inputs[2], {groups, taps[0] / groups, 1})
                       : nullptr;
  const Ref sums =
      build.product(build.reshape(w, {groups, taps[0] / groups, depth}), columns, bias);
  return build.reshape(sums, {shape[0], taps[0], shape[2], shape[3]});
}

/// m · tile · m' for each tile in the last two axes, with both steps in the working precision.
Ref transformed(Builder& build, Ref tiles, const std::vector<double>& m, std::size_t rows) {
  const Ref matrix = build("transpose", {build.list(m, {rows, m.size() / rows})});
  for (int side = 0; side < 2; ++side) tiles = build("transpose", {build.product(tiles, matrix)});
  return tiles;
}

/// Winograd's F(2 x 2, 3 x 3), which stores its transformed tiles and filters like operands.
Ref winograd_convolution(Builder& build, const Node& call, Ref x, const Ref& w) {
  const Shape shape{x->shape[0], w->shape[0], x->shape[2] - 2, x->shape[3] - 2};
  for (const std::size_t axis : {2U, 3U}) x = build.pad(x, axis, 0, shape[axis] % 2);
  const Precision summing = build.compute;
  const Accumulator declared = std::exchange(build.accumulate, {});
  for (const Ref& given : {x, w}) {
    if (given->digits.man < build.compute.man) build.compute = given->digits;
  }
  if (build.compute.man < Format::bf16().man()) build.compute = Precision::of(Format::bf16());
  const Ref tiles = transformed(build, windows_of(build, x, {4, 4}, {2, 2}, {1, 1}),
                                {1, 0, -1, 0, 0, 1, 1, 0, 0, -1, 1, 0, 0, 1, 0, -1}, 4);
  const Ref filters = transformed(build, w, {1, 0, 0, .5, .5, .5, .5, -.5, .5, 0, 0, 1}, 4);
  build.compute = summing;
  build.accumulate = declared;

  const std::size_t channels = x->shape[1];
  const std::size_t down = tiles->shape[2];
  const std::size_t across = tiles->shape[3];
  const Ref sums = build.product(build.transpose(filters, {2, 3, 0, 1}),
                                 build.reshape(build.transpose(tiles, {4, 5, 1, 0, 2, 3}),
                                               {4, 4, channels, shape[0] * down * across}));
  Ref y = build.transpose(build.reshape(sums, {4, 4, shape[1], shape[0], down, across}),
                          {3, 2, 4, 5, 0, 1});
  y = build.transpose(transformed(build, y, {1, 1, 1, 0, 0, 1, -1, -1}, 2), {0, 1, 2, 4, 3, 5});
  y = build.reshape(y, {shape[0], shape[1], 2 * down, 2 * across});
  for (const std::size_t axis : {2U, 3U}) y = build.slice(y, axis, 0, shape[axis]);
  if (call.inputs.size() == 2) return y;
  return build("add", {y, build.reshape(call.inputs[2], {shape[1], 1, 1})});
}

Ref expand_conv2d(Builder& build, const Node& call) {
  Ref x = call.inputs[0];
  const Ref& given = call.inputs[1];
  const auto groups = static_cast<std::size_t>(call.integer("groups", 1, 1));
  if (x->shape.size() != 4 || given->shape.size() != 4 || given->size() == 0 ||
      x->shape[1] != given->shape[1] * groups || given->shape[0] % groups != 0) {
    fail_at("inputs",
            "{} and {} must be [batch, channels, height, width] and [outputs, channels / groups, "
            "height, width], with {} groups",
            described(x), described(given), groups);
  }
  if (call.inputs.size() > 2 && call.inputs[2]->shape != Shape{given->shape[0]})
    fail_at("inputs", "the bias {} must have the shape [{}]", described(call.inputs[2]),
            given->shape[0]);
  x = build.operand(x, 0, 1);
  const Ref w = build.operand(given, 1, 1);
  const Pair padding = pair_of(call, "padding", 0);
  for (const std::size_t side : {0U, 1U}) x = build.pad(x, 2 + side, padding[side], padding[side]);

  const bool fits_winograd = groups == 1 && w->shape[2] == 3 && w->shape[3] == 3 &&
                             pair_of(call, "stride", 1) == Pair{1, 1} &&
                             pair_of(call, "dilation", 1) == Pair{1, 1};
  if (!build.wants_second || !fits_winograd) return direct_convolution(build, call, x, w, groups);
  build.took_second = true;
  return winograd_convolution(build, call, x, w);
}

}  // namespace

// Of x, the weights and an optional bias, as PyTorch has it.
Ops conv2d_ops() {
  return {{.name = "conv2d",
           .least_inputs = 2,
           .most_inputs = 3,
           .attributes = {"stride", "padding", "dilation", "groups"},
           .expand = expand_conv2d,
           .multiplies = true}};
}

}  // namespace fewbits::detail::diagnosis
