#include "matmul/summation.hpp"

#include <algorithm>

#include "matmul/sum_rows.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

// Short pieces pass over two tiles of sums again and again, which must then stay in cache.
constexpr std::size_t kRowsInPieces = 192;
constexpr std::size_t kColumnsInPieces = 256;

// Writes `count` scales, of which those beyond the lines are 1.
void read_scales(const Scales& scales, Range lines, std::size_t k, float factor, float* out,
                 std::size_t count) {
  const float* first = scales.values + k / scales.k_block * scales.k_stride;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    out[i] = first[(lines.begin + i) * scales.line_stride] * factor;
  }
  std::fill(out + lines.size(), out + count, 1.0F);
}

void multiply_out(const float* row_scales, const float* column_scales, const Tile& tile,
                  float* out) {
  for (std::size_t i = 0; i < tile.rows.size(); ++i, out += tile.stride) {
    for (std::size_t j = 0; j < tile.stride; ++j) out[j] = row_scales[i] * column_scales[j];
  }
}

}  // namespace

struct Summation::Work {
  float* row_scales;
  float* column_scales;
  float* piece;
  float* part;
  float* output_scales;

  void read_all_scales(const Tile& tile, std::size_t k) const {
    const Scales& a = tile.product->a_scales;
    const Scales& b = tile.product->b_scales;
    read_scales(a, tile.rows, k, a.tensor, row_scales, tile.rows.size());
    read_scales(b, tile.columns, k, b.tensor, column_scales, tile.stride);
  }
  void read_block_scales(const Tile& tile, std::size_t k) const {
    read_scales(tile.product->a_scales, tile.rows, k, 1, row_scales, tile.rows.size());
    read_scales(tile.product->b_scales, tile.columns, k, 1, column_scales, tile.stride);
  }
  void set_scales(const Tile& tile, float of_rows, float of_columns) const {
    std::fill_n(row_scales, tile.rows.size(), of_rows);
    std::fill_n(column_scales, tile.stride, of_columns);
  }
  void fold(const Tile& tile, float* addend, float* sums) const {
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      fold_piece(addend + i * tile.stride, row_scales[i], column_scales, sums + i * tile.stride,
                 tile.stride);
    }
  }
};

Summation::Summation(const Engine& engine, const Accumulator& accumulator,
                     const Product& any_product, bool scaled)
    : engine_(engine),
      cuts_{any_product.a.columns, accumulator.promote,          accumulator.split_k,
            engine.step_length(),  any_product.a_scales.k_block, any_product.b_scales.k_block},
      engine_gets_scales_(scaled && engine.uses_scales()),
      engine_limits_(engine.limits()) {
  if (cuts_.in_pieces()) {
    engine_limits_.rows = std::min(engine_limits_.rows, kRowsInPieces);
    engine_limits_.columns = std::min(engine_limits_.columns, kColumnsInPieces);
  }
  engine_limits_.scratch_bytes = round_up(engine_limits_.scratch_bytes, kPanelColumns);
}

TileLimits Summation::limits() const {
  TileLimits limits = engine_limits_;
  const std::size_t arrays =
      (cuts_.in_pieces() ? 1 : 0) + (cuts_.ranges() > 1 ? 1 : 0) + (engine_gets_scales_ ? 1 : 0);
  limits.scratch_bytes +=
      (arrays * limits.rows * limits.columns + limits.columns + limits.rows) * sizeof(float);
  return limits;
}

Summation::PendingScales Summation::sum(Tile tile, float* sums) const {
  const Product& product = *tile.product;
  const std::size_t count = tile.rows.size() * tile.stride;
  Work work{};
  work.piece = reinterpret_cast<float*>(tile.scratch + engine_limits_.scratch_bytes);
  work.part = work.piece + (cuts_.in_pieces() ? count : 0);
  work.output_scales = work.part + (cuts_.ranges() > 1 ? count : 0);
  work.column_scales = work.output_scales + (engine_gets_scales_ ? count : 0);
  work.row_scales = work.column_scales + tile.stride;

  if (engine_gets_scales_) {
    tile.scales = work.output_scales;
    work.read_all_scales(tile, 0);
    multiply_out(work.row_scales, work.column_scales, tile, work.output_scales);
  }
  for (std::size_t index = 0; index < cuts_.ranges(); ++index) {
    const Range depth = cuts_.range(index);
    if (index == 0) {
      sum_range(tile, depth, work, sums);
      continue;
    }
    std::fill_n(work.part, count, 0.0F);
    sum_range(tile, depth, work, work.part);
    if (cuts_.in_pieces()) {
      work.set_scales(tile, 1, 1);
      work.fold(tile, work.part, sums);
    } else {
      engine_.add(tile, index, work.part, sums);
    }
  }

  if (cuts_.scales_change_along_k()) {
    work.set_scales(tile, product.a_scales.tensor, product.b_scales.tensor);
  } else {
    work.read_all_scales(tile, 0);
  }
  return {work.row_scales, work.column_scales};
}

void Summation::sum_range(const Tile& tile, Range depth, const Work& work, float* sums) const {
  if (!cuts_.in_pieces()) {
    engine_.accumulate(tile, depth, sums);
    return;
  }
  const std::size_t count = tile.rows.size() * tile.stride;
  std::copy_n(sums, count, work.piece);
  std::fill_n(sums, count, kEmptyTotal);
  work.set_scales(tile, 1, 1);
  for (std::size_t k = depth.begin; k < depth.end;) {
    const Range piece{k, cuts_.piece_end(depth, k)};
    if (cuts_.scales_change_along_k() && engine_gets_scales_) {
      work.read_all_scales(tile, k);
      multiply_out(work.row_scales, work.column_scales, tile, work.output_scales);
    }
    engine_.accumulate(tile, piece, work.piece);
    if (cuts_.scales_change_along_k()) work.read_block_scales(tile, k);
    work.fold(tile, work.piece, sums);
    k = piece.end;
  }
}

}  // namespace fewbits::detail
