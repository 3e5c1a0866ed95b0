#pragma once

#include <map>
#include <unordered_map>

#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

/// How a run rounds. This one is the replay: float64, with only the casts that are bound.
class Rounder {
 public:
  Rounder() = default;
  Rounder(const Rounder&) = delete;
  Rounder& operator=(const Rounder&) = delete;
  virtual ~Rounder() = default;

  /// Whether it must evaluate a node itself, even if the replay's values are known.
  [[nodiscard]] virtual bool wants(const Node& /*node*/) const { return false; }
  /// Calls for slices may come from several threads at once.
  virtual Value evaluate(const Work& work);
};

/// A node's result after the replay's rounding, if it has one.
Value finished(const Node& node, Value result);

/// What replays have found out, for later runs of the same graph and of edits to it.
struct Memo {
  struct Known {
    Ref node;
    Region region;
    Value value;
  };
  std::unordered_map<const Node*, Known> values{};
  /// By a node's seed: the element that sets its tensor's scale, so that a part can be cast alone.
  std::map<std::uint64_t, Region> anchors{};
  std::size_t bytes = 0;

  /// Null unless all of the region is known.
  [[nodiscard]] const Known* find(const Node& node, const Region& region) const;
};

/// Whether a node is a product of values on which healthy devices agree. Its exact sums are dear,
/// and serve every simulated device and most edits.
bool is_first_product(const Node& node);

enum class Keep : std::uint8_t { fixed, all };

struct RunOptions {
  Rounder* rounder = nullptr;  ///< The replay if null.
  const Memo* known = nullptr;
  Memo* record = nullptr;   ///< May be `known`.
  Memo* parts = nullptr;    ///< Keeps the last part that was gathered from each large known value.
  Keep keep = Keep::fixed;  ///< All values, or first products and what devices agree on.
  bool rough = false;       ///< Float32's accuracy will do.
  double* cost = nullptr;   ///< Gets about how many nanoseconds the run takes.
};

/// A part of a node's values. Intermediates far larger than the inputs, such as attention's scores,
/// are computed in slices and never held whole. Throws Error if that cannot be done.
Value evaluate(const Ref& root, const Region& region, const RunOptions& options = {});

/// About how many nanoseconds that takes. Without `known`, that of a simulated device, which
/// computes only what is noisy.
double cost_of(const Ref& root, const Region& region, const Memo* known = nullptr);

/// The region that must be cast together for this one to get its scales.
Region scale_context(const Node& node, Region region, const Memo* known);

}  // namespace fewbits::detail::diagnosis
