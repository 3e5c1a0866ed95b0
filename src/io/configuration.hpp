#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "io/json_tree.hpp"

// A model's config.json, and what it says of quantisation. All of these throw Error.
namespace fewbits::detail {

/// As `parse_tree` and its inverse, but with the bare Infinity and NaN that Python writes.
Tree parse_configuration(std::string_view text);
std::string configuration_text(const Tree& configuration);
Tree read_configuration(const std::filesystem::path& path);

/// The settings of the tool that quantised a model, with its name as "quant_method", or null.
Tree quantisation_in(const Tree& configuration);
/// The same from the files beside a model's weights.
Tree quantisation_beside(const std::filesystem::path& weights);
void remove_quantisation(Tree& configuration);

/// Whether the file is one in which a quantiser keeps its settings.
bool holds_quantisation(const std::filesystem::path& file);

/// These give `otherwise` where the key is missing or null.
std::string text_setting(const Tree& settings, const char* key, std::string_view otherwise = {});
bool flag_setting(const Tree& settings, const char* key, bool otherwise);
/// A positive number, or -1, which stands for `Level::kWholeAxis`.
std::size_t size_setting(const Tree& settings, const char* key, std::size_t otherwise);
/// Two positive numbers.
Shape tile_setting(const Tree& settings, const char* key);

}  // namespace fewbits::detail
