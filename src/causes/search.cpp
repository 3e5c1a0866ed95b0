#include "causes/search.hpp"

#include "causes/candidate.hpp"
#include "causes/explainers.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// For each tier, in nanoseconds of replays: a floor for small graphs, and otherwise a number of
// whole replays.
constexpr double kLeastBudget = 2e9;
constexpr double kReplaysPerTier = 6;
// A draw is nearer to its mean than to the nearest value, by a third in the mean square.
constexpr double kNearerToMean = 0.85;
// A hypothesis that leaves this share of the misfit needs no rival from a later tier.
constexpr double kStriking = 0.3;
// One that leaves more than this share of both measures has not found the fault.
constexpr double kSubstantial = 0.6;
// Among hundreds of hypotheses, one fits a handful of values by chance.
constexpr std::size_t kFewestElements = 4;

class Search {
 public:
  explicit Search(const Probe& probe)
      : probe_(probe),
        baseline_(probe.sample().baseline()),
        budget_(std::max(kLeastBudget,
                         kReplaysPerTier * cost_of(probe.graph.root, probe.whole.region))) {}

  [[nodiscard]] bool is_complete() const { return is_complete_; }

  Explanations run() {
    if (probe_.whole.judgement.judged < kFewestElements) return {};
    const auto is_simple = [](const Candidate& c) {
      return c.hypothesis.parameters < 2 && !c.hypothesis.is_random;
    };
    collect(Tier::common);
    Explanations found = confirm([&](const Candidate& c) {
      return is_simple(c) && c.cost() < kStriking * baseline_.robust;
    });
    if (!found.empty()) return found;

    collect(Tier::fine);
    const auto is_among_best = [&](const Candidate& c) {
      return is_simple(c) && c.cost() <= halfway_;
    };
    found = confirm(is_among_best);
    if (found.empty()) found = explain_by_sum_bits(probe_);
    if (!found.empty()) return found;

    // One fitted factor needs no rarer rival, unless many factors fit better.
    collect(Tier::fitted);
    const double best = open_.empty() ? 0 : std::ranges::min(open_, {}, &Candidate::cost).cost();
    found = confirm([&](const Candidate& c) {
      return c.hypothesis.parameters < 3 && !c.hypothesis.is_random &&
             c.cost() <= best + kClearlyBetter;
    });
    if (!found.empty()) return found;
    collect(Tier::rare);
    found = confirm(is_among_best);
    if (!found.empty()) return found;

    found = confirm([](const Candidate& c) { return c.hypothesis.parameters >= 2; });
    return found.empty() ? confirm([](const Candidate& c) { return c.hypothesis.is_random; })
                         : found;
  }

 private:
  [[nodiscard]] bool improves(const Candidate& candidate) const {
    if (candidate.hypothesis.is_random)
      return candidate.misfit.squares < kNearerToMean * baseline_.squares;
    // Noise gives any fitted parameter something to explain.
    const double margin = candidate.hypothesis.parameters >= 1 ? kClearlyBetter : 0;
    // Where a checkpoint only just fails, any change may let it pass.
    const bool is_substantial = probe_.is_lone() ||
                                candidate.misfit.robust < kSubstantial * baseline_.robust ||
                                candidate.misfit.squares < kSubstantial * baseline_.squares;
    return is_substantial && candidate.cost() + margin < baseline_.robust;
  }

  void collect(Tier tier) {
    is_complete_ &= for_each_hypothesis(probe_, tier, budget_, [&](Candidate candidate) {
      const Hypothesis& hypothesis = candidate.hypothesis;
      if (!hypothesis.is_random && !probe_.may_explain(hypothesis.graph)) return;
      candidate.misfit = probe_.sample().misfit(hypothesis.graph);
      if (!improves(candidate)) return;
      halfway_ = std::min(halfway_, (candidate.cost() + baseline_.robust) / 2);
      open_.push_back(std::move(candidate));
    });
  }

  /// Whether the errors fall to noise on the sample and, with `everywhere`, beyond it.
  [[nodiscard]] bool holds(const Graph& graph, bool everywhere) const {
    const Assessment& whole = probe_.whole;
    const Examined& sample = probe_.sample().part;
    const Examined part = assess_part(graph, sample.region, whole.checkpoint, whole.memo);
    // A hypothesis that leaves most elements unjudged has explained nothing.
    if (!part.passed() || 2 * part.judgement.judged < sample.judgement.judged) return false;
    return !everywhere || sample.actual.size() == whole.actual.size() ||
           assess(graph, whole.checkpoint, whole.memo).passed();
  }

  /// Each candidate is tried once.
  Explanations confirm(FunctionRef<bool(const Candidate&)> wanted) {
    Candidates chosen;
    for (Candidate& candidate : std::exchange(open_, {})) {
      (wanted(candidate) ? chosen : open_).push_back(std::move(candidate));
    }
    return best_and_ties(std::move(chosen), [&](const Candidate& candidate, bool is_best) {
      return holds(candidate.hypothesis.graph, is_best);
    });
  }

  const Probe& probe_;
  const Misfit& baseline_;
  double budget_;
  double halfway_ = kInfinity;  ///< Between no hypothesis and the best one.
  bool is_complete_ = true;
  Candidates open_;
};

}  // namespace

Fault find_cause(const Assessment& assessment) {
  Memo memo = assessment.memo;
  Examined sample = assessment.telling_part(memo);
  const Probe probe(assessment, assessment.graph, std::move(sample), std::move(memo));
  Search search(probe);
  Explanations found = search.run();
  if (found.empty()) found = explain_by_non_finite(probe);
  if (found.empty()) found = explain_by_saturated_sum(probe);
  if (found.empty()) found = explain_by_region(probe, true);
  // Scattered infinities are a region too, unless overflow accounts for just those.
  if (found.empty() ||
      (found[0].cause == Cause::region && std::isinf(assessment.judgement.max_ratio))) {
    const Explanations narrow = assessment.judgement.judged < kFewestElements
                                    ? Explanations{}
                                    : explain_by_noisy_sum(probe);
    if (found.empty() || (!narrow.empty() && narrow[0].cause == Cause::overflow)) found = narrow;
  }
  if (found.empty()) found = explain_by_region(probe, false);
  if (found.empty()) {
    found = {describe_unknown(probe)};
    if (!search.is_complete()) found[0].detail += "; the graph is too large to try every cause";
  }
  return as_fault(found, assessment);
}

}  // namespace fewbits::detail::diagnosis
