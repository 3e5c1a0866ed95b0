// Runs that cross rows, and a group index, as the tiles that everything else works on.

#include <cstring>
#include <numeric>
#include <vector>

#include "cast/kernels.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "fewbits/quantized.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

/// The numbers at `source_of(row, column)` in C order, for each place of `grid`.
template <class SourceOf>
Tensor picked(const Tensor& numbers, const Format& format, const Shape& grid,
              const SourceOf& source_of) {
  const Tensor plain = is_dense(numbers) ? numbers : Tensor::copy_of(numbers);
  Tensor result(numbers.type, grid);
  const std::size_t columns = grid.back();
  with_code_type(format, [&]<class Code>(Code) {
    parallel_for(result.size() / columns, ceil_div(kTaskElements, columns),
                 [&](std::size_t begin, std::size_t end) {
                   for (std::size_t row = begin; row < end; ++row) {
                     for (std::size_t column = 0; column < columns; ++column) {
                       std::memcpy(result.data + (row * columns + column) * sizeof(Code),
                                   plain.data + source_of(row, column) * sizeof(Code),
                                   sizeof(Code));
                     }
                   }
                 });
  });
  return result;
}

[[gnu::cold]] void runs_to_tiles(const Shape& shape, Level& level, Tensor& numbers) {
  const std::size_t run = level.block[0];
  const std::size_t piece = std::gcd(run, shape.back());
  level.block = Shape(shape.size(), 1);
  level.block.back() = piece;
  numbers = picked(numbers, level.format, block_counts(shape, level.block),
                   [&](std::size_t row, std::size_t column) {
                     return (row * shape.back() + column * piece) / run;
                   });
}

[[gnu::cold]] void index_to_tiles(const Shape& shape, const Tensor& index, Level& level,
                                  Tensor& numbers) {
  const std::size_t groups = block_counts(shape, level.block).back();
  if (groups == 1) return;
  std::vector<std::uint32_t> group_of(index.size());
  load_low_bits(index, 0, index.size(), sizeof(std::uint32_t), group_of.data());
  level.block.back() = 1;
  numbers =
      picked(numbers, level.format, block_counts(shape, level.block),
             [&](std::size_t row, std::size_t column) { return row * groups + group_of[column]; });
}

}  // namespace
}  // namespace detail

Quantized Quantized::as_tiles() const {
  Quantized result = *this;
  if (scheme_.grouping == Grouping::tiles) return result;
  result.scheme_.grouping = Grouping::tiles;
  result.group_index_.reset();
  for (std::size_t i = 0; i < levels_.size(); ++i) {
    Level& level = result.scheme_.levels[i];
    Tensor& numbers = result.levels_[i];
    if (codes_.size() == 0 || numbers.size() == 1) {
      level.block = detail::whole_block(shape());
      numbers.shape = numbers.size() == 1 ? Shape{} : detail::block_counts(shape(), level.block);
      numbers.strides.clear();
    } else if (group_index_) {
      detail::index_to_tiles(shape(), *group_index_, level, numbers);
    } else {
      detail::runs_to_tiles(shape(), level, numbers);
    }
  }
  return result;
}

}  // namespace fewbits
