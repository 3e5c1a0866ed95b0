#pragma once

// Both do the whole vectors of 4- and 6-bit codes, and return how many codes that was.

#include <cstddef>
#include <cstdint>

namespace fewbits::detail {

std::size_t pack_vectors(const std::uint8_t* codes, std::size_t count, int bits, std::uint8_t* out);
std::size_t unpack_vectors(const std::uint8_t* packed, std::size_t count, int bits,
                           std::uint8_t* codes);

}  // namespace fewbits::detail
