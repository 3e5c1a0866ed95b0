#pragma once

#include "causes/cause.hpp"
#include "core/function_ref.hpp"

namespace fewbits::detail::diagnosis {

/// A hypothesis that has been replayed on the sample.
struct Candidate {
  Hypothesis hypothesis;
  Explanation explanation;
  Misfit misfit{};

  /// In units of the robust misfit.
  [[nodiscard]] double cost() const;
};
using Candidates = std::vector<Candidate>;

/// Calls `visit` for each hypothesis of a tier, until the replays
/// have cost `budget` nanoseconds. Returns whether it got through all.
bool for_each_hypothesis(const Probe& probe, Tier tier, double budget,
                         FunctionRef<void(Candidate)> visit);

/// The best candidate that `holds`, then those of another cause or stage that fit as well. `holds`
/// is told whether it is asked about the best.
Explanations best_and_ties(Candidates candidates, FunctionRef<bool(const Candidate&, bool)> holds);

Fault as_fault(const Explanations& found, const Assessment& assessment);

/// A difference in cost that chance does not make.
inline constexpr double kClearlyBetter = 10;

}  // namespace fewbits::detail::diagnosis
