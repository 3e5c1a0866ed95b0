#pragma once

#include <string>

#include "judge/sample.hpp"

namespace fewbits::detail::diagnosis {

/// A whole checkpoint against the healthy device that fits it best.
struct Assessment : Examined {
  Graph graph{};
  Value checkpoint{};  ///< In the shape of the graph's result.
  Memo memo{};
  /// If most elements have only a rough noise: the rows at random that have the true one.
  std::optional<Examined> sample{};
  std::vector<std::string> liberties{};  ///< How `graph` departs from the declaration.

  /// Rows with their true noise, the worst among them.
  [[nodiscard]] Examined telling_part(Memo& own) const;
};

/// Just the graph as it is, with more effort if it fails at first. What `known` holds of it is not
/// computed again.
Assessment assess_as_is(const Graph& graph, const Value& actual, const Memo& known = {});

/// Also tries the liberties that a healthy kernel may take, until the checkpoint passes.
Assessment assess(const Graph& graph, const Value& actual, const Memo& known = {});

/// The same for a region alone.
Examined assess_part(const Graph& graph, const Region& region, const Value& actual,
                     const Memo& known);

}  // namespace fewbits::detail::diagnosis
