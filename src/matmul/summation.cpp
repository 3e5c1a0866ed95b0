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
  /// The sums of a split, and of its partner.
  float* part;
  float* partner;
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
      cuts_(DepthCuts::of(accumulator, engine.step_length(), any_product.a.columns)),
      engine_gets_scales_(scaled && engine.uses_scales()),
      engine_limits_(engine.limits()) {
  if (!engine.applies_block_scales()) {
    cuts_.a_k_block = any_product.a_scales.k_block;
    cuts_.b_k_block = any_product.b_scales.k_block;
  }
  const auto [shorter, longer] = std::minmax(cuts_.a_k_block, cuts_.b_k_block);
  // Scaled operands have no c.
  if (scaled && cuts_.promote == 0 && cuts_.splits() == 1 && engine.folds_blocks_of(shorter) &&
      (longer == Scales::kWholeAxis || longer % shorter == 0)) {
    engine_piece_ = shorter;
  } else if (cuts_.in_pieces()) {
    engine_limits_.rows = std::min(engine_limits_.rows, kRowsInPieces);
    engine_limits_.columns = std::min(engine_limits_.columns, kColumnsInPieces);
  }
  engine_limits_.scratch_bytes = round_up(engine_limits_.scratch_bytes, kPanelColumns);
}

std::size_t Summation::spare_sums() const {
  return (cuts_.splits() > 1 ? 1 : 0) + (cuts_.has_pairs() ? 1 : 0);
}

TileLimits Summation::limits() const {
  TileLimits limits = engine_limits_;
  const std::size_t arrays =
      (cuts_.in_pieces() ? 1 : 0) + spare_sums() + (engine_gets_scales_ ? 1 : 0);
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
  work.partner = work.part + (cuts_.has_pairs() ? count : 0);
  work.output_scales = work.part + spare_sums() * count;
  work.column_scales = work.output_scales + (engine_gets_scales_ ? count : 0);
  work.row_scales = work.column_scales + tile.stride;

  if (engine_gets_scales_) {
    tile.scales = work.output_scales;
    work.read_all_scales(tile, 0);
    multiply_out(work.row_scales, work.column_scales, tile, work.output_scales);
  }
  std::fill_n(work.part, spare_sums() * count, 0.0F);
  for (std::size_t index = 0; index < cuts_.summands(); ++index) {
    const Summand summand = cuts_.summand(index);
    sum_summand(tile, summand, work, index == 0 ? sums : work.part);
    if (index > 0) join(tile, summand.split, work.part, work, sums);
  }

  if (product.a_scales.change_along_k() || product.b_scales.change_along_k()) {
    work.set_scales(tile, product.a_scales.tensor, product.b_scales.tensor);
  } else {
    work.read_all_scales(tile, 0);
  }
  return {work.row_scales, work.column_scales};
}

void Summation::sum_summand(const Tile& tile, Summand summand, const Work& work,
                            float* sums) const {
  sum_split(tile, cuts_.split(summand.split), work, sums);
  if (summand.partner == 0) return;
  sum_split(tile, cuts_.split(summand.partner), work, work.partner);
  join(tile, summand.partner, work.partner, work, sums);
}

void Summation::join(const Tile& tile, std::size_t index, float* part, const Work& work,
                     float* sums) const {
  if (cuts_.in_pieces()) {
    work.set_scales(tile, 1, 1);
    work.fold(tile, part, sums);
  } else {
    engine_.add(tile, index, part, sums);
    std::fill_n(part, tile.rows.size() * tile.stride, 0.0F);
  }
}

void Summation::chain(const Tile& tile, const Split& split, std::size_t first, std::size_t end,
                      float* sums) const {
  while (first < end) {
    const Range depth = split.places(first, end);
    engine_.accumulate(tile, depth, sums);
    first += depth.size();
  }
}

void Summation::sum_split(const Tile& tile, const Split& split, const Work& work,
                          float* sums) const {
  if (!cuts_.in_pieces() || split.size == 0) {
    chain(tile, split, 0, split.size, sums);
    return;
  }
  if (engine_piece_ != 0 && engine_.fold_blocks(tile, engine_piece_, sums)) return;
  const std::size_t count = tile.rows.size() * tile.stride;
  std::copy_n(sums, count, work.piece);
  std::fill_n(sums, count, kEmptyTotal);
  work.set_scales(tile, 1, 1);
  for (std::size_t first = 0; first < split.size;) {
    const std::size_t end = cuts_.piece_end(split, first);
    const std::size_t k = split.places(first, end).begin;
    if (cuts_.scales_change_along_k() && engine_gets_scales_) {
      work.read_all_scales(tile, k);
      multiply_out(work.row_scales, work.column_scales, tile, work.output_scales);
    }
    chain(tile, split, first, end, work.piece);
    if (cuts_.scales_change_along_k()) work.read_block_scales(tile, k);
    work.fold(tile, work.piece, sums);
    first = end;
  }
}

}  // namespace fewbits::detail
