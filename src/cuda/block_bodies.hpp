#pragma once

// Casts that choose their own scales, in three launches: magnitudes, scales, elements.

#include <algorithm>

#include "cuda/cast_bodies.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail::gpu {

/// The largest magnitude of each block of an [outer, length, inner] tensor, with blocks along its
/// middle axis. An item is one of the `lanes` that share a block.
struct LargestBody {
  Elements values{};
  std::uint64_t size = 0;
  std::uint64_t length = 0;
  std::uint64_t inner = 1;
  std::uint64_t block = 0;
  std::uint64_t lanes = 1;
  bool finite_only = false;
  /// Zeros at first, then a double's bits each. Those order as magnitudes do, with NaN last.
  std::uint64_t* largest = nullptr;

  [[nodiscard]] FEWBITS_PORTABLE std::uint64_t magnitude_of(std::uint64_t bits) const {
    const auto value = value_of<double>(values.type, bits);
    if (finite_only && !std::isfinite(value)) return 0;
    return std::bit_cast<std::uint64_t>(value) << 1 >> 1;
  }

  FEWBITS_PORTABLE void operator()(std::uint64_t item) const {
    const std::uint64_t column = item % inner;
    const std::uint64_t lane = item / inner % lanes;
    const std::uint64_t band = item / inner / lanes;
    const std::uint64_t bands = (length - 1) / block + 1;
    const std::uint64_t row = band % bands * block;
    const std::uint64_t count = std::min(block, length - row);
    const std::uint64_t first = (band / bands * length + row) * inner + column;

    std::uint64_t most = 0;
    FEWBITS_NO_UNROLL
    for (std::uint64_t k = lane * kGroup; k < count; k += lanes * kGroup) {
      if (inner == 1 && first % kGroup == 0 && k + kGroup <= count) {
        const Group group = values.load_group((first + k) / kGroup, size);
        FEWBITS_UNROLL
        for (std::size_t i = 0; i < kGroup; ++i) most = std::max(most, magnitude_of(group[i]));
        continue;
      }
      FEWBITS_NO_UNROLL
      for (std::uint64_t i = k; i < k + kGroup && i < count; ++i) {
        most = std::max(most, magnitude_of(values.load(first + i * inner)));
      }
    }
    raise_to(&largest[band * inner + column], most);
  }
};

/// An item is a block. T is the precision of the cast.
template <class T>
struct ScalesBody {
  /// Each block's largest magnitude, which its divisor then replaces.
  double* blocks = nullptr;
  Elements scales{};
  BlockRule rule{};

  FEWBITS_PORTABLE void operator()(std::uint64_t index) const {
    if (!rule.is_coded()) {
      const float scale = float_scale(rule, blocks[index]);
      scales.store(index, std::bit_cast<std::uint32_t>(scale));
      blocks[index] = scale;
      return;
    }
    const BlockScale<T> scale = block_scale(rule, static_cast<T>(blocks[index]));
    scales.store(index, scale.code);
    blocks[index] = scale.divisor;
  }
};

/// An item is a group.
template <class T>
struct BlockEncodeBody {
  std::uint64_t size = 0;
  Elements values{};
  GivenScales divisors{};
  Encoder encoder{};
  bool multiplies = false;  ///< As the BlockRule's.
  Elements codes{};

  FEWBITS_PORTABLE void operator()(std::uint64_t number) const {
    Group group = values.load_group(number, size);
    const auto divisor = divisors.of_group(number, size);
    const Group draws = encoder.draws.of_group(number, size);
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kGroup; ++i) {
      const auto by = static_cast<T>(divisor[i]);
      const double value = multiplies ? value_of<T>(values.type, group[i]) * by
                                      : quotient_of(values.type, group[i], by);
      group[i] = divisor[i] == 0 ? 0 : encoder.code_of(value, draws[i]);
    }
    codes.store_group(number, size, group);
  }
};

}  // namespace fewbits::detail::gpu
