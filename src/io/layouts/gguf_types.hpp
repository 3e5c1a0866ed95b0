#pragma once

#include <cstdint>
#include <string>

#include "io/stored.hpp"

// GGUF's tensor types, by their numbers.
namespace fewbits::detail {

/// 0 for a type that we do not read. Throws Error unless rows hold whole blocks.
std::size_t gguf_bytes(std::uint64_t type, const Shape& shape);

/// `bytes` must have that size.
FileTensor gguf_tensor(const std::string& name, std::uint64_t type, const Shape& shape,
                       const Bytes& bytes);

}  // namespace fewbits::detail
