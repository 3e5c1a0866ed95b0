#include <numeric>

#include "causes/edits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Beyond this many tensors of one shape, such as a model's weights, only neighbours are exchanged.
constexpr std::size_t kMostPartners = 3;

Ref reordered(const Ref& node, std::size_t axis,
              FunctionRef<std::size_t(std::size_t, std::size_t)> source) {
  Indices indices(node->shape[axis]);
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = source(i, indices.size());
  return Builder(node).take(node, axis, indices);
}

/// A tensor that is read in another order along one axis.
Hypotheses propose_misread_axis(const Probe& probe, const Ref& node) {
  if (!node->is("leaf") || node->size() < 2) return {};
  Hypotheses out;
  const auto add = [&](const Ref& values, const std::string& how) {
    out.push_back({Cause::layout, label(node) + how, replaced(probe.graph, node, values), 0.3});
  };
  const auto reverse = [](std::size_t i, std::size_t n) { return n - 1 - i; };
  const std::size_t rank = node->shape.size();
  if (rank >= 3 && node->shape[rank - 1] <= 16 && node->shape[rank - 2] <= 16)
    add(reordered(reordered(node, rank - 1, reverse), rank - 2, reverse),
        " is flipped along its last two axes, as in a true convolution");
  // Only what is small beside the graph's other tensors is a table of scales or indices.
  const auto is_larger = [&](const Ref& other) { return other->size() >= 8 * node->size(); };
  const bool is_table =
      node->value.type.is_integer() || std::ranges::any_of(probe.nodes, is_larger);
  for (std::size_t axis = 0; axis < rank && is_table && !probe.is_lone(); ++axis) {
    if (node->shape[axis] < 2) continue;
    const std::string along = rank > 1 ? fmt::format(" along axis {}", axis) : "";
    add(reordered(node, axis, reverse), " is read backwards" + along);
    add(reordered(node, axis, [](auto i, auto n) { return (i + n - 1) % n; }),
        " is read one place early" + along);
    add(reordered(node, axis, [](auto i, auto n) { return (i + 1) % n; }),
        " is read one place late" + along);
    add(reordered(node, axis, [](auto, auto) { return 0; }),
        "'s first entry" + along + " is used for all");
    for (const std::size_t run : {2U, 4U}) {
      if (node->shape[axis] > run) {
        add(reordered(node, axis, [run](auto i, auto) { return i - i % run; }),
            fmt::format("'s first entry of every {}{} is used for the others too", run, along));
      }
    }
  }
  return out;
}

Hypotheses propose_exchanged(const Probe& probe, const Ref& node) {
  Hypotheses out;
  const bool is_ordered = node->is("sub") || node->is("div") || node->is("concat");
  if (is_ordered && node->inputs.size() == 2 && node->inputs[0]->shape == node->inputs[1]->shape) {
    const bool is_nibbles = node->is("concat") && !node->is_data && node->shape.back() == 2;
    out.push_back({Cause::layout,
                   is_nibbles ? "the two halves of each packed value are taken in the other order"
                              : fmt::format("the two inputs of {} are exchanged", node->op->name),
                   with_changed(probe.graph, {node},
                                [](Node& copy) { std::swap(copy.inputs[0], copy.inputs[1]); }),
                   0.2});
  }
  // Two tensors, or two halves of one.
  const auto is_part = [](const Ref& x) {
    return x->size() > 1 && (x->is("leaf") || x->is("slice"));
  };
  if (!is_part(node)) return out;
  std::size_t partners = 0;
  for (auto other = std::ranges::find(probe.nodes, node) + 1;
       other != probe.nodes.end() && partners < kMostPartners; ++other) {
    const Ref& partner = *other;
    if (partner->op != node->op || partner->shape != node->shape || partner->inputs != node->inputs)
      continue;
    ++partners;
    Graph graph = probe.graph;
    graph.root = rewritten(graph.root, [&](const Ref& original, const Ref& current) {
      return original == node ? partner : (original == partner ? node : current);
    });
    out.push_back({Cause::layout,
                   node->is_leaf()
                       ? fmt::format("{} and {} are exchanged", label(node), label(partner))
                       : fmt::format("two parts of {} are exchanged", label(node)),
                   graph, 0.2});
  }
  return out;
}

/// Two axes that a reshape merges or splits.
struct Regrouping {
  bool merges;
  std::size_t axis;
  Shape split;

  static std::optional<Regrouping> of(const Ref& node) {
    if (!node->is("reshape")) return std::nullopt;
    const Shape& before = node->inputs[0]->shape;
    const bool merges = before.size() == node->shape.size() + 1;
    if (!merges && before.size() + 1 != node->shape.size()) return std::nullopt;
    const Shape& split = merges ? before : node->shape;
    const std::size_t axis = std::ranges::mismatch(before, node->shape).in1 - before.begin();
    if (axis + 1 >= split.size() || split[axis] < 2 || split[axis + 1] < 2) return std::nullopt;
    return Regrouping{merges, axis, split};
  }

  [[nodiscard]] bool is_like(const Regrouping& other) const {
    return merges == other.merges && split[axis] == other.split[other.axis] &&
           split[axis + 1] == other.split[other.axis + 1];
  }

