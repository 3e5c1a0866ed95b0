#include "io/model_folder.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "core/fail.hpp"
#include "io/gguf.hpp"
#include "io/open.hpp"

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
  if (file) return *file;
  std::map<std::string, std::filesystem::path> models;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    if (ending_of(entry.path()) != ".gguf") continue;
    std::filesystem::path& first = models[gguf_model_name(entry.path())];
    if (first.empty() || entry.path() < first) first = entry.path();
  }
  if (models.size() == 1) return models.begin()->second;
  fail("{} is a folder {}; name a file in it", quote(folder.string()),
       models.empty() ? "without model.safetensors or its index, or a GGUF file"
                      : "with several GGUF models");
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

}  // namespace fewbits::detail
