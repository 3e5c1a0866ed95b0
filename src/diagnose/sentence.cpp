#include "diagnose/sentence.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/text.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// The user's own line, where the stage was recorded from one.
const std::string& place_of(const Explanation& explanation) {
  return explanation.source.empty() ? explanation.stage : explanation.source;
}

std::string fault_sentence(const Diagnosis& diagnosis) {
  const Fault& fault = *diagnosis.first_fault;
  std::string text = fmt::format("{}: {}", place_of(fault), fault.detail);
  switch (fault.cause) {
    case Cause::k_tail: text += "; with them left out, the rest is rounding"; break;
    case Cause::missing_bias: text += "; without it, the rest is rounding"; break;
    case Cause::non_finite:
    case Cause::region: text += "; the rest is rounding"; break;
    case Cause::unknown: text += "; no known cause fits"; break;
    case Cause::accumulator: break;
    default: text += "; with that, the rest is rounding"; break;
  }
  if (!fault.ties.empty()) {
    text +=
        fmt::format(" (or, equally well, {}: {})", place_of(fault.ties[0]), fault.ties[0].detail);
  }
  if (!diagnosis.dump_next.empty()) {
    text += fmt::format("; it may arise in a stage without a checkpoint, so dump {} next",
                        diagnosis.dump_next);
  }
  return text;
}

std::string undecided_sentence(const Diagnosis& diagnosis) {
  const auto stage = std::ranges::find_if(diagnosis.stages, [](const StageDiagnosis& each) {
    return each.checked && each.verdict == Verdict::undecided;
  });
  if (std::max(stage->unjudged, stage->nan_count) == element_count(stage->shape)) {
    return fmt::format("{}: undecided, since {} leaves nothing to judge", stage->name,
                       stage->near_ties > 0 ? "a near tie on the way"
                                            : "a NaN, an Inf or a legal overflow on the way");
  }
  const double blind = stage->blind_spot.scale_error;
  const std::string unseen = blind < 1 ? fmt::format("an error of {:.2g}%", 100 * blind)
                                       : "even an error as large as the result";
  const char* advice =
      stage->source.empty()
          ? "try a shorter k, smaller values or a wider accumulator"
          : "check a smaller part, use better conditioned inputs, or state a wider `working`";
  return fmt::format(
      "{}: undecided, since the permitted arithmetic is so noisy here that {} could pass, and "
      "must_see is {:g}%; {}",
      stage->name, unseen, 100 * diagnosis.must_see,
      diagnosis.dump_next.empty() ? advice : fmt::format("dump {} next", diagnosis.dump_next));
}

/// A pass says what it did not check.
std::string gaps_text(const Diagnosis& diagnosis) {
  std::size_t near_ties = 0;
  std::size_t others = 0;
  std::vector<std::string_view> uncovered;
  for (const StageDiagnosis& stage : diagnosis.stages) {
    near_ties += stage.near_ties;
    others += stage.unjudged - stage.near_ties;
    if (!stage.checked && stage.verdict == Verdict::undecided && !stage.against_reference)
      uncovered.emplace_back(stage.name);
  }
  std::string text;
  if (near_ties > 0)
    text += fmt::format("; not judged, since a near tie may go either way: {}",
                        counted(near_ties, "element"));
  if (others > 0)
    text += fmt::format("; not judged, since a NaN or an overflow on the way is legal: {}",
                        counted(others, "element"));
  if (!uncovered.empty()) {
    text += fmt::format(
        "; no checkpoint covers {}{}", uncovered[0],
        uncovered.size() > 1 ? " and " + counted(uncovered.size() - 1, "more stage") : "");
  }
  return text;
}

std::string rounding_sentence(const Diagnosis& diagnosis) {
  const StageDiagnosis* last = nullptr;
  const StageDiagnosis* crossed = nullptr;
  std::size_t non_finite = 0;
  for (const StageDiagnosis& stage : diagnosis.stages) {
    if (!stage.checked) continue;
    last = &stage;
    if (stage.crossings.explained_rows > 0) crossed = &stage;
    non_finite += stage.nan_count + stage.inf_count;
  }
  const bool is_recorded = !last->source.empty();
  std::string text =
      is_recorded
          ? "no fault: the result is within the rounding noise of the permitted arithmetic"
          : "no fault: every checkpoint is within the rounding noise of the declared arithmetic";
  const std::size_t outside = is_recorded ? 0 : last->against_reference->outside_tolerance;
  // Against a wrong reference, neither crossings nor the tolerance mean anything.
  const bool trusted = std::ranges::none_of(diagnosis.stages, &StageDiagnosis::reference_wrong);
  if (trusted && crossed != nullptr) {
    const Crossings& crossings = crossed->crossings;
    const std::size_t failing = crossed->against_reference->mismatch_rows.size();
    text = fmt::format(
        "no fault: {} fails the tolerance in {}, {}because {} of {} fell on the other side of a "
        "rounding boundary; that is rounding",
        crossed->name, counted(failing, "row"),
        crossings.explain_failing_rows ? ""
                                       : fmt::format("in {} of them ", crossings.explained_rows),
        counted(crossings.count, "value"), crossed->inputs[0]);
  } else if (trusted && outside > 0) {
    text += fmt::format(", although {} fails the tolerance in {}", last->name,
                        counted(outside, "element"));
  }
  if (non_finite > 0)
    text += fmt::format("; the declared arithmetic itself gives {}",
                        counted(non_finite, "non-finite value"));
  return text;
}

}  // namespace

std::string sentence_for(const Diagnosis& diagnosis, const DiagnoseOptions& options) {
  std::string text;
  switch (diagnosis.verdict) {
    case Verdict::fault: text = fault_sentence(diagnosis); break;
    case Verdict::undecided: text = undecided_sentence(diagnosis); break;
    case Verdict::rounding:
      text = rounding_sentence(diagnosis) + (options.from ? "" : gaps_text(diagnosis));
      break;
  }
  const auto wrong = std::ranges::find_if(diagnosis.stages, &StageDiagnosis::reference_wrong);
  if (wrong != diagnosis.stages.end()) {
    text += wrong->source.empty()
                ? fmt::format("; the reference of {} is itself wrong", wrong->name)
                : "; the reference is itself far from its exact value, so it rounds in the wrong "
                  "place or is unstable";
  }
  if (options.from) text += fmt::format(" (taking {} as given)", *options.from);
  return text;
}

}  // namespace fewbits::detail::diagnosis
