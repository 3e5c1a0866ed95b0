#pragma once

#include "graph/interpreter.hpp"

namespace fewbits::detail::diagnosis {

/// One node of a run.
struct Step {
  Ref node;
  Indices inputs{};
  std::optional<Region> region{};  ///< That is needed of it, if any is.
  Value value{};                   ///< Of that region.
  bool is_known = false;
  /// Too large to hold: each step that uses it computes it anew, in slices.
  bool is_virtual = false;
  std::size_t last_use = 0;
};

/// Each step comes after its inputs.
using Plan = std::vector<Step>;

Plan plan_run(const Ref& root, const Region& region, const RunOptions& options);

/// Adds what a step needs to the regions of its inputs, where those are still to be computed.
void demand_inputs(Plan& plan, std::size_t index);

/// About how many nanoseconds the steps take that are not known.
double cost_of_plan(const Plan& plan);

/// Computes a step whose inputs are virtual, a slice at a time.
class Slicer {
 public:
  /// The other steps that it needs must have their values.
  Slicer(const Plan& plan, std::size_t index);

  [[nodiscard]] std::size_t count() const;
  /// Of a slice, within the step's region.
  [[nodiscard]] Region places(std::size_t slice) const;
  /// The plan whose last step gives that slice.
  [[nodiscard]] Plan plan_for(std::size_t slice) const;

 private:
  void choose_chunk();

  Plan steps_;
  Region region_;
  Shape chunk_;
};

}  // namespace fewbits::detail::diagnosis
