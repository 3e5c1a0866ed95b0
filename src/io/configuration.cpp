#include "io/configuration.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "io/limits.hpp"
#include "io/model_folder.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {
namespace {

constexpr std::array<std::string_view, 3> kBareNumbers{"-Infinity", "Infinity", "NaN"};

// MLX's comes first, since it keeps the entry of the model that it converted.
constexpr std::array kQuantisationKeys{"quantization", "quantization_config", "compression_config"};

/// Older tools' own files, and the method that each implies.
constexpr Names<std::string_view, 3> kSettingsFiles{{{"hf_quant_config.json", "modelopt"},
                                                     {"quantize_config.json", "gptq"},
                                                     {"quant_config.json", "awq"}}};

/// A JSON string that stands for a bare number while the tree is in memory.
std::string stand_in(std::string_view number) { return fmt::format(R"("\u0000{}")", number); }

bool is_set(const Tree& settings, const char* key) {
  return settings.contains(key) && !settings[key].is_null();
}

Tree with_method(Tree settings, std::string_view implied) {
  as_object(settings, "the quantisation's settings");
  settings["quant_method"] = normalised(text_setting(settings, "quant_method", implied));
  return settings;
}

}  // namespace

Tree parse_configuration(std::string_view text) {
  if (text.size() > kLargestConfiguration) {
    fail("it has {} bytes, and the limit is {}", text.size(), kLargestConfiguration);
  }
  std::string json;
  for (bool in_string = false; !text.empty();) {
    const auto* bare = std::ranges::find_if(
        kBareNumbers, [&](std::string_view number) { return text.starts_with(number); });
    if (!in_string && bare != kBareNumbers.end()) {
      json += stand_in(*bare);
      text.remove_prefix(bare->size());
      continue;
    }
    const std::string_view letter = text.substr(0, text[0] == '\\' ? 2 : 1);
    in_string = in_string != (letter == "\"");
    json += letter;
    text.remove_prefix(letter.size());
  }
  Tree configuration = parse_tree(json);
  as_object(configuration, "it");
  return configuration;
}

std::string configuration_text(const Tree& configuration) {
  std::string text = configuration.dump(2, ' ', true, Tree::error_handler_t::replace) + '\n';
  for (const std::string_view number : kBareNumbers) {
    const std::string mark = stand_in(number);
    std::string restored;
    std::size_t done = 0;
    for (std::size_t at = 0; (at = text.find(mark, done)) != std::string::npos;) {
      restored.append(text, done, at - done).append(number);
      done = at + mark.size();
    }
    text = restored.append(text, done);
  }
  return text;
}

Tree read_configuration(const std::filesystem::path& path) {
  const Bytes bytes = read_bytes(path, Access::read_only);
  return in_context(quote(path.string()), [&] { return parse_configuration(bytes.text()); });
}

Tree quantisation_in(const Tree& configuration) {
  for (const char* key : kQuantisationKeys) {
    if (!is_set(configuration, key) || configuration[key].empty()) continue;
    const Tree& settings = configuration[key];
    if (!settings.is_object()) continue;
    if (settings.contains("quant_algo")) return with_method(settings, "modelopt");
    if (settings.contains("load_in_4bit")) return with_method(settings, "bitsandbytes");
    return with_method(settings, key == kQuantisationKeys[0] ? "mlx" : "unnamed");
  }
  return is_set(configuration, "text_config") ? quantisation_in(configuration["text_config"])
                                              : Tree();
}

Tree quantisation_beside(const std::filesystem::path& weights) {
  if (const auto path = configuration_beside(weights)) {
    Tree settings = quantisation_in(read_configuration(*path));
    if (!settings.is_null()) return settings;
  }
  for (const auto& [name, method] : kSettingsFiles) {
    std::error_code ignored;
    if (!std::filesystem::is_regular_file(weights.parent_path() / name, ignored)) continue;
    const Tree file = read_configuration(weights.parent_path() / name);
    return with_method(file.contains("quantization") ? file["quantization"] : file, method);
  }
  return {};
}

void remove_quantisation(Tree& configuration) {
  if (!configuration.is_object()) return;
  for (const char* key : kQuantisationKeys) configuration.erase(key);
  if (configuration.contains("text_config")) remove_quantisation(configuration["text_config"]);
}

bool holds_quantisation(const std::filesystem::path& file) {
  return std::ranges::any_of(kSettingsFiles,
                             [&](const auto& named) { return file.filename() == named.first; });
}

std::string text_setting(const Tree& settings, const char* key, std::string_view otherwise) {
  return is_set(settings, key) ? text_field(settings, key) : std::string(otherwise);
}

bool flag_setting(const Tree& settings, const char* key, bool otherwise) {
  return is_set(settings, key) ? flag_field(settings, key) : otherwise;
}

std::size_t size_setting(const Tree& settings, const char* key, std::size_t otherwise) {
  if (!is_set(settings, key)) return otherwise;
  const Tree& value = settings[key];
  if (value.is_number_unsigned() && value > 0 && value <= INT32_MAX) return value;
  if (value != -1) fail("'{}' must be a positive whole number below 2^31", key);
  return Level::kWholeAxis;
}

Shape tile_setting(const Tree& settings, const char* key) {
  Shape tile = sizes_field(settings, key);
  if (tile.size() != 2 || std::ranges::min(tile) == 0 || std::ranges::max(tile) > INT32_MAX) {
    fail("'{}' must be two positive whole numbers below 2^31", key);
  }
  return tile;
}

}  // namespace fewbits::detail
