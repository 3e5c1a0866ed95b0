#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/text.hpp"
#include "fewbits/report.hpp"
#include "fewbits/runtime.hpp"
#include "report/charts.hpp"
#include "report/style.hpp"
#include "report/wording.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kMostCrossingsListed = 100;
constexpr std::size_t kMostCrossingsUnfolded = 12;

/// Everything that may hold a user's text goes through this.
std::string escaped(std::string_view text) {
  std::string html;
  for (const char next : printable(text)) {
    switch (next) {
      case '&': html += "&amp;"; break;
      case '<': html += "&lt;"; break;
      case '>': html += "&gt;"; break;
      case '"': html += "&quot;"; break;
      default: html += next;
    }
  }
  return html;
}

std::string badge(Verdict verdict, std::string_view text) {
  return fmt::format(R"(<span class="badge {}">{}</span>)", to_string(verdict), text);
}

std::string call_text(const StageDiagnosis& stage) {
  return escaped(fmt::format("{}({})", stage.op, detail::joined(stage.inputs)));
}

std::string size_text(const Shape& shape) {
  return shape.empty() ? "scalar" : detail::joined(shape, " &times; ");
}

std::string chain_link(const StageDiagnosis& stage, std::size_t index) {
  const std::string cause = stage.fault ? fmt::format(": {}", to_string(stage.fault->cause)) : "";
  std::string basis = stage.against_reference ? "taken as given" : "no checkpoint";
  if (stage.checked) basis = "error / noise " + short_number(stage.rms_over_noise);
  return fmt::format(
      R"(<a href="#stage{0}" class="{1}{2}"><b>{3}</b><small>{4}</small><em>{5}</em>)"
      "<small>{6}</small></a>\n",
      index, to_string(stage.verdict), stage.checked ? "" : " unchecked", escaped(stage.name),
      call_text(stage), std::string(verdict_text(stage)) + cause, basis);
}

std::string figure(std::string_view title, std::string_view caption, std::string_view picture) {
  return fmt::format("<figure><figcaption><h3>{}</h3><p>{}</p></figcaption>{}</figure>\n", title,
                     caption, picture);
}

std::string charts(const StageDiagnosis& stage) {
  const NoiseMap& map = stage.map;
  if (map.cells.empty()) return {};
  const std::string cell = map.rows_per_cell * map.columns_per_cell == 1
                               ? "A cell is one element"
                               : fmt::format("A cell is the worst of {} &times; {} elements",
                                             map.rows_per_cell, map.columns_per_cell);
  return fmt::format(
      R"(<div class="charts">{}{}</div>)",
      figure("Error over expected noise",
             fmt::format("{}. RMS {}, largest {}.", cell, short_number(stage.rms_over_noise),
                         short_number(stage.max_over_noise)),
             map_chart(stage) + map_legend()),
      figure("Elements by size of error",
             "Bars are observed. The line is what the noisiest legal order would give.",
             histogram_chart(stage.histogram)));
}

std::string table(std::span<const std::string_view> titles, std::string_view first_title,
                  std::string_view rows) {
  return fmt::format(
      R"(<div class="scroll"><table><tr><th>{}</th><th>{}</th></tr>{}</table></div>)", first_title,
      detail::joined(titles, "</th><th>"), rows);
}

std::string figures_table(const StageDiagnosis& stage) {
  std::string rows;
  const auto add = [&](const char* against, const std::optional<ErrorFigures>& figures) {
    if (!figures) return;
    rows += fmt::format("<tr><td>{}</td><td>{}</td></tr>\n", against,
                        detail::joined(figure_cells(*figures), "</td><td>"));
  };
  add(stage.reference_given ? "the given reference" : "a computed reference",
      stage.against_reference);
  add("the replay", stage.against_replay);
  return rows.empty() ? "" : table(kFigureTitles, "against", rows);
}

