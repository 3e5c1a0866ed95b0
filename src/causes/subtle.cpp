#include <map>
#include <set>

#include "causes/candidate.hpp"
#include "causes/explainers.hpp"
#include "causes/search.hpp"
#include "judge/direction.hpp"
#include "judge/liberties.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// In nanoseconds of replays: a floor for small graphs, and otherwise a share of one whole replay.
constexpr double kLeastSubtleBudget = 1e9;
constexpr double kSubtleReplays = 1;
// Where this share of the elements is just as a healthy kernel gives them, and no fault that a
// prediction could show is left.
constexpr double kAllAsPredicted = 0.98;
// A fault must account for this share of the errors in its direction.
constexpr double kLeastShare = 0.6;
// An edit that is far too small to matter can tip a near tie as the kernel's float32 sums did, and
// so predict all that follows from it. Its own effect must be this share of the squares it moves.
constexpr double kLeastEffect = 0.01;
// An exact prediction leaves at most this share of the squares.
constexpr double kExactRemainder = 0.2;
// Chance predicts fewer elements than this so well, as it does a loss.
constexpr std::size_t kFewestExact = 12;
// A crossing that a healthy kernel shares with a hypothesis explains one row, and rarely.
constexpr std::size_t kExactRows = 8;
constexpr std::size_t kFewestExactRows = 4;  // If they are all that there are.

double share_equal(const Doubles& a, const Doubles& b) {
  std::size_t equal = 0;
  for (std::size_t i = 0; i < a.size(); ++i) equal += static_cast<std::size_t>(a[i] == b[i]);
  return static_cast<double>(equal) / static_cast<double>(a.size());
}

/// What healthy kernels would give, which a fault must predict the errors better than.
struct Healthy {
  Graph graph;
  Doubles value;
  Doubles predicted;
  Misfit misfit;
};

Healthy healthy_kernel(const Graph& graph, const Trial& trial, bool is_replay = false) {
  const Doubles value = is_replay ? trial.part.expected.value : trial.outcome(graph);
  const Doubles predicted = stored(value, graph.output);
  return {graph, value, predicted, trial.yardstick.measure(predicted)};
}

/// The kernel that makes the permitted roundings which a hypothesis makes, but rightly.
Graph healthy_twin(const Graph& base, const Graph& edited) {
  std::set<std::uint64_t> bound;
  for (const Ref& node : nodes_of(edited.root)) {
    if (node->duty == Duty::required) bound.insert(node->seed);
  }
  Refs chosen = nodes_of(base.root);
  std::erase_if(chosen, [&](const Ref& node) {
    return node->duty != Duty::permitted || !node->rounding || !bound.contains(node->seed);
  });
  return with_changed(base, chosen, [](Node& node) { node.duty = Duty::required; });
}

/// An edited graph without the roundings that `base` only permits.
Graph fused_again(const Graph& base, const Graph& edited) {
  std::map<std::uint64_t, Format> permitted;
  for (const Ref& node : nodes_of(base.root)) {
    if (node->duty == Duty::permitted && node->rounding)
      permitted.emplace(node->seed, node->rounding->format());
  }
  Refs chosen = nodes_of(edited.root);
  std::erase_if(chosen, [&](const Ref& node) {
    const auto found = permitted.find(node->seed);
    return found == permitted.end() || !node->rounding || !node->rounding->is_plain() ||
           !node->rounding->rounds(Round::nearest_even) ||
           node->rounding->format() != found->second;
  });
  return with_changed(edited, chosen, [](Node& node) { node.duty = Duty::permitted; });
}

std::vector<Healthy> healthy_kernels(const Graph& graph, const Trial& trial) {
  std::vector<Healthy> kernels;
  for (const Graph& variant : {graph, unfused(graph)}) {
    // A rounding before the bias can lose a small bias altogether.
    for (const Graph& each : {variant, rounding_early(variant)}) {
      if (std::ranges::count(kernels, each.root,
                             [](const Healthy& other) { return other.graph.root; }) > 0)
        continue;
      kernels.push_back(healthy_kernel(each, trial, each.root == graph.root));
    }
  }
  return kernels;
}

