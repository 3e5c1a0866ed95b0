#include "io/model_folder.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "io/bytes.hpp"
#include "io/limits.hpp"

namespace fewbits::detail {
namespace {

std::optional<std::filesystem::path> first_file_in(const std::filesystem::path& folder,
                                                   std::initializer_list<const char*> names) {
  std::error_code ignored;
  for (const char* name : names) {
    if (std::filesystem::is_regular_file(folder / name, ignored)) return folder / name;
  }
  return {};
}

}  // namespace

std::filesystem::path weights_in(const std::filesystem::path& folder) {
  // In transformers' order: saving a model as one file leaves its old index behind.
  const auto file = first_file_in(folder, {"model.safetensors", "model.safetensors.index.json"});
  if (!file) {
    fail("{} is a folder without model.safetensors or its index; name a file in it",
         quote(folder.string()));
  }
  return *file;
}

bool is_named_like_weights(const std::filesystem::path& file) {
  constexpr std::array<std::string_view, 4> kStems{"model", "adapter_model", "consolidated",
                                                   "diffusion_pytorch_model"};
  const std::string name = file.filename().string();
  return std::ranges::any_of(kStems, [&](std::string_view stem) {
    return name.starts_with(fmt::format("{}.safetensors", stem)) ||
           name.starts_with(fmt::format("{}-0", stem));
  });
}

std::optional<std::filesystem::path> configuration_beside(const std::filesystem::path& file) {
  return first_file_in(file.parent_path(), {"config.json", "adapter_config.json"});
}

bool is_configured_as_quantised(const std::filesystem::path& file) {
  if (first_file_in(file.parent_path(), {"hf_quant_config.json", "quantize_config.json"}))
    return true;
  const auto configuration = configuration_beside(file);
  if (!configuration) return false;
  // Not parsed, since Python writes Infinity and NaN into these files.
  const std::string text =
      normalised(read_bytes(*configuration, Access::read_only).text().substr(0, kLargestJsonBytes));
  constexpr std::array kEntries{R"("quantization_config":{")", R"("compression_config":{")",
                                R"("quantization":{")"};
  return std::ranges::any_of(
      kEntries, [&](const char* entry) { return text.find(entry) != std::string::npos; });
}

}  // namespace fewbits::detail
