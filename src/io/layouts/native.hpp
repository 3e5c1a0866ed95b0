#pragma once

#include <string>
#include <vector>

#include "io/safetensors_header.hpp"
#include "io/stored.hpp"

// Our own way to keep any format and its scales in a safetensors file. docs/files.md defines it,
// and it is permanent.
namespace fewbits::detail {

/// The tensor that holds a level: NAME_scale, NAME_scale_2, NAME_zero_point, and so on.
std::string level_name(const std::string& name, const Scheme& scheme, std::size_t level);

/// Gives the tensors the formats and scales that our metadata entry names, and removes that entry.
TensorFile from_native_layout(TensorFile file);

/// One entry of a safetensors header, still without its offsets.
struct StoredPart {
  std::string name;
  StoredArray array;
  HeaderEntry entry;
  /// Whether the entry alone tells what the array is.
  bool is_standard = true;
};

struct StoredParts {
  std::vector<StoredPart> parts;
  Metadata metadata;
};

StoredParts in_native_layout(const TensorFile& plan);

/// Whether a program that ignores our metadata would take the tensor for other values.
bool needs_native_layout(const FileTensor& tensor);

}  // namespace fewbits::detail
