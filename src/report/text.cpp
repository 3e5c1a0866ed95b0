#include "core/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "fewbits/report.hpp"
#include "report/table.hpp"
#include "report/wording.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

void add_stage_rows(const StageDiagnosis& stage, std::vector<Row>& rows) {
  const std::size_t first = rows.size();
  const auto add_figures = [&](const char* against, const std::optional<ErrorFigures>& figures) {
    if (!figures) return;
    Row& row = rows.emplace_back(Row{"", "", against});
    for (const std::string& cell : figure_cells(*figures)) row.push_back(cell);
  };
  add_figures("reference", stage.against_reference);
  add_figures("replay", stage.against_replay);
  if (stage.against_replay) rows.back().push_back(short_number(stage.rms_over_noise));
  if (rows.size() == first) rows.push_back({"", "", "-"});
  rows[first][0] = printable(stage.name);
  rows[first][1] = verdict_text(stage);
}

void add_histogram(const std::vector<std::size_t>& histogram, std::vector<Row>& rows) {
  constexpr std::size_t kBinsPerLine = 4;
  std::vector<std::string> bins;
  for (std::size_t bin = 0; bin < histogram.size(); ++bin) {
    if (histogram[bin] == 0) continue;
    const std::uint64_t last = bin == 0 ? 0 : std::uint64_t{1} << (bin - 1);
    const std::string steps =
        bin <= 2 ? std::to_string(last) : fmt::format("{}-{}", last / 2 + 1, last);
    bins.push_back(fmt::format("{} at {}", histogram[bin], steps));
  }
  for (std::size_t first = 0; first < bins.size(); first += kBinsPerLine) {
    const auto line = std::span(bins).subspan(first, std::min(kBinsPerLine, bins.size() - first));
    rows.push_back({"", detail::joined(line)});
  }
}

std::string sentence_of(const Comparison& comparison) {
  const std::size_t size = element_count(comparison.shape);
  const std::size_t failing = comparison.figures.outside_tolerance;
  if (comparison.different == 0) return fmt::format("all {} are equal", counted(size, "element"));
  return fmt::format("{} of {} {}, and {} {} the tolerance", comparison.different,
                     counted(size, "element"), comparison.different == 1 ? "differs" : "differ",
                     failing == 0 ? "none" : std::to_string(failing),
                     failing <= 1 ? "fails" : "fail");
}

}  // namespace
}  // namespace detail

std::string to_text(const Diagnosis& diagnosis) {
  using detail::printable;
  std::vector<detail::Row> rows{{"stage", "verdict", "against"}};
  rows[0].insert(rows[0].end(), detail::kFigureTitles.begin(), detail::kFigureTitles.end());
  rows[0].emplace_back("error/noise");
  std::string notes;
  const StageDiagnosis* last_checked = nullptr;
  for (const StageDiagnosis& stage : diagnosis.stages) {
    if (!detail::is_listed(stage)) continue;
    detail::add_stage_rows(stage, rows);
    for (const std::string& clause : detail::findings(stage)) {
      notes += printable(stage.name + ": " + clause) + '\n';
    }
    if (stage.checked) last_checked = &stage;
  }
  if (diagnosis.verdict == Verdict::rounding && last_checked != nullptr) {
    notes += printable(last_checked->name) + ": " +
             detail::blind_spot_text(last_checked->blind_spot) + '\n';
  }
  return printable(diagnosis.sentence) + "\n\n" + detail::table_text(rows, 3) +
         (notes.empty() ? "" : '\n' + notes);
}

std::string to_text(const Comparison& comparison) {
  using detail::short_number;
  const ErrorFigures& figures = comparison.figures;
  std::vector<detail::Row> rows{{"shape", detail::shape_text(comparison.shape)}};
  const auto add = [&](const char* title, std::string value) {
    rows.push_back({title, std::move(value)});
  };
  if (figures.nan_count + figures.inf_count > 0) {
    add("not finite", fmt::format("{} NaN and {} Inf", figures.nan_count, figures.inf_count));
  }
  if (comparison.different > 0) {
    const UlpDistance& ulp = comparison.ulp;
    add(figures.outside_tolerance > 0 ? "failing" : "differing", comparison.pattern.description);
    add("tolerance", detail::tolerance_text(comparison.tolerance));
    add("error",
        fmt::format("max {}, rms {}", short_number(figures.max_abs), short_number(figures.rms)));
    add("cosine", fmt::format("{:.6f}, worst row {:.6f}", figures.cosine, figures.min_row_cosine));
    add("ULP", fmt::format("max {}, mean {}, in {}", short_number(ulp.max), short_number(ulp.mean),
                           ulp.format.to_string()));
    detail::add_histogram(ulp.histogram, rows);
    add("factor", fmt::format("actual = {:.6g} * reference leaves an rms error of {}",
                              comparison.factor, short_number(comparison.rms_after_factor)));
  }
  return detail::sentence_of(comparison) + "\n\n" + detail::table_text(rows, 2);
}

}  // namespace fewbits
