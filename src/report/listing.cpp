#include "report/listing.hpp"

#include <algorithm>
#include <cmath>

#include "core/json.hpp"
#include "core/sorting.hpp"
#include "core/text.hpp"
#include "report/table.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

std::string name_text(const std::string& name) { return name.empty() ? "-" : printable(name); }

double share(std::size_t count, const ValueStatistics& values) {
  return static_cast<double>(count) / static_cast<double>(values.finite_count());
}

std::string percent_text(double share) {
  return share == 0 ? "0" : fmt::format("{:.3g}%", 100 * share);
}

Row damage_row(std::string label, const CastDamage& damage, const ValueStatistics& values) {
  const double snr = damage.snr_db(values);
  return {std::move(label), snr == INFINITY ? "exact" : fmt::format("{:.1f}", snr),
          percent_text(share(damage.underflow_count, values)),
          percent_text(share(damage.clip_count, values))};
}

Json damage_json(const NumberType& type, const CastDamage& damage, const ValueStatistics& values) {
  return {{"format", type.to_string()},
          {"snr_db", json_number(damage.snr_db(values))},
          {"underflow", share(damage.underflow_count, values)},
          {"clip", share(damage.clip_count, values)}};
}

/// One candidate over all the floating-point tensors together.
struct Overall {
  std::size_t candidate;
  CastDamage damage{};
  ValueStatistics values{};
};

/// Worst first; none if there is nothing to cast.
std::vector<Overall> overall_figures(const Survey& survey) {
  std::vector<Overall> figures;
  for (const SurveyedTensor& tensor : survey.tensors) {
    for (std::size_t i = 0; i < tensor.damage.size(); ++i) {
      if (i == figures.size()) figures.push_back({i});
      figures[i].damage.add(tensor.damage[i]);
      figures[i].values.add(tensor.values);
    }
  }
  sort_by(figures, [](const Overall& all) { return all.damage.snr_db(all.values); });
  return figures;
}

std::string ranges_text(const Survey& survey) {
  std::vector<Row> rows{{"tensor", "type", "shape", "min", "max", "rms", "NaN", "Inf"}};
  std::size_t bytes = 0;
  for (const SurveyedTensor& tensor : survey.tensors) {
    const ValueStatistics& values = tensor.values;
    const auto figure = [&](double value) {
      return values.finite_count() > 0 ? fmt::format("{:.5g}", value) : "-";
    };
    rows.push_back({name_text(tensor.name), tensor.type, shape_text(tensor.shape),
                    figure(values.min), figure(values.max), figure(values.rms()),
                    std::to_string(values.nan_count), std::to_string(values.inf_count)});
    bytes += tensor.bytes;
  }
  return table_text(rows, 3) +
         fmt::format("{}, {}\n", counted(survey.tensors.size(), "tensor"), bytes_text(bytes));
}

std::vector<const SurveyedTensor*> worst_first(const Survey& survey, std::size_t candidate) {
  std::vector<const SurveyedTensor*> tensors;
  for (const SurveyedTensor& tensor : survey.tensors) {
    if (!tensor.damage.empty()) tensors.push_back(&tensor);
  }
  sort_by(tensors, [&](const SurveyedTensor* tensor) {
    return tensor->damage[candidate].snr_db(tensor->values);
  });
  return tensors;
}

Json tensor_json(const SurveyedTensor& tensor, const std::vector<NumberType>& candidates) {
  const ValueStatistics& values = tensor.values;
  const auto figure = [&](double value) {
    return values.finite_count() > 0 ? json_number(value) : Json();
  };
  Json formats = Json::array();
  for (std::size_t i = 0; i < tensor.damage.size(); ++i) {
    formats.push_back(damage_json(candidates[i], tensor.damage[i], values));
  }
  return {{"name", tensor.name},
          {"dtype", tensor.type},
          {"shape", tensor.shape},
          {"bytes", tensor.bytes},
          {"min", figure(values.min)},
          {"max", figure(values.max)},
          {"mean", figure(values.mean())},
          {"rms", figure(values.rms())},
          {"nan_count", values.nan_count},
          {"inf_count", values.inf_count},
          {"zero_count", values.zero_count},
          {"formats", std::move(formats)}};
}

