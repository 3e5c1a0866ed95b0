#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

// The bytes of ggml's blocks. An element q of part j has the value
//
//     d x q + m                 where a block is one part, and
//     d x s[j] x q - m x t[j]   where it has several.
//
// Every product is exact in float32, so their order does not matter.
namespace fewbits::detail {

/// Fields of `width` bits from byte `at` on. Each `run` bytes give every byte's lowest field, then
/// every byte's next, and so on.
struct GgufBits {
  unsigned at = 0;
  unsigned width = 0;
  unsigned run = 1;
  /// Fields of the first run that belong to other numbers.
  unsigned skipped = 0;

  [[nodiscard]] constexpr unsigned byte(unsigned i) const {
    return at + (skipped + i) / (run * 8 / width) * run + i % run;
  }
  [[nodiscard]] constexpr unsigned shift(unsigned i) const {
    return (skipped + i) % (run * 8 / width) / run * width;
  }
  [[nodiscard]] constexpr unsigned mask() const { return (1U << width) - 1; }
  [[nodiscard, gnu::always_inline]] constexpr unsigned of(const std::uint8_t* block,
                                                          unsigned i) const {
    return width == 0 ? 0 : block[byte(i)] >> shift(i) & mask();
  }
};

/// Integers whose high bits may lie apart from the low ones. Whole bytes are signed.
struct GgufNumbers {
  /// The scales and minima of Q4_K and Q5_K are eight 6-bit numbers each, in 12 shared bytes.
  enum class Shared : std::uint8_t { no, scales, minima };

  GgufBits low{};
  GgufBits high{};
  int zero = 0;
  Shared shared = Shared::no;

  [[nodiscard]] constexpr int bits() const { return static_cast<int>(low.width + high.width); }
  [[nodiscard]] constexpr bool is_signed() const { return low.width == 8; }

  [[nodiscard, gnu::always_inline]] constexpr unsigned code(const std::uint8_t* block,
                                                            unsigned i) const {
    if (shared == Shared::no) return low.of(block, i) | high.of(block, i) << low.width;
    const unsigned skip = shared == Shared::minima ? 4 : 0;
    const std::uint8_t* bytes = block + low.at;
    if (i < 4) return bytes[skip + i] & 63U;
    return (bytes[4 + i] >> skip & 15U) | (bytes[skip + i - 4] >> 6U) << 4U;
  }
  [[nodiscard, gnu::always_inline]] constexpr int value(const std::uint8_t* block,
                                                        unsigned i) const {
    const unsigned bits = code(block, i);
    return is_signed() ? static_cast<std::int8_t>(bits) : static_cast<int>(bits) - zero;
  }
};

/// What q stands for. With e2m1, d is one byte of exponent; otherwise d and m are fp16.
enum class GgufValues : std::uint8_t { integers, iq4_nl, e2m1 };

struct GgufBlock {
  std::string_view name;
  std::uint64_t number;
  unsigned elements;
  unsigned bytes;
  unsigned d;
  std::optional<unsigned> m;
  GgufNumbers q;
  GgufValues values = GgufValues::integers;
  unsigned parts = 1;
  GgufNumbers s{};
  GgufNumbers t{};
};

inline constexpr std::size_t kLongestGgufBlock = 256;
inline constexpr GgufNumbers kSharedScales{{4, 6}, {}, 0, GgufNumbers::Shared::scales};
inline constexpr GgufNumbers kSharedMinima{{4, 6}, {}, 0, GgufNumbers::Shared::minima};

// clang-format off
inline constexpr std::array<GgufBlock, 13> kGgufBlocks{{
    {"q8_0",   8,  32,  34,  0,   {}, {{2, 8, 32}}},
    {"q4_0",   2,  32,  18,  0,   {}, {{2, 4, 16}, {}, 8}},
    {"q4_1",   3,  32,  20,  0,   2,  {{4, 4, 16}}},
    {"q5_0",   6,  32,  22,  0,   {}, {{6, 4, 16}, {2, 1, 1}, 16}},
    {"q5_1",   7,  32,  24,  0,   2,  {{8, 4, 16}, {4, 1, 1}}},
    {"iq4_nl", 20, 32,  18,  0,   {}, {{2, 4, 16}}, GgufValues::iq4_nl},
    {"mxfp4",  39, 32,  17,  0,   {}, {{1, 4, 16}}, GgufValues::e2m1},
    {"q2_k",   10, 256, 84,  80,  82, {{16, 2, 32}}, {}, 16, {{0, 4, 16}}, {{0, 4, 16, 16}}},
    {"q3_k",   11, 256, 110, 108, {}, {{32, 2, 32}, {0, 1, 32}, 4}, {}, 16, {{96, 4, 8}, {104, 2, 4}, 32}},
    {"q4_k",   12, 256, 144, 0,   2,  {{16, 4, 32}}, {}, 8, kSharedScales, kSharedMinima},
    {"q5_k",   13, 256, 176, 0,   2,  {{48, 4, 32}, {16, 1, 32}}, {}, 8, kSharedScales, kSharedMinima},
    {"q6_k",   14, 256, 210, 208, {}, {{0, 4, 64}, {128, 2, 32}, 32}, {}, 16, {{192, 8, 16}}},
    {"iq4_xs", 23, 256, 136, 0,   {}, {{8, 4, 16}}, GgufValues::iq4_nl, 8, {{4, 4, 1}, {2, 2, 1}, 32}},
}};
// clang-format on

[[gnu::always_inline]] constexpr unsigned half_at(const std::uint8_t* bytes) {
  return bytes[0] | unsigned{bytes[1]} << 8U;
}

/// `type` is a row of `kGgufBlocks`. Call it under the default floating-point flags.
void decode_gguf_blocks(const GgufBlock& type, const std::uint8_t* blocks, std::size_t count,
                        float* out);

}  // namespace fewbits::detail
