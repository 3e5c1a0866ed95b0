#include "causes/candidate.hpp"

#include "causes/explainers.hpp"
#include "core/sorting.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr double kCostOfParameter = 3;
constexpr std::size_t kMostConfirmations = 12;
constexpr std::size_t kMostTies = 3;
// Errors that move together let chance change a cost by this factor.
constexpr double kAlike = 1.02;

}  // namespace

double Candidate::cost() const { return misfit.robust + kCostOfParameter * hypothesis.parameters; }

bool for_each_hypothesis(const Probe& probe, Tier tier, double budget,
                         FunctionRef<void(Candidate)> visit) {
  const double limit = probe.spent() + budget;
  for (const Proposer propose : proposers_of(tier)) {
    for (const Ref& node : probe.nodes) {
      if (node->size() == 0) continue;
      for (Hypothesis& hypothesis : propose(probe, node)) {
        if (probe.spent() > limit) return false;
        const Ref& at = hypothesis.at ? hypothesis.at : node;
        Explanation explanation = explanation_at(probe, at, hypothesis.cause, hypothesis.detail);
        visit({std::move(hypothesis), std::move(explanation)});
      }
    }
  }
  return true;
}

Explanations best_and_ties(Candidates candidates, FunctionRef<bool(const Candidate&, bool)> holds) {
  if (candidates.empty()) return {};
  sort_by(candidates, [](const Candidate& c) { return c.cost(); });
  // Of those that fit alike, the simplest goes first.
  const auto tie_limit = [](const Candidate& best) {
    return kAlike * best.cost() + kClearlyBetter;
  };
  sort_by(candidates, [alike = tie_limit(candidates[0])](const Candidate& c) {
    return c.cost() > alike ? kInfinity : c.hypothesis.parameters;
  });
  Explanations found;
  double limit = kInfinity;
  std::size_t asked = 0;
  for (const Candidate& candidate : candidates) {
    if (candidate.cost() > limit || asked == kMostConfirmations || found.size() > kMostTies) break;
    const Explanation& next = candidate.explanation;
    const bool repeats = std::ranges::any_of(found, [&](const Explanation& other) {
      return other.cause == next.cause &&
             (next.source.empty() ? other.stage == next.stage : other.source == next.source);
    });
    if (repeats) continue;
    ++asked;
    if (!holds(candidate, found.empty())) continue;
    if (found.empty()) limit = tie_limit(candidate);
    found.push_back(next);
  }
  return found;
}

Fault as_fault(const Explanations& found, const Assessment& assessment) {
  // Several steps on one line of a reference read as one.
  Explanations ties;
  std::copy_if(
      found.begin() + 1, found.end(), std::back_inserter(ties), [&](const Explanation& tie) {
        return tie.source.empty() || tie.source != found[0].source || tie.cause != found[0].cause;
      });
  return {found[0], ties, pattern_of(assessment, assessment.judgement.marked)};
}

}  // namespace fewbits::detail::diagnosis
