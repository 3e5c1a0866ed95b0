#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "io/stored.hpp"

namespace fewbits::detail {

inline constexpr std::string_view kGgufMagic = "GGUF";

struct GgufShard {
  /// Sorted by name. One of a type that we do not read has a `fault`.
  std::vector<FileTensor> tensors{};
  /// Where it is part of a split model: which part, counted from 0, and of how much.
  std::size_t number = 0;
  std::size_t shard_count = 1;
  std::optional<std::size_t> tensor_count{};
};

GgufShard read_gguf_shard(const Bytes& file);

/// The whole model that a file is, or is a shard of. With a key, other shards may be missing.
TensorFile read_gguf(const std::filesystem::path& path, const Bytes& file,
                     const std::optional<std::string>& key, Access access);

/// "NAME" of "NAME-00001-of-00003.gguf", and otherwise the file's name.
std::string gguf_model_name(const std::filesystem::path& path);

}  // namespace fewbits::detail
