#include "quant/column_major.hpp"

#include <cstring>

#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

// Two cache lines of each column.
constexpr std::size_t kTileColumnBytes = 128;
// No power of two, so that a tile's rows do not compete for the same cache sets.
constexpr std::size_t kTileColumns = 496;

template <std::size_t Bytes>
void turn_tile(const std::byte* from, std::ptrdiff_t column_step, std::size_t rows,
               std::size_t columns, std::byte* __restrict tile) {
  constexpr std::ptrdiff_t kAhead = 8;
  for (std::size_t column = 0; column < columns; ++column, from += column_step) {
    if (column + kAhead < columns) {
      for (const std::size_t at : {std::size_t{0}, rows * Bytes / 2, rows * Bytes - 1}) {
        __builtin_prefetch(from + kAhead * column_step + at);
      }
    }
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(tile + (row * kTileColumns + column) * Bytes, from + row * Bytes, Bytes);
    }
  }
}

}  // namespace

bool is_large_and_column_major(const TensorView& view) {
  return view.rank() == 2 && !view.byte_swapped && view.size() >= kTaskElements &&
         view.shape[0] >= 16 && view.shape[1] >= 128 &&
         view.stride(0) == static_cast<std::ptrdiff_t>(view.type.bytes);
}

void for_each_tiled_run(
    const TensorView& matrix,
    FunctionRef<void(const TensorView&, std::size_t, std::size_t, std::size_t)> body) {
  const std::size_t bytes = matrix.type.bytes;
  const auto turn = bytes <= 2 ? (bytes == 1 ? turn_tile<1> : turn_tile<2>)
                               : (bytes == 4 ? turn_tile<4> : turn_tile<8>);
  const std::size_t band_rows = kTileColumnBytes / bytes;
  const std::size_t bands = ceil_div(matrix.shape[0], band_rows);
  const std::size_t tiles = bands * ceil_div(matrix.shape[1], kTileColumns);
  parallel_for(tiles, 8, [&](std::size_t begin, std::size_t end) {
    const Tensor tile(matrix.type, {band_rows * kTileColumns});
    const TensorView view = tile;
    for (std::size_t index = begin; index < end; ++index) {
      const std::size_t top = index % bands * band_rows;
      const std::size_t left = index / bands * kTileColumns;
      const std::size_t rows = std::min(band_rows, matrix.shape[0] - top);
      const std::size_t columns = std::min(kTileColumns, matrix.shape[1] - left);
      turn(matrix.data + top * bytes + static_cast<std::ptrdiff_t>(left) * matrix.stride(1),
           matrix.stride(1), rows, columns, tile.data);
      for (std::size_t row = 0; row < rows; ++row) {
        body(view, row * kTileColumns, (top + row) * matrix.shape[1] + left, columns);
      }
    }
  });
}

}  // namespace fewbits::detail
