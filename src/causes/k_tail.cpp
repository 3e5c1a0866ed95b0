#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Ref without_last(const Ref& terms, std::size_t axis, std::size_t count) {
  std::vector<double> kept(terms->shape[axis] - count, 1);
  kept.resize(terms->shape[axis], 0);
  return with_factors(terms, axis, kept);
}

/// The ways in which a sum can lose its last terms.
class Tail {
 public:
  Tail(const Probe& probe, const Ref& node, std::size_t axis)
      : probe_(probe),
        node_(node),
        terms_(node->inputs[0]),
        axis_(axis),
        depth_(terms_->shape[axis]) {}

  /// A softmax shares its terms between its sum and what follows, and a loop that stops early
  /// loses them in both.
  [[nodiscard]] bool is_shared() const {
    return node_->is("sum") && terms_->is("exp") && probe_.uses.of(terms_).size() > 1;
  }

  [[nodiscard]] Graph without(std::size_t count, bool everywhere) const {
    const Ref fewer = without_last(terms_, axis_, count);
    return everywhere ? with_empty_rows_zero(probe_, replaced(probe_.graph, terms_, fewer))
                      : with_input(probe_, node_, 0, fewer);
  }

  /// What tiles of the usual sizes leave over.
  [[nodiscard]] Indices remainders(std::size_t least, std::size_t most) const {
    Indices counts;
    for (std::size_t tile = least; tile <= most && tile < depth_; tile *= 2) {
      if (depth_ % tile != 0) counts.push_back(depth_ % tile);
    }
    return counts;
  }

  void add(Indices counts, bool everywhere, Hypotheses& out) const {
    make_set(counts);
    const std::string what = node_->is("product")
                                 ? "products"
                                 : (everywhere ? "keys of the softmax" : "terms of the sum");
    for (const std::size_t count : counts) {
      out.push_back({Cause::k_tail,
                     count == 1
                         ? fmt::format("the last of {} {} is missing", depth_, what)
                         : fmt::format("the last {} of {} {} are missing", count, depth_, what),
                     without(count, everywhere), 0.5});
    }
  }

  [[nodiscard]] std::size_t depth() const { return depth_; }

 private:
  const Probe& probe_;
  const Ref& node_;
  const Ref& terms_;
  std::size_t axis_;
  std::size_t depth_;
};

Hypotheses propose_k_tail(const Probe& probe, const Ref& node) {
  const auto axis = axis_of_terms(*node);
  if (!axis || node->inputs[0]->shape[*axis] < 2) return {};
  const Tail tail(probe, node, *axis);
  Hypotheses out;
  for (const bool everywhere : {false, true}) {
    if (everywhere && !tail.is_shared()) continue;
    // A search can go astray on few elements, so the remainders are tried too.
    Indices counts = tail.remainders(2, 1024);
    if (const auto found =
            probe.search(tail.depth() - (node->is("sum") ? 1 : 0),
                         [&](std::size_t count) { return tail.without(count, everywhere); })) {
      counts.push_back(*found);
    }
    tail.add(counts, everywhere, out);
  }
  return out;
}

/// A kernel may compute a product twice, as attention's backward pass does, and cut only one short.
Hypotheses propose_tail_for_one_user(const Probe& probe, const Ref& node) {
  if (!node->is("product") || node->inputs[0]->shape.back() < 2) return {};
  Ref shared = node;
  while (probe.uses.of(shared).size() == 1 &&
         probe.uses.of(shared)[0]->op->family == Family::movement)
    shared = probe.uses.of(shared)[0];
  const Refs& users = probe.uses.of(shared);
  Hypotheses out;
  for (const Ref& user : users.size() == 2 ? users : Refs{}) {
    const Ref& a = node->inputs[0];
    const std::size_t depth = a->shape.back();
    const auto without = [&](std::size_t count) {
      const Ref fewer =
          replaced({shared}, node, with_input(node, 0, without_last(a, a->shape.size() - 1, count)))
              .root;
      return replaced(probe.graph, user, changed(user, [&](Node& copy) {
                        std::ranges::replace(copy.inputs, shared, fewer);
                      }));
    };
    if (const auto count = probe.search(depth, without)) {
      out.push_back({Cause::k_tail,
                     fmt::format("the last {} of {} products are missing where {} takes them",
                                 *count, depth, user->op->name),
                     without(*count), 0.8});
    }
  }
  return out;
}

/// A few terms of a long sum weigh less than one rounding of it.
Hypotheses propose_short_tail(const Probe& probe, const Ref& node) {
  const auto axis = axis_of_terms(*node);
  if (!axis || probe.is_lone()) return {};
  // A product's terms show in every column, so that they hide only among few rows.
  if (node->is("product") && probe.whole.actual.rows > 8) return {};
  const Tail tail(probe, node, *axis);
  Hypotheses out;
  tail.add(tail.remainders(8, node->is("sum") ? 512 : 128), tail.is_shared(), out);
  return out;
}

}  // namespace

CauseDefs k_tail_causes() {
  return {{Tier::subtle, propose_short_tail},
          {Tier::common, propose_k_tail},
          {Tier::fine, propose_tail_for_one_user}};
}

}  // namespace fewbits::detail::diagnosis
