#include "report/models.hpp"

#include <cmath>
#include <map>

#include "core/json.hpp"
#include "core/text.hpp"
#include "report/table.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

std::string export_text(const Export& result, const std::string& output) {
  constexpr std::size_t kNamesShown = 3;
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const ExportedTensor& tensor : result.tensors) {
    by_reason[tensor.left].push_back(printable(tensor.name));
  }
  std::string text = fmt::format("Quantised {} to {}: {} of weights in {}\n",
                                 counted(by_reason[""].size(), "layer"), result.to,
                                 bytes_text(result.bytes), printable(output));
  by_reason.erase("");
  for (const auto& [reason, names] : by_reason) {
    const std::size_t shown = std::min(names.size(), kNamesShown);
    text += fmt::format("Left {} ({}): {}{}\n", counted(names.size(), "tensor"), reason,
                        joined(std::span(names).first(shown)), shown < names.size() ? ", ..." : "");
  }
  for (const std::string& note : result.notes) text += note + '\n';
  return text;
}

Row difference_row(Row words, const Difference& difference) {
  const double snr = difference.snr_db();
  words.insert(words.end(), {snr == INFINITY ? "exact" : fmt::format("{:.1f}", snr),
                             fmt::format("{:.3g}", difference.max_abs),
                             std::to_string(difference.outside_tolerance)});
  return words;
}

Json difference_json(Json json, const Difference& difference) {
  json["snr_db"] = json_number(difference.snr_db());
  json["max_abs"] = json_number(difference.max_abs);
  json["outside_tolerance"] = difference.outside_tolerance;
  json["not_finite"] = difference.not_finite;
  return json;
}

std::string models_text(const ModelComparison& comparison) {
  std::vector<Row> rows{{"tensor, worst first", "actual", "reference", "shape", "SNR (dB)",
                         "max error", "outside tolerance"}};
  for (const ComparedTensor& tensor : comparison.tensors) {
    rows.push_back(difference_row({printable(tensor.name), tensor.actual_type,
                                   tensor.reference_type, shape_text(tensor.shape)},
                                  tensor.difference));
  }
  rows.push_back(
      difference_row({counted(comparison.tensors.size(), "tensor") + " together", "", "", ""},
                     comparison.overall));
  std::string text = table_text(rows, 4);
  for (const UnmatchedTensor& tensor : comparison.unmatched) {
    text += fmt::format("Not compared: {} ({})\n", printable(tensor.name), tensor.cause);
  }
  return text;
}

}  // namespace

CommandReport export_report(const Export& result, const std::string& input,
                            const std::string& output) {
  Json tensors = Json::array();
  for (const ExportedTensor& tensor : result.tensors) {
    tensors.push_back({{"name", tensor.name},
                       {"shape", tensor.shape},
                       {"from", tensor.from},
                       {"cast", tensor.left.empty()}});
    if (!tensor.left.empty()) tensors.back()["left"] = tensor.left;
  }
  return {export_text(result, output), json_text({{"version", kCommandJsonVersion},
                                                  {"input", input},
                                                  {"output", output},
                                                  {"to", result.to},
                                                  {"file_bytes", result.bytes},
                                                  {"files", result.files},
                                                  {"notes", result.notes},
                                                  {"tensors", std::move(tensors)}})};
}

CommandReport models_report(const ModelComparison& comparison, const std::string& actual,
                            const std::string& reference) {
  Json json = difference_json(
      {{"version", kCommandJsonVersion}, {"actual", actual}, {"reference", reference}},
      comparison.overall);
  json["tensors"] = Json::array();
  for (const ComparedTensor& tensor : comparison.tensors) {
    json["tensors"].push_back(difference_json({{"name", tensor.name},
                                               {"shape", tensor.shape},
                                               {"actual", tensor.actual_type},
                                               {"reference", tensor.reference_type}},
                                              tensor.difference));
  }
  json["unmatched"] = Json::array();
  for (const UnmatchedTensor& tensor : comparison.unmatched) {
    json["unmatched"].push_back({{"name", tensor.name}, {"cause", tensor.cause}});
  }
  return {models_text(comparison), json_text(json)};
}

}  // namespace fewbits::detail
