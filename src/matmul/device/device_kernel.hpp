#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "matmul/device/device_step.hpp"
#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

// In a sum of two labels, a special scale outweighs a zero.
inline constexpr int kZeroLabel = -4000;
inline constexpr int kSpecialLabel = 10000;

/// What block-scaled steps know of each group of an operand's values.
struct GroupArrays {
  float* scales = nullptr;
  /// A scale is its significand x 2^label.
  std::int32_t* labels = nullptr;
  float* significands = nullptr;
  /// Bit k is set if the group's value k is not zero.
  std::int32_t* nonzero = nullptr;
};

/// Stored values as floats, for up to one panel of outputs. Arrays are aligned to 64 bytes.
struct DeviceBlock {
  static constexpr std::size_t kDepth = 256;
  /// Of a. Rows a power of two apart would compete for the same cache sets.
  static constexpr std::size_t kRowStride = kDepth + 16;
  static constexpr std::size_t kMostSteps = kDepth / 2;
  static constexpr std::size_t kGroups = kDepth / kGroupLength;

  /// What a kernel derives from b.
  struct Work {
    std::array<float, 2 * kDepth * kPanelColumns> by_sign;
    std::array<std::uint8_t, kDepth * kPanelColumns> gaps;
    std::array<std::int8_t, kMostSteps * kPanelColumns> bases;
  };

  std::size_t rows = 0;
  std::size_t columns = 0;
  /// Whole steps, and at most `kDepth`.
  std::size_t depth = 0;
  /// [rows, kRowStride], with values up to a multiple of `kLongestStep`.
  const float* a = nullptr;
  /// [rows, kRowStride] and [rows, kMostSteps], which `label_rows` fills.
  std::uint32_t* a_gaps = nullptr;
  std::int8_t* a_bases = nullptr;
  /// [depth, kPanelColumns].
  const float* b = nullptr;
  Work* work = nullptr;
  /// With room for a whole panel.
  float* sums = nullptr;
  std::size_t stride = 0;
  /// For a row that `takes_scales`: [rows, kGroups] and [kGroups, kPanelColumns].
  GroupArrays a_groups{};
  GroupArrays b_groups{};

  /// The definition of output [i, j]'s step at `k`.
  [[nodiscard]] float defined(const DeviceRow& row, std::size_t i, std::size_t j, std::size_t k,
                              float c) const;
};

/// A block's b must have values up to a multiple of this many columns, which divides a panel.
std::size_t device_strip_columns();

/// Prepares a for any number of panels.
void label_rows(const DeviceRow& row, const DeviceBlock& block);

/// Continues each output's chain over the block.
void run_device_steps(const DeviceRow& row, const DeviceBlock& block);

/// `step::to_half` in place. The count is a multiple of `kPanelColumns`.
void round_half_partials(float* values, std::size_t count);

}  // namespace fewbits::detail