/// Tells whether a hypothesis predicts the errors better than chance or a healthy kernel could.
class Predictions {
 public:
  Predictions(const Probe& probe, std::vector<Healthy> healthy)
      : probe_(probe), trial_(probe.sample()), healthy_(std::move(healthy)) {
    if (!probe.is_lone()) directions_.emplace(trial_.part.expected, trial_.part.actual);
  }

  bool holds(Candidate& candidate) const {
    const Hypothesis& hypothesis = candidate.hypothesis;
    const Doubles value = trial_.outcome(hypothesis.graph);
    const Doubles predicted = stored(value, hypothesis.graph.output);
    const auto is_beaten = [&](const Healthy& healthy) {
      return follows(healthy, predicted) ||
             (hypothesis.parameters < 1 && is_exact(hypothesis, healthy, value, predicted));
    };
    if (directions_ && !std::ranges::all_of(healthy_, is_beaten)) return false;
    if (const Graph twin = healthy_twin(probe_.graph, hypothesis.graph);
        directions_ && twin.root != probe_.graph.root) {
      if (!is_beaten(healthy_kernel(twin, trial_))) return false;
    }
    if (directions_ && !has_own_effect(hypothesis, value)) return false;
    candidate.misfit = trial_.yardstick.measure(predicted);
    return directions_ || fits_each_element(candidate.misfit);
  }

 private:
  static Doubles difference(const Doubles& a, const Doubles& b) {
    return tabulate<double>(a, [&](std::size_t i) { return a[i] - b[i]; });
  }

  [[nodiscard]] bool has_own_effect(const Hypothesis& hypothesis, const Doubles& value) const {
    if (probe_.graph.root == probe_.whole.graph.root) return true;
    const Doubles fused = trial_.outcome(fused_again(probe_.whole.graph, hypothesis.graph));
    return directions_->distance(fused, trial_.part.expected.value) >
           kLeastEffect * directions_->distance(value, trial_.outcome(probe_.graph));
  }

  /// The errors have the predicted pattern, by more than any legal device's have.
  [[nodiscard]] bool follows(const Healthy& healthy, const Doubles& predicted) const {
    const Projection found =
        directions_->along(difference(predicted, healthy.predicted), healthy.predicted);
    return found.share > kLeastShare && found.deviations() > kDirectionReach;
  }

  /// A kernel may be far quieter than the noisiest legal one. Then next to nothing is left of its
  /// errors, which chance does with a likelihood that falls with the ways there are to miss.
  [[nodiscard]] bool is_exact(const Hypothesis& hypothesis, const Healthy& healthy,
                              const Doubles& value, const Doubles& predicted) const {
    const double left = (directions_->distance(predicted) + directions_->least_distance()) /
                        directions_->distance(healthy.predicted);
    const bool has_crossings =
        !trial_.part.expected.crossings.empty() || probe_.graph.root != probe_.whole.graph.root;
    if (hypothesis.has_signature && has_crossings)
      return directions_->rows_nearer(predicted, healthy.predicted, kExactRemainder) >=
             std::max({kFewestExactRows, std::min(kExactRows, predicted.rows), predicted.rows / 2});
    if (has_crossings || !(left < kExactRemainder)) return false;
    if (hypothesis.has_signature && left < kExactRemainder / 2 && predicted.size() >= kFewestExact)
      return true;
    // A kernel may make only some of the devices' errors, so half of the ways count.
    const double ways = directions_->along(difference(value, healthy_[0].value)).freedom / 2;
    return (ways - 1) / 2 * -std::log(left) > kEnoughEvidence;
  }

