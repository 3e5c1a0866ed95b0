#include <cfloat>

#include "causes/edits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::array<std::size_t, 5> kKeyTiles{16, 32, 64, 128, 256};

/// The steps of exp(x - max(x)), and their sum along the last axis.
struct Softmax {
  Ref scores;
  Ref top;
  Ref powers;
  Ref total;

  static std::optional<Softmax> at(const Ref& node) {
    if (!node->is("sum") || !node->inputs[0]->is("exp")) return std::nullopt;
    const Ref& powers = node->inputs[0];
    const Ref& shifted = unmoved(powers->inputs[0]);
    if (!shifted->is("sub") || shifted->shape != powers->shape ||
        shifted->inputs[1]->shape != node->shape || shifted->inputs[0]->shape != powers->shape ||
        node->axes() != Indices{powers->shape.size() - 1}) {
      return std::nullopt;
    }
    return Softmax{shifted->inputs[0], shifted->inputs[1], powers, node};
  }

  [[nodiscard]] std::size_t keys() const { return scores->shape.back(); }

  /// The graph with other powers in the sum, and in what else uses them.
  [[nodiscard]] Graph with_powers(Graph graph, const Ref& in_output, const Ref& in_sum) const {
    graph.root = rewritten(graph.root, [&](const Ref& original, const Ref& current) {
      if (original == total) return in_sum == powers ? total : with_input(total, 0, in_sum);
      return original == powers ? in_output : current;
    });
    return graph;
  }

  /// For each key, the largest score up to the end of its tile.
  [[nodiscard]] Ref running_top(std::size_t tile) const {
    Builder build(total);
    const std::size_t last = scores->shape.size() - 1;
    const std::size_t tiles = ceil_div(keys(), tile);
    Shape shape = scores->shape;
    shape.back() = tiles;
    shape.push_back(tile);
    const Ref padded = build.pad(scores, last, 0, tiles * tile - keys(), -kInfinity);
    const Ref tops =
        build("transpose", {build.reduce("max", build.reshape(padded, shape), {last + 1})});
    const Ref seen = build("le", {build.iota(tiles), build.iota(tiles, 1)});
    const Ref so_far = build.reduce(
        "max", build("where", {seen, tops, build.tensor(scalar_value(-kInfinity))}), {last + 1});
    const Ref each =
        build.reshape(build.broadcast(combined("maximum", so_far, -FLT_MAX), shape), padded->shape);
    return build.slice(each, last, 0, keys());
  }
};

/// The last tile is filled up with keys of zeros, which nothing hides.
Hypotheses propose_padding(const Probe& probe, const Ref& node) {
  const auto softmax = Softmax::at(node);
  if (!softmax) return {};
  Indices counts;
  for (const std::size_t tile : kKeyTiles)
    counts.push_back(round_up(softmax->keys(), tile) - softmax->keys());
  make_set(counts);
  Hypotheses out;
  for (const std::size_t count : counts) {
    if (count == 0) continue;
    Builder build(node);
    const Ref padding =
        combined("mul", build("exp", {build("neg", {softmax->top})}), static_cast<double>(count));
    out.push_back({Cause::mask,
                   fmt::format("{} of padding, with a score of 0, {} attended",
                               counted(count, "key"), count == 1 ? "is" : "are"),
                   replaced(probe.graph, node, build("add", {node, padding})), 0.5});
  }
  return out;
}

/// What is summed so far must shrink whenever a tile raises the maximum.
Hypotheses propose_no_rescale(const Probe& probe, const Ref& node) {
  const auto softmax = Softmax::at(node);
  if (!softmax) return {};
  Hypotheses out;
  for (const std::size_t tile : kKeyTiles) {
    if (tile >= softmax->keys() || ceil_div(softmax->keys(), tile) > tile * 4) continue;
    const Ref stale = with_input(
        softmax->powers, 0, Builder(node)("sub", {softmax->scores, softmax->running_top(tile)}));
    const auto add = [&](const char* what, const Ref& in_output, const Ref& in_sum) {
      out.push_back(
          {Cause::missing_step,
           fmt::format("the running {} not rescaled when a tile of {} keys raises the maximum",
                       what, tile),
           softmax->with_powers(probe.graph, in_output, in_sum), 0.5});
    };
    add("output is", stale, softmax->powers);
    add("sum is", softmax->powers, stale);
    add("output and sum are", stale, stale);
  }
  return out;
}

/// The weights go into the second product in too narrow a format. A fused kernel casts them before
/// it divides, on the scale of the maximum so far.
Hypotheses propose_narrow_weights(const Probe& probe, const Ref& node) {
  const auto softmax = Softmax::at(node);
  if (!softmax) return {};
  Hypotheses out;
  for (const std::size_t tile : kKeyTiles) {
    if (ceil_div(softmax->keys(), tile) > tile * 4) continue;
    Builder build(node);
    const Ref top = softmax->running_top(tile);
    const Ref early = with_input(softmax->powers, 0, build("sub", {softmax->scores, top}));
    for (const Format& format :
         {Format::e4m3fn(), Format::e5m2(), Format::bf16(), Format::fp16()}) {
      if (format.man() >= softmax->powers->digits.man) continue;
      const Ref narrow = build("mul", {build.cast(early, {format}, Duty::required),
                                       build("exp", {build("sub", {top, softmax->top})})});
      out.push_back(
          {Cause::rounding_mode,
           fmt::format("the weights of the softmax are rounded to {}", format.to_string()),
           softmax->with_powers(probe.graph, narrow, softmax->powers), 0.5});
    }
    if (tile >= softmax->keys()) break;
  }
  return out;
}

}  // namespace

CauseDefs online_softmax_causes() {
  return {{Tier::subtle, propose_padding},
          {Tier::common, propose_padding},
          {Tier::fine, propose_no_rescale},
          {Tier::fine, propose_narrow_weights}};
}

}  // namespace fewbits::detail::diagnosis
