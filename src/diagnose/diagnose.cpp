#include "fewbits/diagnose.hpp"

#include "causes/matching.hpp"
#include "causes/search.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "diagnose/checkpoint.hpp"
#include "diagnose/references.hpp"
#include "diagnose/sentence.hpp"
#include "graph/edit.hpp"
#include "judge/sensitivity.hpp"
#include "measure/error_figures.hpp"

namespace fewbits {
namespace detail::diagnosis {
namespace {

class Engine {
 public:
  Engine(const Case& input, const DiagnoseOptions& options)
      : case_(input), options_(options), graphs_(input), references_(input, graphs_) {
    result_.must_see = options.must_see.value_or(input.must_see);
    check_must_see(result_.must_see);
    if (options.from) first_judged_ = find_start(*options.from) + 1;
    for (std::size_t index = 0; index < input.stages.size(); ++index) {
      const Stage& stage = input.stages[index];
      const bool used = stage.actual && (!options.from || index < first_judged_);
      known_.push_back(used ? &*stage.actual : nullptr);
      result_.stages.push_back({.name = stage.name,
                                .op = stage.op,
                                .inputs = inputs_of(stage),
                                .source = stage.source,
                                .shape = graphs_.add(index)->shape,
                                .reference_given = stage.reference.has_value()});
    }
    result_.tolerance = options.tolerance;
  }

  Diagnosis run() {
    for (std::size_t index = 0; index < case_.stages.size(); ++index) {
      if (case_.stages[index].actual) examine(index);
    }
    const auto is_undecided = [](const StageDiagnosis& stage) {
      return stage.checked && stage.verdict == Verdict::undecided;
    };
    if (result_.first_fault) {
      result_.verdict = Verdict::fault;
    } else if (std::ranges::none_of(result_.stages, is_undecided)) {
      result_.verdict = Verdict::rounding;
    }
    result_.sentence = sentence_for(result_, options_);
    return std::move(result_);
  }

 private:
  std::size_t find_start(const std::string& name) const {
    const auto stage = graphs_.find_stage(name);
    if (!stage) {
      std::vector<std::string_view> names;
      names.reserve(case_.stages.size());
      for (const Stage& each : case_.stages) names.emplace_back(each.name);
      fail_unknown("stage", name, names);
    }
    if (!case_.stages[*stage].actual)
      fail("cannot start from stage {}, which has no actual values", quote(name));
    const auto later = std::span(case_.stages).subspan(*stage + 1);
    if (std::ranges::none_of(later, [](const Stage& each) { return each.actual.has_value(); })) {
      fail("no stage after {} has actual values to judge; start from an earlier one", quote(name));
    }
    return *stage;
  }

  void examine(std::size_t index) {
    StageDiagnosis& stage = result_.stages[index];
    const Value values = reshaped(value_of(*case_.stages[index].actual), stage.shape);
    const Doubles actual = to_doubles(values);
    const auto figures = [&](const Value& other) {
      if (values.size() == 0) return ErrorFigures{};
      const Tolerance& tolerance = options_.tolerance;
      if (exact_in_float32(values.type) && exact_in_float32(other.type))
        return error_figures(to_floats(values).span(), to_floats(other).span(), actual.columns,
                             tolerance);
      return error_figures(actual.span(), to_doubles(other).span(), actual.columns, tolerance);
    };
    if (index >= first_judged_) {
      const StageGraphs::Segment segment = graphs_.segment(index, known_);
      stage.checked = true;
      for (const std::size_t each : segment.stages)
        stage.replayed.push_back(case_.stages[each].name);
      if (values.size() == 0) {
        stage.verdict = Verdict::rounding;
        stage.against_replay = ErrorFigures{};
      } else {
        const Assessment assessment =
            assess_checkpoint(case_, graphs_, known_, segment, value_of(actual, stage.shape));
        references_.offer(index, segment, assessment);
        stage.against_replay =
            figures(stored_value(assessment.expected.value, assessment.graph.output));
        stage.reference_wrong = stage.reference_given && references_.is_wrong(index, assessment);
        describe(stage, assessment);
        decide(stage, assessment, stage.against_replay->max_abs == 0);
      }
      pass_on(stage);
    }
    stage.against_reference = figures(references_.of(index));
    stage.nan_count = stage.against_reference->nan_count;
    stage.inf_count = stage.against_reference->inf_count;
    stage.crossings = references_.crossings(index, stage);
  }

