#include "report/formats.hpp"

#include <memory>

#include "command.hpp"
#include "core/text.hpp"

namespace fewbits::cli {
namespace {

struct FormatsSettings {
  std::optional<std::string> format;
  std::vector<std::string> values;
  std::optional<std::string> json;
};

detail::CommandReport formats_result(const FormatsSettings& settings) {
  if (!settings.format) return detail::presets_report();
  const NumberType type = NumberType::parse(*settings.format);
  std::vector<double> values;
  values.reserve(settings.values.size());
  for (const std::string& text : settings.values)
    values.push_back(detail::parse_number(text, "a value"));
  return detail::number_type_report(type, values);
}

Exit run_formats(const FormatsSettings& settings, Outputs& outputs) {
  outputs.report(formats_result(settings), settings.json);
  return Exit::success;
}

}  // namespace

Command formats_command() {
  const auto settings = std::make_shared<FormatsSettings>();
  return {"formats",
          "List the formats, describe one, or show how values round",
          {{"FORMAT", &settings->format, "A number type, such as e4m3fn or f143@2^-2"},
           {"VALUE", &settings->values, "Values to round, such as 0.1, -1/3 or 2^-10"},
           json_argument(settings->json)},
          [settings](Outputs& outputs) { return run_formats(*settings, outputs); }};
}

}  // namespace fewbits::cli