std::string crossings_part(const StageDiagnosis& stage) {
  const Crossings& crossings = stage.crossings;
  if (crossings.count == 0) return {};
  const std::size_t listed = std::min(crossings.listed.size(), kMostCrossingsListed);
  std::string rows;
  for (const Crossing& crossing : std::span(crossings.listed).first(listed)) {
    rows += fmt::format(
        "<tr><td>[{}, {}]</td><td>{:.7g}</td><td>{:.7g}</td><td>{:.7g}</td><td>{:.7g}</td></tr>\n",
        crossing.row, crossing.column, crossing.actual, crossing.reference, crossing.actual_cast,
        crossing.reference_cast);
  }
  constexpr std::array<std::string_view, 4> kTitles{"actual", "reference", "actual, cast",
                                                    "reference, cast"};
  const std::string caption = fmt::format(
      "Values of <code>{}</code> that lie on the other side of a rounding boundary than the "
      "reference's. Each one moves a whole row of this product.",
      escaped(stage.inputs.front()));
  const std::string summary = listed == crossings.count
                                  ? counted(listed, "crossing")
                                  : fmt::format("The first {} of {}", listed, crossings.count);
  return fmt::format(
      R"(<div class="crossings">{}<details{}><summary>{}</summary>{}</details></div>)",
      figure("Crossings", caption, R"(<div class="scroll">)" + crossings_chart(stage) + "</div>"),
      listed <= kMostCrossingsUnfolded ? " open" : "", summary, table(kTitles, "element", rows));
}

std::string section(const StageDiagnosis& stage, std::size_t index) {
  std::string html =
      fmt::format(R"(<section id="stage{}"><div class="title"><h2>{}</h2>{})"
                  R"(<span class="soft"><code>{}</code> &rarr; {}</span></div>)",
                  index, escaped(stage.name), badge(stage.verdict, verdict_text(stage)),
                  call_text(stage), size_text(stage.shape));
  if (stage.fault) {
    html += fmt::format(R"(<p class="cause"><code>{}</code> {}</p>)", to_string(stage.fault->cause),
                        escaped(stage.fault->detail));
  }
  if (!stage.checked) html += R"(<p class="soft">Not judged by a checkpoint of its own.</p>)";
  std::vector<std::string> clauses = findings(stage);
  if (stage.checked && stage.verdict == Verdict::rounding) {
    clauses.push_back(blind_spot_text(stage.blind_spot));
  }
  std::string items;
  for (const std::string& clause : clauses) items += "<li>" + escaped(clause) + "</li>\n";
  if (!items.empty()) html += "<ul>" + items + "</ul>";
  return html + charts(stage) + figures_table(stage) + crossings_part(stage) + "</section>\n";
}

/// The checkpoint that the verdict rests on, which the page shows first.
std::size_t telling_stage(const Diagnosis& diagnosis) {
  std::size_t telling = 0;
  bool crossed = false;
  for (std::size_t i = 0; i < diagnosis.stages.size(); ++i) {
    const StageDiagnosis& stage = diagnosis.stages[i];
    if (!stage.checked || stage.verdict != diagnosis.verdict) continue;
    if (stage.verdict != Verdict::rounding) return i;
    if (!crossed || stage.crossings.explained_rows > 0) telling = i;
    crossed = crossed || stage.crossings.explained_rows > 0;
  }
  return telling;
}

}  // namespace
}  // namespace detail

std::string to_html(const Diagnosis& diagnosis) {
  using detail::escaped;
  std::string chain;
  std::string sections;
  const std::size_t telling = detail::telling_stage(diagnosis);
  for (std::size_t i = 0; i < diagnosis.stages.size(); ++i) {
    if (!detail::is_listed(diagnosis.stages[i])) continue;
    chain += detail::chain_link(diagnosis.stages[i], i);
    sections.insert(i == telling ? 0 : sections.size(), detail::section(diagnosis.stages[i], i));
  }
  const std::string_view verdict = to_string(diagnosis.verdict);
  return fmt::format(
      R"(<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{verdict}: {sentence}</title>
<style>{style}</style>
</head>
<body>
<header><div class="title">{badge}<span class="soft">fewbits diagnose</span></div>
<h1>{sentence}</h1></header>
<nav>
{chain}</nav>
<main>
{sections}</main>
<footer>
<p>The <b>replay</b> computes a stage in float64 from the device's own inputs, so that differences
from upstream drop out. The <b>expected noise</b> follows, for each element, from the declared
formats and accumulator; a healthy device's root mean square is at most about 1.
An element is <b>failing</b> if it is off by more than {tolerance}, which decides no verdict.</p>
<p>fewbits {version}</p>
</footer>
</body>
</html>
)",
      fmt::arg("verdict", verdict), fmt::arg("sentence", escaped(diagnosis.sentence)),
      fmt::arg("style", detail::kStyleSheet),
      fmt::arg("badge", detail::badge(diagnosis.verdict, verdict)), fmt::arg("chain", chain),
      fmt::arg("sections", sections),
      fmt::arg("tolerance", detail::tolerance_text(diagnosis.tolerance)),
      fmt::arg("version", version()));
}

}  // namespace fewbits
