#include "report/wording.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/text.hpp"
#include "measure/pattern.hpp"

namespace fewbits::detail {
namespace {

std::string crossings_text(const StageDiagnosis& stage, std::size_t failing_rows) {
  const Crossings& crossings = stage.crossings;
  std::string found =
      fmt::format("{} of {}, in {}, {} cast to other codes than the reference's",
                  counted(crossings.count, "value"), stage.inputs.front(),
                  counted(crossings.rows.size(), "row"), crossings.count == 1 ? "is" : "are");
  if (failing_rows == 0) return found;
  if (crossings.explain_failing_rows) return found + "; crossings account for every failing row";
  if (crossings.explained_rows == 0) return found + "; crossings account for no failing row";
  return fmt::format("{}; crossings account for {} of {}", found, crossings.explained_rows,
                     counted(failing_rows, "failing row"));
}

void add_fault(const Fault& fault, std::vector<std::string>& clauses) {
  for (const Explanation& tie : fault.ties) {
    clauses.push_back(fmt::format("this fits as well: {} in {}: {}", to_string(tie.cause),
                                  tie.source.empty() ? tie.stage : tie.source, tie.detail));
  }
  if (fault.pattern.count > 0 &&
      fault.detail.find(fault.pattern.description) == std::string::npos) {
    clauses.push_back("beyond the reach of rounding: " + fault.pattern.description);
  }
}

}  // namespace

std::string short_number(double value) {
  if (std::isnan(value)) return "nan";
  const bool whole = std::abs(value) >= 100 && std::abs(value) < 1e6;
  return whole ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}

std::array<std::string, 6> figure_cells(const ErrorFigures& figures) {
  return {short_number(figures.max_abs),
          short_number(figures.rms),
          std::to_string(figures.outside_tolerance),
          std::to_string(figures.mismatch_rows.size()),
          fmt::format("{:.6f}", figures.cosine),
          fmt::format("{:.6f}", figures.min_row_cosine)};
}

std::string tolerance_text(const Tolerance& tolerance) {
  return fmt::format("{:g} + {:g} * |reference|", tolerance.absolute, tolerance.relative);
}

std::string_view verdict_text(const StageDiagnosis& stage) {
  const bool unchecked = !stage.checked && stage.verdict == Verdict::undecided;
  return unchecked ? "unchecked" : to_string(stage.verdict);
}

std::vector<std::string> findings(const StageDiagnosis& stage) {
  std::vector<std::string> clauses;
  if (stage.fault) add_fault(*stage.fault, clauses);
  if (stage.nan_count + stage.inf_count > 0) {
    clauses.push_back(
        fmt::format("the checkpoint holds {} NaN and {} Inf", stage.nan_count, stage.inf_count));
  }
  if (stage.reference_wrong && stage.source.empty()) {
    clauses.emplace_back("the reference is itself wrong: it does not follow from its inputs");
  }
  std::size_t failing_rows = 0;
  // Whoever checks a function has chosen no tolerance, and need not hear of one.
  if (stage.source.empty() && stage.against_reference &&
      !stage.against_reference->mismatch_rows.empty()) {
    const auto& rows = stage.against_reference->mismatch_rows;
    failing_rows = rows.size();
    clauses.push_back(fmt::format("{} {} {} the tolerance against the reference",
                                  failing_rows == 1 ? "row" : "rows", runs_text(rows),
                                  failing_rows == 1 ? "fails" : "fail"));
  }
  if (stage.crossings.count > 0) clauses.push_back(crossings_text(stage, failing_rows));
  if (stage.replayed.size() > 1 && stage.source.empty()) {
    clauses.push_back(fmt::format("this checkpoint covers {}", joined(stage.replayed)));
  }
  if (!stage.matching_devices.empty()) {
    clauses.push_back(
        fmt::format("reproduced bit for bit by {}", joined(stage.matching_devices, "; ")));
  }
  clauses.insert(clauses.end(), stage.notes.begin(), stage.notes.end());
  return clauses;
}

bool is_listed(const StageDiagnosis& stage) {
  return stage.source.empty() || stage.against_reference;
}

std::string blind_spot_text(const BlindSpot& blind_spot) {
  const std::string scale =
      std::isfinite(blind_spot.scale_error)
          ? fmt::format("a scale error under {}%", short_number(100 * blind_spot.scale_error))
          : "any scale error";
  return fmt::format("{}, or one element off by less than {}, would go unseen", scale,
                     short_number(blind_spot.element_error));
}

}  // namespace fewbits::detail
