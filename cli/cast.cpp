#include <algorithm>
#include <filesystem>
#include <memory>

#include "command.hpp"
#include "core/fail.hpp"
#include "file_input.hpp"
#include "report/listing.hpp"

namespace fewbits::cli {
namespace {

struct CastSettings {
  FileInput input;
  std::string output;
  std::string to;
  std::optional<std::string> json;
};

/// A file may be cast onto itself only if all of it is written again, and nothing else.
bool is_in_place(const detail::TensorFile& source, const CastSettings& settings) {
  std::error_code absent;
  if (source.is_sharded || !std::filesystem::equivalent(source.path, settings.output, absent))
    return false;
  if (const auto key = TensorLocation::parse(settings.input.location).key) {
    detail::fail(
        "writing one tensor over its own file would lose the others; use --only {} instead",
        detail::quote(*key));
  }
  return true;
}

Exit run_cast(const CastSettings& settings, Outputs& outputs) {
  const auto to = detail::TargetType::parse(settings.to);
  const detail::TensorFile source = settings.input.open();
  const bool in_place = is_in_place(source, settings);
  if (in_place) detail::FileGuard::releases(source.path);
  outputs.declare_tensor("OUT", settings.output);
  const auto chosen = [&](const detail::FileTensor& tensor) {
    return tensor.array.type.is_real() && settings.input.patterns.chooses(tensor.name);
  };
  if (std::ranges::none_of(source.tensors, chosen)) {
    detail::fail("{} has no floating-point tensor to cast; {}",
                 detail::quote(settings.input.location),
                 source.tensors.size() == 1 ? "if it holds codes, state their format with --dtype"
                                            : "check --only and --skip");
  }
  const detail::Conversion result = detail::convert(
      source, settings.output,
      {.to = to, .chosen = chosen, .progress = terminal_progress(), .in_place = in_place});
  outputs.report(detail::conversion_report(result, settings.input.location, settings.output),
                 settings.json);
  return Exit::success;
}

}  // namespace

Command cast_command() {
  const auto settings = std::make_shared<CastSettings>();
  std::vector<Argument> arguments{
      {"IN", &settings->input.location, "A tensor or a model", true, "FILE[:KEY]"},
      {"OUT", &settings->output,
       ".safetensors keeps codes and scales, .npy the real values, and any other ending raw codes",
       true, "FILE"},
      {"--to", &settings->to, "A number type, such as bf16, e4m3fn@auto or mxfp4", true, "TYPE"}};
  settings->input.add_arguments(arguments);
  arguments.push_back(json_argument(settings->json));
  return {"cast", "Convert a tensor or a whole model to a number type", std::move(arguments),
          [settings](Outputs& outputs) { return run_cast(*settings, outputs); }};
}

}  // namespace fewbits::cli
