#include <numeric>

#include "causes/edits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::array<std::size_t, 6> kDepthTiles{8, 16, 32, 64, 128, 256};
// Up to this many tiles, each is tried. Beyond, a bisection finds the place first.
constexpr std::size_t kMostTilesTried = 64;
// In nanoseconds: a replay that is cheap enough to try for every tile.
constexpr double kCheapTry = 3e5;

class Tiles {
 public:
  Tiles(const Probe& probe, const Ref& node)
      : probe_(probe), node_(node), depth_(node->inputs[0]->shape.back()) {}

  [[nodiscard]] std::size_t depth() const { return depth_; }

  [[nodiscard]] Graph without(std::size_t begin, std::size_t end) const {
    std::vector<double> kept(depth_, 1);
    std::fill(&kept[begin], kept.data() + end, 0);
    const Ref& a = node_->inputs[0];
    return with_input(probe_, node_, 0, with_factors(a, a->shape.size() - 1, kept));
  }

  /// Each k of [begin, end) takes the operands in `slots` from `source(k)`.
  void add_stale(std::size_t begin, std::size_t end, FunctionRef<std::size_t(std::size_t)> source,
                 const std::string& how, Hypotheses& out) const {
    Indices indices(depth_);
    for (std::size_t k = 0; k < depth_; ++k) indices[k] = k >= begin && k < end ? source(k) : k;
    for (const Indices& slots : {Indices{0, 1}, Indices{0}, Indices{1}}) {
      const auto stale = [&](Node& copy) {
        for (const std::size_t slot : slots) {
          Ref& operand = copy.inputs[slot];
          operand = Builder(node_).take(operand, operand->shape.size() - 1 - slot, indices);
        }
      };
      const std::string what = slots.size() == 2 ? "both operands" : label(node_->inputs[slots[0]]);
      out.push_back({Cause::layout, fmt::format("a stale tile of {}: {}", what, how),
                     with_changed(probe_.graph, {node_}, stale), 1});
    }
  }

  /// The k whose products the errors lack most.
  [[nodiscard]] std::size_t worst_place() const {
    const Trial& trial = probe_.sample();
    const Doubles& base = trial.part.expected.value;
    const auto change_without = [&](std::size_t begin, std::size_t end) {
      const Doubles fewer = trial.outcome(without(begin, end));
      return tabulate<double>(base, [&](std::size_t i) { return fewer[i] - base[i]; });
    };
    const auto pull = [&](const Doubles& change) {
      FactorFit fit;
      for (std::size_t i = 0; i < base.size(); ++i) fit.add(trial.yardstick, i, change[i], base[i]);
      return fit.empty() ? 0 : fit.move() / fit.nominal_error();
    };
    std::size_t begin = 0;
    Doubles both;
    for (std::size_t half = std::bit_ceil(depth_) / 2; half >= kDepthTiles[0]; half /= 2) {
      const std::size_t middle = begin + half;
      if (middle >= depth_) continue;
      const Doubles first = change_without(begin, middle);
      // A lone product is linear, so its second half takes no replay.
      const Doubles second =
          probe_.is_lone() && !both.empty()
              ? tabulate<double>(base, [&](std::size_t i) { return both[i] - first[i]; })
              : change_without(middle, std::min(middle + half, depth_));
      const bool is_second = pull(second) > pull(first);
      if (is_second) begin = middle;
      both = is_second ? second : first;
    }
    return begin;
  }

 private:
  const Probe& probe_;
  const Ref& node_;
  std::size_t depth_;
};

/// A tile of k that is left out, or for which an earlier one is still in the buffer.
Hypotheses propose_wrong_tile(const Probe& probe, const Ref& node) {
  if (!node->is("product") || node->inputs[0]->shape.back() <= kDepthTiles[0]) return {};
  const Tiles tiles(probe, node);
  const std::size_t depth = tiles.depth();
  const bool is_cheap =
      probe.nodes.size() < 40 && cost_of(probe.graph.root, probe.sample().part.region) < kCheapTry;
  const std::size_t worst = tiles.worst_place();
  Hypotheses out;
  for (const std::size_t tile : kDepthTiles) {
    if (tile >= depth) break;
    const std::size_t count = ceil_div(depth, tile);
    for (std::size_t begin = 0; begin < depth; begin += tile) {
      const std::size_t end = std::min(begin + tile, depth);
      const bool is_worst = worst >= begin && worst < end;
      if (!is_worst && !(is_cheap && count <= kMostTilesTried)) continue;
      const std::string where = fmt::format("k = {}-{} of {}", begin, end - 1, depth);
      if (end < depth)
        out.push_back({Cause::missing_step, fmt::format("the products at {} are missing", where),
                       tiles.without(begin, end), 1});
      if (begin > 0)
        tiles.add_stale(
            begin, end, [=](std::size_t k) { return k - tile; },
            fmt::format("at {} the {} before are used again", where, tile), out);
    }
    if (count < 3) continue;
    tiles.add_stale(
        tile, depth, [=](std::size_t k) { return k - tile; },
        fmt::format("each tile of {} along k is the one before", tile), out);
    tiles.add_stale(
        tile, depth, [=](std::size_t k) { return k % tile; },
        fmt::format("the first tile of {} along k is used for all", tile), out);
    const std::size_t last = (count - 1) * tile;
    out.push_back(
        {Cause::missing_step,
         fmt::format("only the last tile of {} along k counts: each one overwrites the sum", tile),
         tiles.without(0, last), 1});
  }
  return out;
}

}  // namespace

CauseDefs wrong_tile_causes() { return {{Tier::rare, propose_wrong_tile}}; }

}  // namespace fewbits::detail::diagnosis
