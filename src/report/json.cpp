#include "core/json.hpp"

#include <algorithm>
#include <span>

#include "core/text.hpp"
#include "fewbits/report.hpp"

namespace fewbits {
namespace {

using detail::Json;
using detail::json_number;

constexpr int kResultVersion = 1;
constexpr std::size_t kLongestList = 1000;

constexpr detail::Names<Pattern::Kind, 7> kPatternNames{
    {{"none", Pattern::Kind::none},
     {"elements", Pattern::Kind::elements},
     {"rows", Pattern::Kind::rows},
     {"columns", Pattern::Kind::columns},
     {"tiles", Pattern::Kind::tiles},
     {"scattered", Pattern::Kind::scattered},
     {"everywhere", Pattern::Kind::everywhere}}};

template <class T>
std::span<const T> capped(const std::vector<T>& list) {
  return std::span(list).first(std::min(list.size(), kLongestList));
}

void add_list(Json& json, const char* key, const char* count_key,
              const std::vector<std::size_t>& list) {
  json[key] = std::vector(capped(list).begin(), capped(list).end());
  json[count_key] = list.size();
}

Json json_of(const Tolerance& tolerance) {
  return {{"absolute", tolerance.absolute}, {"relative", tolerance.relative}};
}

Json json_of(const ErrorFigures& figures) {
  Json json;
  json["max_abs"] = json_number(figures.max_abs);
  json["rms"] = json_number(figures.rms);
  json["outside_tolerance"] = figures.outside_tolerance;
  add_list(json, "mismatch_rows", "mismatch_row_count", figures.mismatch_rows);
  json["cosine"] = json_number(figures.cosine);
  json["min_row_cosine"] = json_number(figures.min_row_cosine);
  return json;
}

Json json_of(const Pattern& pattern) {
  Json json;
  json["kind"] = detail::name_of(kPatternNames, pattern.kind);
  json["description"] = pattern.description;
  json["count"] = pattern.count;
  add_list(json, "rows", "row_count", pattern.rows);
  add_list(json, "columns", "column_count", pattern.columns);
  return json;
}

Json json_of(const Explanation& explanation) {
  Json json;
  json["stage"] = explanation.stage;
  json["cause"] = to_string(explanation.cause);
  json["detail"] = explanation.detail;
  json["source"] = explanation.source.empty() ? Json() : Json(explanation.source);
  return json;
}

Json json_of(const Fault& fault) {
  Json json = json_of(static_cast<const Explanation&>(fault));
  json["ties"] = Json::array();
  for (const Explanation& tie : fault.ties) json["ties"].push_back(json_of(tie));
  json["pattern"] = json_of(fault.pattern);
  return json;
}

Json json_of(const Crossings& crossings) {
  Json json;
  json["count"] = crossings.count;
  add_list(json, "rows", "row_count", crossings.rows);
  json["indices"] = Json::array();
  for (const Crossing& crossing : capped(crossings.listed)) {
    json["indices"].push_back(Json::array({crossing.row, crossing.column}));
  }
  json["explained_rows"] = crossings.explained_rows;
  json["explain_failing_rows"] = crossings.explain_failing_rows;
  return json;
}

template <class T>
Json json_of(const std::optional<T>& value) {
  return value ? json_of(*value) : Json();
}

Json json_of(const BlindSpot& blind_spot) {
  return {{"scale_error", json_number(blind_spot.scale_error)},
          {"element_error", json_number(blind_spot.element_error)}};
}

Json json_of(const StageDiagnosis& stage) {
  Json json;
  json["name"] = stage.name;
  json["op"] = stage.op;
  json["inputs"] = stage.inputs;
  json["shape"] = stage.shape;
  json["verdict"] = to_string(stage.verdict);
  json["checked"] = stage.checked;
  json["replayed"] = stage.replayed;
  json["fault"] = json_of(stage.fault);
  json["against_reference"] = json_of(stage.against_reference);
  json["against_replay"] = json_of(stage.against_replay);
  json["reference_given"] = stage.reference_given;
  json["reference_wrong"] = stage.reference_wrong;
  json["crossings"] = json_of(stage.crossings);
  json["nan_count"] = stage.nan_count;
  json["inf_count"] = stage.inf_count;
  json["rms_over_noise"] = stage.checked ? json_number(stage.rms_over_noise) : Json();
  json["max_over_noise"] = stage.checked ? json_number(stage.max_over_noise) : Json();
  json["beyond_noise"] = stage.beyond_noise;
  json["unjudged"] = stage.unjudged;
  json["near_ties"] = stage.near_ties;
  json["blind_spot"] = stage.checked ? json_of(stage.blind_spot) : Json();
  json["matching_devices"] = stage.matching_devices;
  json["notes"] = stage.notes;
  return json;
}

Json json_of(const UlpDistance& ulp) {
  Json json;
  json["format"] = ulp.format.to_string();
  json["max"] = json_number(ulp.max);
  json["mean"] = json_number(ulp.mean);
  json["histogram"] = ulp.histogram;
  return json;
}

}  // namespace

std::string to_json(const Diagnosis& diagnosis) {
  Json json;
  json["version"] = kResultVersion;
  json["verdict"] = to_string(diagnosis.verdict);
  json["sentence"] = diagnosis.sentence;
  json["first_fault"] = json_of(diagnosis.first_fault);
  json["dump_next"] = diagnosis.dump_next.empty() ? Json() : Json(diagnosis.dump_next);
  json["must_see"] = json_number(diagnosis.must_see);
  json["tolerance"] = json_of(diagnosis.tolerance);
  json["stages"] = Json::array();
  for (const StageDiagnosis& stage : diagnosis.stages) json["stages"].push_back(json_of(stage));
  return detail::json_text(json);
}

std::string to_json(const Comparison& comparison) {
  Json json;
  json["version"] = kResultVersion;
  json["shape"] = comparison.shape;
  json["tolerance"] = json_of(comparison.tolerance);
  json["different"] = comparison.different;
  json.update(json_of(comparison.figures));
  json["nan_count"] = comparison.figures.nan_count;
  json["inf_count"] = comparison.figures.inf_count;
  json["ulp"] = json_of(comparison.ulp);
  json["factor"] = json_number(comparison.factor);
  json["rms_after_factor"] = json_number(comparison.rms_after_factor);
  json["pattern"] = json_of(comparison.pattern);
  return detail::json_text(json);
}

}  // namespace fewbits
