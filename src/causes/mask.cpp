#include <numeric>

#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// A score this far below the others has no weight in any format.
constexpr double kHidden = -5000;

/// A step that hides some scores, by a choice or by adding a table.
class Masking {
 public:
  static std::optional<Masking> at(const Probe& probe, const Ref& node) {
    if (node->shape.empty()) return std::nullopt;
    Builder build(node);
    // Without a softmax, as in linear attention, a mask hides with zeros.
    const auto hides = [&](const Ref& x) {
      const double filler = unmoved(x)->constant().value_or(1);
      return filler < kHidden ||
             (filler == 0 && node->is_data && node->inputs[0]->shape.size() > 1);
    };
    if (node->is("where") && !node->inputs[0]->is_data &&
        hides(node->inputs[1]) != hides(node->inputs[2])) {
      const Ref& condition = node->inputs[0];
      return Masking(probe, node, 0,
                     hides(node->inputs[1]) ? build("not", {condition}) : condition);
    }
    for (std::size_t slot = 0; slot < 2 && node->is("add"); ++slot) {
      const Ref& table = unmoved(node->inputs[slot]);
      if (table->is("leaf") && table->size() > 1 &&
          find_first(table->value, [](double x) { return x < kHidden; })) {
        return Masking(probe, node, slot, combined("gt", node->inputs[slot], kHidden));
      }
    }
    return std::nullopt;
  }

  Ref visible;

  [[nodiscard]] bool spans_keys() const { return !visible->shape.empty() && keys() > 1; }
  [[nodiscard]] std::size_t keys() const { return visible->shape.back(); }
  [[nodiscard]] std::size_t queries() const {
    return node_->shape.size() > 1 ? node_->shape[node_->shape.size() - 2] : 1;
  }

  /// The mask moved toward later keys. What enters at the edge is hidden, or like the edge.
  [[nodiscard]] Ref moved(std::ptrdiff_t distance, bool repeats_edge) const {
    Indices sources(keys());
    std::vector<double> inside(keys());
    for (std::ptrdiff_t key = 0; key < std::ssize(sources); ++key) {
      sources[key] = std::clamp<std::ptrdiff_t>(key - distance, 0, std::ssize(sources) - 1);
      inside[key] = repeats_edge || std::cmp_equal(sources[key], key - distance) ? 1 : 0;
    }
    const std::size_t axis = visible->shape.size() - 1;
    return with_factors(Builder(node_).take(visible, axis, sources), axis, inside);
  }

  [[nodiscard]] Ref joined(std::string_view op, const Ref& other) const {
    Builder build(node_);
    return build(op, {combined("ne", visible, 0), combined("ne", other, 0)});
  }

  [[nodiscard]] Hypothesis with(const Ref& fresh, std::string detail, double rarity = 0) const {
    Builder build(node_);
    Ref input = fresh;
    if (node_->is("add")) {
      const Ref own =
          build("where", {visible, node_->inputs[slot_], build.tensor(scalar_value(0))});
      input = build("where", {fresh, own, build.tensor(scalar_value(-kInfinity))});
    } else if (visible != node_->inputs[0]) {
      input = build("not", {fresh});
    }
    return {Cause::mask, std::move(detail),
            with_empty_rows_zero(probe_, with_input(probe_, node_, slot_, input)), rarity};
  }

 private:
  Masking(const Probe& probe, Ref node, std::size_t slot, Ref seen)
      : visible(std::move(seen)), probe_(probe), node_(std::move(node)), slot_(slot) {}

  const Probe& probe_;
  Ref node_;
  std::size_t slot_;
};

