#include <memory>
#include <ranges>

#include "command.hpp"
#include "core/fail.hpp"
#include "file_input.hpp"
#include "report/listing.hpp"

namespace fewbits::cli {
namespace {

constexpr const char* kDefaultFormats = "bf16,fp16,e4m3fn,e4m3fn@auto,e5m2@auto,mxfp4,nvfp4";

struct InspectSettings {
  FileInput input;
  std::vector<std::string> formats;
  std::int64_t worst = 5;
  bool stored = false;
  std::optional<std::string> json;
};

/// Commas part both types and their settings, but only a setting has "=".
std::vector<NumberType> candidates_of(std::vector<std::string> words) {
  if (words.empty()) words = {kDefaultFormats};
  std::vector<std::string> texts;
  for (const std::string& word : words) {
    for (const auto piece : std::views::split(word, ',')) {
      const std::string text = detail::normalised(std::string(piece.begin(), piece.end()));
      if (text.find('=') != std::string::npos && !texts.empty()) {
        texts.back() += ',' + text;
      } else if (!text.empty() && text != "none") {
        texts.push_back(text);
      }
    }
  }
  return {texts.begin(), texts.end()};
}

Exit run_inspect(const InspectSettings& settings, Outputs& outputs) {
  if (settings.worst < 0) detail::fail("--worst must not be negative");
  if (settings.stored && !settings.formats.empty() && !candidates_of(settings.formats).empty()) {
    detail::fail("--stored shows codes, which are not values to cast; leave out --formats");
  }
  const auto candidates =
      settings.stored ? std::vector<NumberType>() : candidates_of(settings.formats);
  detail::TensorFile file =
      settings.input.open(settings.stored ? detail::Listing::stored : detail::Listing::logical);
  std::erase_if(file.tensors, [&](const detail::FileTensor& tensor) {
    return !settings.input.patterns.chooses(tensor.name);
  });
  const detail::Survey result = detail::survey(file, candidates, terminal_progress());
  outputs.report(detail::survey_report(result, settings.input.location,
                                       static_cast<std::size_t>(settings.worst)),
                 settings.json);
  return Exit::success;
}

}  // namespace

Command inspect_command() {
  const auto settings = std::make_shared<InspectSettings>();
  std::vector<Argument> arguments{
      {"FILE", &settings->input.location, "A tensor or a model", true, "FILE[:KEY]"},
      {"--formats", &settings->formats,
       fmt::format("The number types to try, or none; by default {}", kDefaultFormats), false,
       "TYPE"},
      {"--worst", &settings->worst, "How many tensors to list under each format"},
      {"--stored", &settings->stored, "List the tensors as stored, with codes and scales apart"}};
  settings->input.add_arguments(arguments);
  arguments.push_back(json_argument(settings->json));
  return {"inspect", "Show a file's tensors, their ranges, and what each format would do to them",
          std::move(arguments),
          [settings](Outputs& outputs) { return run_inspect(*settings, outputs); }};
}

}  // namespace fewbits::cli
