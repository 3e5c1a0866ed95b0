#pragma once

#include <string_view>

#include "io/safetensors_header.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {

/// Whether the bytes begin with a header's length and a JSON object.
bool looks_like_safetensors(std::string_view file);

/// Every tensor as its header entry tells it, sorted by name. A layout ties scales to them.
TensorFile read_safetensors(const Bytes& file);

/// The name of a safetensors type, such as "BF16", or an empty text.
std::string_view safetensors_dtype(const StoredType& type);

}  // namespace fewbits::detail
