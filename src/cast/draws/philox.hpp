#pragma once

// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), the source of every seeded draw.

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"

namespace fewbits::detail {

inline constexpr int kPhiloxRounds = 10;
inline constexpr std::uint32_t kPhiloxMultiplier0 = 0xD2511F53;
inline constexpr std::uint32_t kPhiloxMultiplier1 = 0xCD9E8D57;
inline constexpr std::uint32_t kPhiloxKeyStep0 = 0x9E3779B9;
inline constexpr std::uint32_t kPhiloxKeyStep1 = 0xBB67AE85;

constexpr std::uint32_t low_word(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
constexpr std::uint32_t high_word(std::uint64_t value) { return low_word(value >> 32); }

/// The four words at one counter. Counter and key go in low word first.
FEWBITS_PORTABLE std::array<std::uint32_t, 4> philox(std::uint64_t seed, std::uint64_t counter) {
  std::array<std::uint32_t, 4> words{low_word(counter), high_word(counter), 0, 0};
  std::uint32_t key0 = low_word(seed);
  std::uint32_t key1 = high_word(seed);
  for (int round = 0; round < kPhiloxRounds; ++round) {
    const std::uint64_t product0 = std::uint64_t{kPhiloxMultiplier0} * words[0];
    const std::uint64_t product1 = std::uint64_t{kPhiloxMultiplier1} * words[2];
    words = {high_word(product1) ^ words[1] ^ key0, low_word(product1),
             high_word(product0) ^ words[3] ^ key1, low_word(product0)};
    key0 += kPhiloxKeyStep0;
    key1 += kPhiloxKeyStep1;
  }
  return words;
}

/// Draw number `index` of a seed's stream.
FEWBITS_PORTABLE std::uint32_t draw(std::uint64_t seed, std::uint64_t index) {
  return philox(seed, index / 4)[index % 4];
}

/// Draws [first, first + count) of a seed's stream, from the vector kernel.
void fill_draws(std::uint64_t seed, std::uint64_t first, std::size_t count, std::uint32_t* words);

}  // namespace fewbits::detail
