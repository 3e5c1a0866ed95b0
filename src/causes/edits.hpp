#pragma once

#include "causes/cause.hpp"
#include "core/function_ref.hpp"

namespace fewbits::detail::diagnosis {

// Edits that several causes make. What they insert is exact.

/// The graph in which a node takes another input.
inline Graph with_input(const Probe& probe, const Ref& node, std::size_t slot, Ref input) {
  return replaced(probe.graph, node, with_input(node, slot, std::move(input)));
}

/// A node's result with one more step, which takes a constant.
Ref combined(std::string_view op, const Ref& node, double constant);

/// A node's result with a factor for each index along an axis. A factor of 0 removes even a NaN.
Ref with_factors(const Ref& node, std::size_t axis, const std::vector<double>& factors);

/// The product without its bias.
Ref without_bias(const Ref& product);

/// The axis of a product's or a sum's first input along which its terms lie, if there is one.
std::optional<std::size_t> axis_of_terms(const Node& node);

/// A kernel gives zeros where a fault leaves a softmax no key, unless its result shows NaN.
Graph with_empty_rows_zero(const Probe& probe, Graph graph);

/// One or both operands of a product.
struct Operands {
  std::string name;  ///< "x", or "x and w".
  Refs casts;

  [[nodiscard]] const Cast& first() const { return *casts[0]->rounding; }
  /// The graph in which the device makes these casts, changed by `edit`.
  [[nodiscard]] Graph changing(const Graph& graph, FunctionRef<void(Cast&)> edit) const;
};

/// Each choice among a product's operands: singly, then both. Those that came as codes count only
/// if `with_codes`.
std::vector<Operands> operand_choices(const Node& node, bool with_codes = false);

/// The leaf with codes that an operand's cast takes, or null.
Ref coded_leaf(const Ref& cast);

/// The cast of a node's result, which for the last node is the checkpoint's; or null.
const Cast* result_cast(const Probe& probe, const Ref& node);
/// The graph in which the device makes that cast, changed by `edit`.
Graph changing_result(const Probe& probe, Graph graph, const Ref& node,
                      FunctionRef<void(Cast&)> edit);

/// Whether the library has a cast like this one after `edit`.
bool has_variant(Cast cast, FunctionRef<void(Cast&)> edit);

/// The last step of a node's stage.
Ref end_of_stage(const Probe& probe, const Ref& node);

/// A graph's steps that take a node's values, after any that only move them.
Refs computing_users(const Probe& probe, const Ref& node);

}  // namespace fewbits::detail::diagnosis
