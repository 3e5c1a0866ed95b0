#pragma once

// With a few rows of a, the time goes to reading b. A late cast reads it once, as it lies, and
// rounds each value in a register on its way to the sums. No codes are written, and none are kept.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

/// To nearest-even, for values within the format's range. Adding a number whose last place is the
/// format's step makes the processor round.
struct ShiftingRounder {
  /// Takes a value's binade from its bits. 0 for integers, which have one step.
  std::uint32_t binade_mask = 0;
  float least_binade = 0;
  /// What makes that number of a binade.
  float shifter = 0;
  /// 0 where a zero has no sign.
  std::uint32_t sign_mask = 0;

  [[nodiscard]] float round(float value) const {
    const auto bits = std::bit_cast<std::uint32_t>(value);
    const float binade = std::max(std::bit_cast<float>(bits & binade_mask), least_binade);
    const float rounded = std::fma(binade, -shifter, std::fma(binade, shifter, value));
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(rounded) | (bits & sign_mask));
  }
};

/// The values of a matrix b, and their cast. Only one thread at a time may read a column.
struct LateCast {
  /// Kernels take windows in multiples of these.
  static constexpr std::size_t kRowUnit = 8;
  static constexpr std::size_t kColumnUnit = 16;

  const std::byte* values = nullptr;
  /// fp32, fp16 or bf16.
  Format source;
  /// Whether each column is a plain array, or else each row. They lie `line_step` bytes apart.
  bool by_columns = false;
  std::ptrdiff_t line_step = 0;

  /// Without this, the values are the stored ones, and what follows is not used.
  bool rounds = false;
  ShiftingRounder rounder;
  /// One for each column. Null only for a floating format whose scale is 1 whatever the values.
  const float* scales = nullptr;
  /// For each column, the bits of the largest magnitude that has been read. They show afterwards
  /// whether the values were in range, and the scales right. Without scales, an upper bound may do.
  std::int32_t* largest = nullptr;

  [[nodiscard]] const std::byte* at(std::size_t row, std::size_t column) const {
    return values + static_cast<std::ptrdiff_t>(by_columns ? column : row) * line_step +
           (by_columns ? row : column) * static_cast<std::size_t>(source.code_bytes());
  }
};

/// `widen`, for a window within the matrix.
void read_late(const LateCast& cast, Range rows, Range columns, float* out, std::size_t stride);

/// Continues the FMA chains of one row `a` and these columns. The window consists of whole units,
/// and `a` and `sums` begin with it. A value that is rounded to zero counts as +0. Only where there
/// are vector kernels.
void sum_late(const LateCast& cast, const float* a, Range rows, Range columns, float* sums);

}  // namespace fewbits::detail
