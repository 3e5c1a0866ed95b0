#pragma once

#include <algorithm>
#include <cstddef>

#include "fewbits/format.hpp"

namespace fewbits::detail {

/// Indices [begin, end).
struct Range {
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] constexpr std::size_t size() const { return end - begin; }
};

/// Part `index` of [0, count) cut into near-equal parts, the longer ones first.
constexpr Range share_of(std::size_t count, std::size_t parts, std::size_t index) {
  const std::size_t begin = index * (count / parts) + std::min(index, count % parts);
  return {begin, begin + count / parts + (index < count % parts ? 1 : 0)};
}

/// Columns that always lie side by side in memory. Tiles start at multiples of it.
inline constexpr std::size_t kPanelColumns = 64;

struct LateCast;

/// One operand's stored values, as narrow codes that someone else owns.
struct StoredMatrix {
  const std::byte* codes = nullptr;
  Format format;
  /// True only where a scan has found neither an infinity nor a NaN.
  bool known_finite = false;
  std::size_t rows = 0;
  std::size_t columns = 0;
  /// Whether the matrix lies as a series of row-major panels, all but the last `kPanelColumns`
  /// wide. Otherwise it is one panel.
  bool in_panels = false;
  /// If set, there are no codes: `widen` casts the values as it reads them.
  const LateCast* late = nullptr;

  /// The columns of the panel that holds `column`. Its size is the distance between rows.
  [[nodiscard]] constexpr Range panel_of(std::size_t column) const {
    if (!in_panels) return {0, columns};
    const std::size_t first = column - column % kPanelColumns;
    return {first, std::min(first + kPanelColumns, columns)};
  }
  /// In bytes.
  [[nodiscard]] constexpr std::size_t offset(std::size_t row, std::size_t column) const {
    const Range panel = panel_of(column);
    const std::size_t index = panel.begin * rows + row * panel.size() + column - panel.begin;
    return index * static_cast<std::size_t>(format.code_bytes());
  }
  [[nodiscard]] const std::byte* at(std::size_t row, std::size_t column) const {
    return codes + offset(row, column);
  }
};

/// Writes a window's stored values as floats, with `stride` floats from one row to the next. Places
/// beyond the matrix's last row or column read as +0. A NaN may be any NaN.
void widen(const StoredMatrix& matrix, Range rows, Range columns, float* out, std::size_t stride);

/// An operand's scales: real value = stored value x `at(line, k)` x `tensor`. A line is a row of a,
/// or a column of b.
struct Scales {
  static constexpr float kOne = 1;
  static constexpr std::size_t kWholeAxis = ~std::size_t{0};

  const float* values = &kOne;
  /// Lines, and places along k, that share a scale.
  std::size_t line_block = kWholeAxis;
  std::size_t k_block = kWholeAxis;
  std::size_t line_stride = 0;
  std::size_t k_stride = 0;
  float tensor = 1;
  /// What `values` were stored as.
  Format format{};

  [[nodiscard]] float at(std::size_t line, std::size_t k) const {
    return values[line / line_block * line_stride + k / k_block * k_stride];
  }
  [[nodiscard]] bool change_along_k() const { return k_block != kWholeAxis; }
  [[nodiscard]] bool change_between_lines() const { return line_block != kWholeAxis; }

  /// Writes the scale of each piece of `depth` and each line, `piece_step` and `line_step` floats
  /// apart. Blocks consist of whole pieces, and each line has its own scales or all share them.
  void gather(Range lines, Range depth, std::size_t piece, float* out, std::size_t piece_step,
              std::size_t line_step) const;
};

}  // namespace fewbits::detail