  /// The reshape with the two axes in the other order.
  [[nodiscard]] Ref interleaved(const Ref& node) const {
    Shape turned = split;
    std::swap(turned[axis], turned[axis + 1]);
    Builder build(node);
    const Ref& input = node->inputs[0];
    return with_input(
        node, 0, build.swap_axes(merges ? input : build.reshape(input, turned), axis, axis + 1));
  }
};

/// Heads that are interleaved where they should be grouped, and the like.
Hypotheses propose_interleaved(const Probe& probe, const Ref& node) {
  const auto own = Regrouping::of(node);
  if (!own) return {};
  const Ref& input = node->inputs[0];
  const bool repeats = input->is("broadcast");
  const auto text = [&](const std::string& what) {
    return repeats ? fmt::format(
                         "the shared heads of {} are repeated in the other order (0, 1, 0, 1 "
                         "against 0, 0, 1, 1)",
                         what)
                   : fmt::format(
                         "the {} x {} entries along axis {} of {} are interleaved the other way",
                         own->split[own->axis], own->split[own->axis + 1], own->axis, what);
  };
  Hypotheses out{{Cause::layout, text(label(input)),
                  replaced(probe.graph, node, own->interleaved(node)), 0.2}};
  // A kernel makes one mistake for keys and values alike.
  Refs alike;
  std::ranges::copy_if(probe.nodes, std::back_inserter(alike), [&](const Ref& other) {
    const auto theirs = Regrouping::of(other);
    return theirs && own->is_like(*theirs) && other->inputs[0]->is("broadcast") == repeats;
  });
  for (const std::size_t count : {std::size_t{2}, alike.size()}) {
    const auto first = std::ranges::find(alike, node);
    if (count < 2 || std::cmp_less(alike.end() - first, count) || (count == 2 && out.size() > 1))
      continue;
    const std::span chosen(first, count);
    Graph graph = probe.graph;
    graph.root = rewritten(graph.root, [&](const Ref& original, const Ref& current) {
      return std::ranges::count(chosen, original) > 0
                 ? Regrouping::of(current)->interleaved(current)
                 : current;
    });
    out.push_back({Cause::layout, text(label(input) + " and " + label(chosen.back())), graph, 0.2});
  }
  return out;
}

/// Whether a node is cut in two along its last axis, as rotary embeddings cut theirs.
bool is_paired(const Probe& probe, const Ref& node) {
  if (!node->is_data || node->shape.empty() || node->shape.back() % 2 != 0 ||
      node->shape.back() < 4)
    return false;
  return std::ranges::count_if(probe.uses.of(node), [&](const Ref& user) {
           return user->is("slice") && 2 * user->shape.back() == node->shape.back();
         }) >= 2;
}

Hypotheses propose_other_pairs(const Probe& probe, const Ref& node) {
  if (!is_paired(probe, node)) return {};
  const auto gathering = [](std::size_t i, std::size_t n) {
    return i < n / 2 ? 2 * i : 2 * i - n + 1;
  };
  const auto spreading = [](std::size_t i, std::size_t n) { return i / 2 + i % 2 * (n / 2); };
  Hypotheses out;
  for (const bool to_adjacent : {true, false}) {
    const auto there = to_adjacent ? +gathering : +spreading;
    const auto back = to_adjacent ? +spreading : +gathering;
    // Queries and keys turn alike, and their product does not mind the order.
    for (const bool all : {false, true}) {
      Graph graph = probe.graph;
      const Ref end = probe.uses.funnel(node);
      std::size_t count = 0;
      graph.root = rewritten(graph.root, [&](const Ref& original, const Ref& current) {
        const bool is_start = original == node || (all && is_paired(probe, original));
        count += is_start ? 1 : 0;
        if (is_start) return reordered(current, current->shape.size() - 1, there);
        const bool is_end = !all && original == end && end->shape.size() >= node->shape.size() &&
                            end->size() == node->size();
        if (!is_end) return current;
        Builder build(current);
        return build.reshape(
            reordered(build.reshape(current, node->shape), node->shape.size() - 1, back),
            current->shape);
      });
      if (all && count < 2) continue;
      out.push_back({Cause::layout,
                     to_adjacent ? "neighbouring elements are paired, instead of one from each half"
                                 : "the two halves are paired, instead of neighbouring elements",
                     graph, 0.1, false, false, end});
    }
  }
  return out;
}

Hypotheses propose_transposed_result(const Probe& probe, const Ref& node) {
  const Ref& root = probe.graph.root;
  Hypotheses out;
  for (std::size_t axis = 0; axis + 1 < root->shape.size() && node == probe.last; ++axis) {
    if (root->shape[axis] < 2 || root->shape[axis + 1] < 2) continue;
    Builder build(root);
    Graph graph = probe.graph;
    graph.root = build.reshape(build.swap_axes(root, axis, axis + 1), root->shape);
    out.push_back(
        {Cause::layout,
         fmt::format("the result is stored with axes {} and {} exchanged", axis, axis + 1), graph,
         0.4});
  }
  return out;
}

}  // namespace

CauseDefs layout_causes() {
  return {{Tier::common, propose_exchanged},
          {Tier::common, propose_interleaved},
          {Tier::common, propose_other_pairs},
          {Tier::fine, propose_misread_axis},
          {Tier::fine, propose_transposed_result}};
}

}  // namespace fewbits::detail::diagnosis
