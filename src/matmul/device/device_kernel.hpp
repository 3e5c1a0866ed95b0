#pragma once

#include <cstddef>
#include <cstdint>

#include "matmul/device/device_row.hpp"
#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

/// Stored values as floats, for up to one panel of outputs. Arrays are aligned to 64 bytes.
struct DeviceBlock {
  static constexpr std::size_t kDepth = 256;
  /// b has values, and `sums` has room, up to a multiple of this many columns.
  static constexpr std::size_t kColumnUnit = 16;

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
};

/// Continues each output's chain over the block.
void run_device_steps(const DeviceRow& row, const DeviceBlock& block);

/// `step::to_half` in place. The count is a multiple of `DeviceBlock::kColumnUnit`.
void round_half_partials(float* values, std::size_t count);

}  // namespace fewbits::detail
