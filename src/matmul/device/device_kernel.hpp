#pragma once

#include <cstddef>
#include <cstdint>

#include "matmul/device/scaled_step.hpp"
#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

// Adding two of these labels stays within 16 bits, and a special operand outweighs a zero.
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
  /// b has values, and `sums` has room, up to a multiple of this many columns.
  static constexpr std::size_t kColumnUnit = 16;
  static constexpr std::size_t kGroups = kDepth / kGroupLength;

  std::size_t rows = 0;
  std::size_t columns = 0;
  /// Whole steps, and at most `kDepth`.
  std::size_t depth = 0;
  /// [rows, kDepth], with values up to a multiple of `kLongestStep`.
  const float* a = nullptr;
  /// [depth, kPanelColumns].
  const float* b = nullptr;
  /// Working memory of [kDepth / 2, kPanelColumns].
  std::int32_t* b_labels = nullptr;
  float* sums = nullptr;
  std::size_t stride = 0;
  /// For a row that `takes_scales`: [rows, kGroups] and [kGroups, kPanelColumns].
  GroupArrays a_groups{};
  GroupArrays b_groups{};

  /// Those of output [i, j].
  [[nodiscard]] ScaledProducts products(std::size_t i, std::size_t j) const {
    return {{a + i * kDepth, 1, b + j, kPanelColumns, depth},
            {a_groups.scales + i * kGroups, 1, kGroupLength},
            {b_groups.scales + j, kPanelColumns, kGroupLength}};
  }
};

/// Continues each output's chain over the block.
void run_device_steps(const DeviceRow& row, const DeviceBlock& block);

/// `step::to_half` in place. The count is a multiple of `DeviceBlock::kColumnUnit`.
void round_half_partials(float* values, std::size_t count);

}  // namespace fewbits::detail
