#pragma once

#include "core/function_ref.hpp"
#include "graph/edit.hpp"
#include "judge/assess.hpp"
#include "judge/misfit.hpp"

namespace fewbits::detail::diagnosis {

/// A part of a checkpoint on which edits to its graph are replayed.
class Trial {
 public:
  Trial(const Graph& graph, Examined examined, Memo memo);

  const Examined part;
  const Yardstick yardstick;

  [[nodiscard]] const Memo& memo() const { return memo_; }
  [[nodiscard]] const Misfit& baseline() const { return baseline_; }
  /// Before the last rounding.
  [[nodiscard]] Doubles outcome(const Graph& graph) const;
  [[nodiscard]] Doubles prediction(const Graph& graph) const;
  [[nodiscard]] Misfit misfit(const Graph& graph) const {
    return yardstick.measure(prediction(graph));
  }
  /// About how many nanoseconds the replays so far have taken. It does not depend on the machine.
  [[nodiscard]] double spent() const { return spent_; }

 private:
  Memo memo_;
  mutable Memo parts_;
  Misfit baseline_;
  mutable double spent_ = 0;
};

/// What a cause knows of a checkpoint, and how it tries edits on a sample of its rows.
class Probe {
 public:
  /// The edits start from `base`, which may be a variant of the assessment's graph.
  Probe(const Assessment& assessment, Graph base, Examined sample, Memo memo);

  const Assessment& whole;
  const Graph graph;
  const Refs nodes;
  const Uses uses;
  const Ref last;  ///< The node whose values the checkpoint holds.

  [[nodiscard]] const Trial& sample() const { return sample_; }
  [[nodiscard]] bool is_lone() const { return !whole.expected.spread; }
  [[nodiscard]] double spent() const { return sample_.spent() + (pilot_ ? pilot_->spent() : 0); }
  /// A node's values, whole.
  [[nodiscard]] Value values_of(const Ref& node) const;
  /// The operands and bias of `last` for a region of the checkpoint, if that is a product by one
  /// matrix, in the checkpoint's own layout.
  [[nodiscard]] std::optional<Terms> last_terms(const Region& region) const;

  /// False if a few hundred elements already show that the edit is not the cause.
  [[nodiscard]] bool may_explain(const Graph& edited) const;
  /// The n in [1, most] whose edit fits best, if the fit worsens on both sides of it. Nothing if no
  /// edit is better than none.
  [[nodiscard]] std::optional<std::size_t> search(std::size_t most,
                                                  FunctionRef<Graph(std::size_t)> edit) const;
  /// A parameter by least squares, in `rounds` Gauss-Newton steps from `start`. Its error is that
  /// of a factor. `stride` is the share of the parameter over which slopes are taken.
  [[nodiscard]] Fitted fit(double start, int rounds, FunctionRef<Graph(double)> edit,
                           double stride = 0.125) const;
  /// The one of `values` whose edit fits best, if that is better than none.
  [[nodiscard]] std::optional<double> best_of(const std::vector<double>& values,
                                              FunctionRef<Graph(double)> edit) const;

 private:
  Trial sample_;
  std::optional<Trial> pilot_;  ///< Only where the errors are gross.
};

}  // namespace fewbits::detail::diagnosis
