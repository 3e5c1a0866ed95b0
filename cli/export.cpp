#include "convert/export.hpp"

#include <memory>

#include "command.hpp"
#include "file_input.hpp"
#include "report/models.hpp"

namespace fewbits::cli {
namespace {

struct ExportSettings {
  std::string model;
  std::string folder;
  std::string to;
  ExportOptions options;
  std::optional<std::string> json;
};

Exit run_export(const ExportSettings& settings, Outputs& outputs) {
  const Export result = detail::export_with_progress(settings.model, settings.folder, settings.to,
                                                     settings.options, terminal_progress());
  outputs.report(detail::export_report(result, settings.model, settings.folder), settings.json);
  return Exit::success;
}

}  // namespace

Command export_command() {
  const auto settings = std::make_shared<ExportSettings>();
  return {"export",
          "Write a quantised model that transformers and vLLM load",
          {{"MODEL", &settings->model, "A folder with config.json and safetensors", true, "FOLDER"},
           {"FOLDER", &settings->folder, "A new or empty folder", true, "FOLDER"},
           {"--to", &settings->to,
            "A number type, such as e4m3fn@auto-row, int4,group=128 or nvfp4", true, "TYPE"},
           {"--skip", &settings->options.skip, "Leave the tensors or modules that match", false,
            "PATTERN"},
           json_argument(settings->json)},
          [settings](Outputs& outputs) { return run_export(*settings, outputs); }};
}

}  // namespace fewbits::cli
