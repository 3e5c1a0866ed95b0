#include <algorithm>
#include <filesystem>
#include <memory>

#include "command.hpp"
#include "core/fail.hpp"
#include "core/output_file.hpp"
#include "core/temporary.hpp"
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
void refuse_loss_of_tensors(const detail::TensorFile& source, const CastSettings& settings) {
  const auto is_output = [&](const std::filesystem::path& path) {
    std::error_code absent;
    return std::filesystem::equivalent(path, settings.output, absent);
  };
  if (std::ranges::none_of(source.sources, is_output)) return;
  if (source.sources.size() > 1) {
    detail::fail("{} is part of the sharded model that is being read; write to another file",
                 detail::quote(settings.output));
  }
  if (const auto key = TensorLocation::parse(settings.input.location).key) {
    detail::fail(
        "writing one tensor over its own file would lose the others; use --only {} instead",
        detail::quote(*key));
  }
}

Exit run_cast(const CastSettings& settings) {
  const auto to = detail::TargetType::parse(settings.to);
  const detail::TensorFile source = settings.input.open();
  refuse_loss_of_tensors(source, settings);
  const auto chosen = [&](const detail::FileTensor& tensor) {
    return tensor.array.type.is_real() && settings.input.patterns.chooses(tensor.name);
  };
  if (std::ranges::none_of(source.tensors, chosen)) {
    detail::fail("{} has no floating-point tensor to cast; {}",
                 detail::quote(settings.input.location),
                 source.tensors.size() == 1 ? "if it holds codes, state their format with --dtype"
                                            : "check --only and --skip");
  }
  detail::remove_temporaries_on_signals();
  const detail::Conversion result =
      detail::convert(source, settings.output, {to, chosen, terminal_progress()});
  report(detail::conversion_text(result, settings.output),
         detail::conversion_json(result, settings.input.location, settings.output), settings.json);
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
          [settings] { return run_cast(*settings); }};
}

}  // namespace fewbits::cli