std::string outside_range_text(const Conversion& conversion) {
  const auto is_outside = [](const ConvertedTensor& tensor) {
    return tensor.outside_range.has_value();
  };
  const auto first = std::ranges::find_if(conversion.tensors, is_outside);
  if (first == conversion.tensors.end()) return {};
  return fmt::format("Outside the type's range: {}, such as {}: {}\n",
                     counted(std::ranges::count_if(conversion.tensors, is_outside), "tensor"),
                     first->name.empty() ? "this one" : quote(first->name),
                     first->outside_range.value_or(""));
}

std::string conversion_text(const Conversion& conversion, const std::string& output) {
  const auto cast = static_cast<std::size_t>(
      std::ranges::count(conversion.tensors, true, &ConvertedTensor::cast));
  std::size_t before = 0;
  for (const ConvertedTensor& tensor : conversion.tensors) before += tensor.bytes_before;
  return fmt::format("Cast {} to {}{}, and copied {}: {} -> {} in {}\n", counted(cast, "tensor"),
                     conversion.to->to_string(),
                     conversion.as_real_values ? " (stored as float32 values)" : "",
                     conversion.tensors.size() - cast, bytes_text(before),
                     bytes_text(conversion.file_bytes), printable(output)) +
         outside_range_text(conversion);
}

std::string conversion_json(const Conversion& conversion, const std::string& input,
                            const std::string& output) {
  Json tensors = Json::array();
  for (const ConvertedTensor& tensor : conversion.tensors) {
    tensors.push_back({{"name", tensor.name},
                       {"shape", tensor.shape},
                       {"from", tensor.from},
                       {"cast", tensor.cast},
                       {"bytes_before", tensor.bytes_before},
                       {"bytes_after", tensor.bytes_after}});
    if (tensor.outside_range) tensors.back()["outside_range"] = *tensor.outside_range;
  }
  return json_text({{"version", kCommandJsonVersion},
                    {"input", input},
                    {"output", output},
                    {"to", conversion.to->to_string()},
                    {"file_bytes", conversion.file_bytes},
                    {"tensors", std::move(tensors)}});
}

std::string survey_text(const Survey& survey, std::size_t worst) {
  std::vector<Row> rows{{"format, worst first", "SNR (dB)", "underflow", "clip"}};
  for (const Overall& all : overall_figures(survey)) {
    rows.push_back(
        damage_row(survey.candidates[all.candidate].to_string(), all.damage, all.values));
    const std::vector<const SurveyedTensor*> tensors = worst_first(survey, all.candidate);
    if (survey.tensors.size() == 1 || all.damage.squared_error == 0) continue;
    for (std::size_t i = 0; i < std::min(worst, tensors.size()); ++i) {
      rows.push_back(damage_row("  " + name_text(tensors[i]->name),
                                tensors[i]->damage[all.candidate], tensors[i]->values));
    }
  }
  return ranges_text(survey) + (rows.size() > 1 ? '\n' + table_text(rows, 1) : "");
}

std::string survey_json(const Survey& survey, const std::string& input) {
  Json formats = Json::array();
  for (const Overall& all : overall_figures(survey)) {
    formats.push_back(damage_json(survey.candidates[all.candidate], all.damage, all.values));
  }
  Json tensors = Json::array();
  for (const SurveyedTensor& tensor : survey.tensors) {
    tensors.push_back(tensor_json(tensor, survey.candidates));
  }
  return json_text({{"version", kCommandJsonVersion},
                    {"input", input},
                    {"formats", std::move(formats)},
                    {"tensors", std::move(tensors)}});
}

}  // namespace

CommandReport conversion_report(const Conversion& conversion, const std::string& input,
                                const std::string& output) {
  return {conversion_text(conversion, output), conversion_json(conversion, input, output)};
}

CommandReport survey_report(const Survey& survey, const std::string& input, std::size_t worst) {
  return {survey_text(survey, worst), survey_json(survey, input)};
}

}  // namespace fewbits::detail