  void describe(StageDiagnosis& stage, const Assessment& assessment) const {
    const Judgement& judgement = assessment.judgement;
    stage.rms_over_noise = judgement.rms_ratio;
    stage.max_over_noise = judgement.max_ratio;
    stage.beyond_noise = judgement.beyond;
    stage.unjudged = judgement.ratios.size() - judgement.judged;
    stage.near_ties = std::min(assessment.expected.near_ties, stage.unjudged);
    stage.blind_spot = blind_spot(assessment, result_.must_see);
    stage.map = noise_map(judgement.ratios);
    stage.histogram = noise_histogram(assessment);
    stage.notes = assessment.liberties;
    std::ranges::move(saturations(assessment), std::back_inserter(stage.notes));
    const Ref& last = unwrapped(assessment.graph.root);
    if (!judgement.passed || !last->summation) return;
    std::vector<std::string> candidates = device_accumulators();
    candidates.insert(candidates.begin(), {last->summation->accumulate.to_string(), "fp32"});
    stage.matching_devices = matching_accumulators(assessment, candidates);
  }

  void decide(StageDiagnosis& stage, const Assessment& assessment, bool is_exact) const {
    // Any error at all would have spoilt a match bit for bit.
    const bool is_reproduced = is_exact || !stage.matching_devices.empty();
    if (is_exact) {
      stage.unjudged = stage.near_ties = 0;
    } else if (!assessment.passed()) {
      stage.fault = find_cause(assessment);
    } else if (!is_reproduced) {
      stage.fault = find_subtle_fault(assessment);
    }
    if (stage.fault) {
      stage.verdict = Verdict::fault;
      return;
    }
    const auto is_nan = [](double x) { return std::isnan(x); };
    if (std::ranges::all_of(assessment.actual.span(), is_nan)) return;
    if (is_reproduced || stage.blind_spot.scale_error <= result_.must_see ||
        is_rightly_zero(assessment))
      stage.verdict = Verdict::rounding;
    if (stage.source.empty() && stage.replayed.size() > 1 && is_fused(assessment))
      stage.notes.emplace_back(
          "the stages without a checkpoint hand their results on without rounding them");
  }

  /// No factor shows on zeros, and where they have no noise, nothing else can hide.
  static bool is_rightly_zero(const Assessment& assessment) {
    const Expectation& expected = assessment.expected;
    for (std::size_t i = 0; i < expected.value.size(); ++i) {
      const Noise& noise = expected.noise[i];
      const bool is_fixed = expected.value[i] == 0 || !std::isfinite(expected.value[i]);
      if (!is_fixed || noise.reach != 0 || !noise.bounded()) return false;
    }
    return true;
  }

  /// Gives a checkpoint's verdict to the stages that it covers, and to the whole.
  void pass_on(const StageDiagnosis& stage) {
    const std::vector<std::string>& replayed = stage.replayed;
    for (const std::string& name : replayed) {
      StageDiagnosis& inner = result_.stages[*graphs_.find_stage(name)];
      if (inner.checked || inner.fault) continue;
      if (stage.verdict == Verdict::rounding) inner.verdict = Verdict::rounding;
      if (stage.fault && stage.fault->stage == name) {
        inner.verdict = Verdict::fault;
        inner.fault = stage.fault;
      }
    }
    if (result_.first_fault || stage.verdict == Verdict::rounding) return;
    result_.first_fault = stage.fault;
    if (stage.fault) result_.dump_next.clear();
    if (replayed.size() > 1 && stage.source.empty() && result_.dump_next.empty() &&
        (!stage.fault || !is_located(*stage.fault))) {
      result_.dump_next = replayed[replayed.size() - 2];
    }
  }

  static bool is_located(const Fault& fault) {
    return fault.cause != Cause::unknown && fault.cause != Cause::region &&
           fault.cause != Cause::accumulator && fault.cause != Cause::non_finite &&
           std::ranges::all_of(fault.ties,
                               [&](const Explanation& tie) { return tie.stage == fault.stage; });
  }

  const Case& case_;
  const DiagnoseOptions& options_;
  StageGraphs graphs_;
  References references_;
  std::size_t first_judged_ = 0;
  StageGraphs::Known known_;
  Diagnosis result_;
};

}  // namespace
}  // namespace detail::diagnosis

Diagnosis diagnose(const Case& input, const DiagnoseOptions& options) {
  const detail::DefaultFloatFlags flags;
  validate(input);
  const detail::diagnosis::GridMemory memory;
  return detail::diagnosis::Engine(input, options).run();
}

}  // namespace fewbits
