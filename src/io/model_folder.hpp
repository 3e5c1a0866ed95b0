#pragma once

#include <filesystem>
#include <optional>

// The folders that transformers and its kin load: weights beside a configuration.
namespace fewbits::detail {

/// The weights, or their index. Throws Error if there are none.
std::filesystem::path weights_in(const std::filesystem::path& folder);

/// Whether a loader looks for this name: model.safetensors, its index, its shards, and the like.
bool is_named_like_weights(const std::filesystem::path& file);

std::optional<std::filesystem::path> configuration_beside(const std::filesystem::path& file);

/// Whether the configuration beside a file says that the model is quantised.
bool is_configured_as_quantised(const std::filesystem::path& file);

}  // namespace fewbits::detail
