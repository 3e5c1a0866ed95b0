#pragma once

#include <filesystem>
#include <optional>

// The folders that transformers and its kin load: weights beside a configuration.
namespace fewbits::detail {

/// The weights, their index, or a shard of the only GGUF model. Throws Error if there are none.
std::filesystem::path weights_in(const std::filesystem::path& folder);

/// Whether a loader looks for this name: model.safetensors, its index, its shards, and the like.
bool is_named_like_weights(const std::filesystem::path& file);

std::optional<std::filesystem::path> configuration_beside(const std::filesystem::path& file);

}  // namespace fewbits::detail
