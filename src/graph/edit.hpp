#pragma once

#include <unordered_map>

#include "core/function_ref.hpp"
#include "graph/builder.hpp"

namespace fewbits::detail::diagnosis {

using Refs = std::vector<Ref>;

/// All that `root` depends on, each after its inputs. The last is `root`.
Refs nodes_of(const Ref& root);

/// Builds the graph again. `change(original, current)` gives what is to stand for a node, where
/// `current` is that node on its new inputs.
Ref rewritten(const Ref& root, FunctionRef<Ref(const Ref&, const Ref&)> change);

/// The graph in which `fresh` stands for `old`, which it may use.
Graph replaced(Graph graph, const Ref& old, const Ref& fresh);

/// A node like another, but for what `change` does.
Ref changed(const Ref& node, FunctionRef<void(Node&)> change);
Ref with_input(const Ref& node, std::size_t slot, Ref input);
Ref with_summation(const Ref& node, FunctionRef<void(SumRules&)> change);

/// The graph in which `change` is made to each of `chosen`.
Graph with_changed(Graph graph, const Refs& chosen, FunctionRef<void(Node&)> change);

/// The graph in which every permitted rounding is made, as a kernel without fusion makes it.
Graph unfused(Graph graph);

/// The node that `node` only reshapes or hands on.
const Ref& unwrapped(const Ref& node);
/// The node whose elements `node` only moves.
const Ref& unmoved(const Ref& node);

/// Who uses each node of a graph.
class Uses {
 public:
  explicit Uses(const Refs& nodes);

  [[nodiscard]] const Refs& of(const Ref& node) const;
  /// The first node through which every path from this one to the root passes, or null.
  [[nodiscard]] Ref funnel(const Ref& node) const;

 private:
  struct Entry {
    std::size_t place = 0;
    Refs users;
    Ref funnel;
  };
  std::unordered_map<const Node*, Entry> entries_;
};

}  // namespace fewbits::detail::diagnosis
