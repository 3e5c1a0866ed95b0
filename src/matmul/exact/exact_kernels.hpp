#pragma once

// The vector stages of `exact`. The sums that they make leave out every scale that is constant
// along k; `bound_results` applies those. None may be called when the scalar definition is active.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "matmul/engine.hpp"

namespace fewbits::detail {

inline constexpr TileLimits kExactLimits{.rows = 384, .columns = 512, .scratch_bytes = 544 << 10};

/// What is known about some rows of a, or columns of b.
struct LineFacts {
  using PerLine = std::array<double, kExactLimits.columns>;

  /// The Euclidean norm, or 0 where the sums are known to be exact.
  PerLine norms{};
  /// A power of two that divides every element.
  PerLine quanta{};
  /// What the sums must still be multiplied by.
  PerLine scales{};
};

/// Sums exactly, as integers, if both operands are small multiples of one power of two per line,
/// by which it multiplies the lines' scales. Otherwise returns false, and may have spoilt `sums`.
bool sum_as_integers(const Tile& tile, LineFacts& rows, LineFacts& columns, double* sums);

/// The same for small blocks of four-bit values, with nothing to multiply the scales by.
bool sum_as_nibbles(const Tile& tile, double* sums);

enum class Terms : std::uint8_t { products, magnitudes };

/// Sums in float64, and measures norms and quanta. Returns a bound on a sum's error, as a share of
/// the sum of its terms' magnitudes.
double sum_in_float64(const Tile& tile, Terms terms, LineFacts& rows, LineFacts& columns,
                      double* sums);

/// One row of a tile. The arrays have room up to a multiple of `kPanelColumns`.
struct SumRow {
  const LineFacts* rows;
  const LineFacts* columns;
  std::size_t row;
  std::size_t count;
  double relative_error;
  /// Sums of the products' magnitudes. If null, the norms bound them, by Cauchy-Schwarz.
  const double* magnitudes;
  const float* c;     ///< May be null.
  const float* bias;  ///< May be null.
  int precision;
};

/// Turns each of `sums` into a lower bound on its scaled result, and writes an upper bound, both
/// rounded to odd at the row's precision. Returns whether they are the same throughout.
bool bound_results(const SumRow& row, double* sums, double* upper);

/// Calls `body(places, scale)` for each run of `depth` that shares a scale which changes along k.
/// If the scales do not change along k, there is one run with a scale of 1.
template <class Body>
void for_each_scale_run(const Scales& scales, std::size_t line, Range depth, const Body& body) {
  if (!scales.change_along_k()) return body(depth, 1.0F);
  const float* values = scales.values + line * scales.line_stride;
  for (std::size_t run = depth.begin / scales.k_block, k = depth.begin; k < depth.end; ++run) {
    const std::size_t end = std::min((run + 1) * scales.k_block, depth.end);
    body(Range{k, end}, values[run * scales.k_stride]);
    k = end;
  }
}

/// The scales of a panel of b that change along k, one row at a time.
class PanelScales {
 public:
  /// Columns beyond the matrix repeat its last.
  PanelScales(const Product& product, std::size_t first_column) : scales_(product.b_scales) {
    values_.fill(1);
    if (!scales_.change_along_k()) return;
    valid_until_ = 0;
    depth_ = product.b.rows;
    for (std::size_t j = 0; j < kPanelColumns; ++j) {
      const std::size_t column = std::min(first_column + j, product.b.columns - 1);
      offsets_[j] = column * scales_.line_stride;
    }
  }

  /// Moves on to row k, and returns whether `values` changed.
  bool advance_to(std::size_t k) {
    if (k < valid_until_ || k >= depth_) return false;
    const std::size_t run = k / scales_.k_block;
    valid_until_ = (run + 1) * scales_.k_block;
    const float* values = scales_.values + run * scales_.k_stride;
    for (std::size_t j = 0; j < kPanelColumns; ++j) values_[j] = values[offsets_[j]];
    return true;
  }

  [[nodiscard]] const float* values() const { return values_.data(); }

 private:
  Scales scales_;
  std::size_t depth_ = 0;
  std::size_t valid_until_ = Scales::kWholeAxis;
  std::array<std::size_t, kPanelColumns> offsets_{};
  std::array<float, kPanelColumns> values_{};
};

}  // namespace fewbits::detail