Hypotheses propose_mask_off_by_one(const Probe& probe, const Ref& node) {
  const auto mask = Masking::at(probe, node);
  if (!mask || !mask->spans_keys()) return {};
  return {mask->with(mask->moved(-1, false),
                     "each query sees one key too few (the mask is shifted by 1)"),
          mask->with(mask->moved(1, true),
                     "each query sees one key too many (the mask is shifted by 1)"),
          mask->with(mask->joined("and", mask->moved(-1, false)), "each query misses its last key",
                     0.1),
          mask->with(mask->joined("or", mask->moved(1, false)),
                     "each query sees one key past its last", 0.1),
          mask->with(mask->joined("or", mask->moved(-1, false)),
                     "each query sees one key before its first (the window is 1 too long)", 0.1),
          mask->with(mask->joined("and", mask->moved(1, true)),
                     "each query misses its first key (the window is 1 too short)", 0.1)};
}

Hypotheses propose_other_mask(const Probe& probe, const Ref& node) {
  const auto mask = Masking::at(probe, node);
  if (!mask) return {};
  Builder build(node);
  const Ref all = build.broadcast(build.tensor(scalar_value(1)), mask->visible->shape);
  Hypotheses out{mask->with(all, "the mask is not applied"),
                 mask->with(build("not", {mask->visible}), "the mask is inverted")};
  const std::size_t rank = mask->visible->shape.size();
  if (!mask->spans_keys() || rank < 2) return out;
  const auto gap =
      static_cast<std::ptrdiff_t>(mask->keys()) - static_cast<std::ptrdiff_t>(mask->queries());
  if (gap != 0) {
    for (const bool repeats_edge : {false, true}) {
      out.push_back(
          mask->with(mask->moved(-gap, repeats_edge),
                     "the mask is aligned to the top left corner instead of the bottom right"));
      out.push_back(
          mask->with(mask->moved(gap, repeats_edge),
                     "the mask is aligned to the bottom right corner instead of the top left"));
    }
  } else if (mask->visible->shape[rank - 2] > 1) {
    out.push_back(mask->with(build("transpose", {mask->visible}), "the mask is transposed"));
  }
  const Ref own = combined("add", build.iota(mask->queries(), 1), static_cast<double>(gap));
  const Ref causal = build("le", {build.iota(mask->keys()), own});
  out.push_back(
      mask->with(causal, "only a causal mask is applied, without the window or the padding", 0.2));
  // A kernel that skips whole tiles, and forgets to mask inside the rest.
  for (std::size_t tile = 16; tile <= 128 && tile < mask->keys(); tile *= 2) {
    const std::size_t tiles = (mask->keys() + tile - 1) / tile;
    Shape shape = mask->visible->shape;
    shape.back() = tiles;
    shape.push_back(tile);
    const Ref padded = build.pad(mask->visible, rank - 1, 0, tiles * tile - mask->keys());
    Ref any = build.broadcast(build.reduce("max", build.reshape(padded, shape), {rank}), shape);
    any = build.slice(build.reshape(any, padded->shape), rank - 1, 0, mask->keys());
    out.push_back(
        mask->with(any, fmt::format("the mask hides only whole tiles of {} keys", tile), 0.5));
  }
  return out;
}

/// A softmax that has no mask in the reference, and a causal one in the kernel.
Hypotheses propose_added_mask(const Probe& probe, const Ref& node) {
  const std::size_t rank = node->shape.size();
  if (!node->is("exp") || rank < 2 || !unmoved(node->inputs[0])->is("sub") ||
      node->shape[rank - 2] < 2)
    return {};
  Builder build(node);
  const double gap =
      static_cast<double>(node->shape.back()) - static_cast<double>(node->shape[rank - 2]);
  const Ref causal = build("le", {build.iota(node->shape.back()),
                                  combined("add", build.iota(node->shape[rank - 2], 1), gap)});
  const Ref masked = build("where", {causal, node, build.tensor(scalar_value(0))});
  return {{Cause::mask, "a causal mask is applied, which the reference does not have",
           with_empty_rows_zero(probe, replaced(probe.graph, node, masked)), 0.3}};
}

}  // namespace

CauseDefs mask_causes() {
  return {{Tier::subtle, propose_mask_off_by_one},
          {Tier::common, propose_mask_off_by_one},
          {Tier::common, propose_other_mask},
          {Tier::fine, propose_added_mask}};
}

}  // namespace fewbits::detail::diagnosis
