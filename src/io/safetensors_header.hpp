#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <string_view>

#include "io/stored.hpp"

// The JSON texts of safetensors files, to and from plain data. Only types are checked here.
namespace fewbits::detail {

struct HeaderEntry {
  std::string dtype;
  Shape shape;
  std::size_t begin = 0;
  std::size_t end = 0;
};

struct SafetensorsHeader {
  std::map<std::string, HeaderEntry> tensors;
  Metadata metadata;
};

inline constexpr std::string_view kMetadataKey = "__metadata__";

SafetensorsHeader parse_safetensors_header(std::string_view text);
std::string safetensors_header_text(const SafetensorsHeader& header);

/// The file of each tensor, from a sharded model's index.
std::map<std::string, std::string> parse_shard_index(std::string_view text);

}  // namespace fewbits::detail