  /// For a lone product, whose errors are independent.
  [[nodiscard]] bool fits_each_element(const Misfit& after) const {
    const Examined& part = trial_.part;
    const double before = trial_.baseline().robust;
    const auto robust = [](const Healthy& healthy) { return healthy.misfit.robust; };
    if (after.robust + before >= 2 * robust(std::ranges::min(healthy_, {}, robust))) return false;
    // The likelier of two draws always fits better than their mean does.
    if (probe_.graph.output && probe_.graph.output->is_stochastic() && after.robust > 0.3 * before)
      return false;
    const Doubles& value = part.expected.value;
    const double distinct =
        distinct_share(value, false) *
        std::min(distinct_share(value, true), distinct_share(part.actual, true));
    return before - after.robust >
           std::max(4 * kClearlyBetter / distinct, 0.2 * static_cast<double>(part.actual.size()));
  }

  const Probe& probe_;
  const Trial& trial_;
  std::vector<Healthy> healthy_;
  std::optional<Directions> directions_;
};

class SubtleSearch {
 public:
  SubtleSearch(const Assessment& assessment, const Examined& sample, const Memo& memo) {
    probe_.emplace(assessment, assessment.graph, sample, memo);
    std::vector<Healthy> healthy = healthy_kernels(assessment.graph, probe_->sample());
    is_explained_ = std::ranges::any_of(healthy, [&](const Healthy& each) {
      return share_equal(each.predicted, sample.actual) >= kAllAsPredicted;
    });
    // Faults are easier to predict from the roundings that the kernel evidently makes.
    const auto best = std::ranges::min_element(
        healthy, {}, [](const Healthy& each) { return each.misfit.robust; });
    if (!is_explained_ && best != healthy.begin() && !probe_->is_lone())
      probe_.emplace(assessment, best->graph, sample, memo);
    if (!is_explained_) predictions_.emplace(*probe_, std::move(healthy));
  }

  [[nodiscard]] const Probe& probe() const { return *probe_; }

  [[nodiscard]] Candidates run(Tier tier) const {
    Candidates found;
    if (is_explained_) return found;
    const double budget = std::max(
        kLeastSubtleBudget, kSubtleReplays * cost_of(probe_->graph.root, probe_->whole.region));
    for_each_hypothesis(*probe_, tier, budget, [&](Candidate candidate) {
      if (!candidate.hypothesis.is_random && predictions_->holds(candidate))
        found.push_back(std::move(candidate));
    });
    return found;
  }

 private:
  std::optional<Probe> probe_;
  std::optional<Predictions> predictions_;
  bool is_explained_ = false;
};

}  // namespace

std::optional<Fault> find_subtle_fault(const Assessment& assessment) {
  Memo memo = assessment.memo;
  const Examined sample = assessment.telling_part(memo);
  {
    const SubtleSearch first(assessment, sample, memo);
    if (const Explanations narrow = explain_by_sum_bits(first.probe()); !narrow.empty())
      return as_fault(narrow, assessment);
    if (first.run(Tier::subtle).empty()) return std::nullopt;
  }
  // Stagnation or a rare crossing can look like a fault, so the claim must hold against more noise.
  const SubtleSearch strict(
      assessment,
      examine(assessment.graph, sample.region, assessment.checkpoint, Effort::thorough, memo),
      memo);
  Candidates candidates = strict.run(Tier::subtle);
  if (candidates.empty()) return std::nullopt;
  // Now that there is a fault, any cause may name it.
  for (const Tier tier : {Tier::common, Tier::fine})
    std::ranges::move(strict.run(tier), std::back_inserter(candidates));
  return as_fault(best_and_ties(std::move(candidates), [](const Candidate&, bool) { return true; }),
                  assessment);
}

bool is_fused(const Assessment& assessment) {
  const Graph stored_each = unfused(assessment.graph);
  if (stored_each.root == assessment.graph.root) return false;
  Memo memo = assessment.memo;
  Examined sample = assessment.telling_part(memo);
  const Trial trial(assessment.graph, std::move(sample), std::move(memo));
  return trial.baseline().squares < kExactRemainder * trial.misfit(stored_each).squares;
}

}  // namespace fewbits::detail::diagnosis
