#include "io/decode.hpp"

#include <algorithm>
#include <array>

#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "io/slabs.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

/// `count` places of one line, from place `from` on. `numbers` begins with that place's block.
void spread_line(const float* numbers, std::size_t block, std::size_t from, std::size_t count,
                 float* out) {
  const std::size_t lead = std::min(block - from % block, count);
  std::fill_n(out, lead, *numbers);
  spread_scales(numbers + 1, block, count - lead, out + lead);
}

/// One level's number for each element of a slab.
class LevelSpreader {
 public:
  LevelSpreader(const FileTensor& tensor, const StoredLevel& level, const Slab& slab,
                const Tensor& numbers)
      : tensor_(tensor),
        level_(level),
        slab_(slab),
        grid_(grid_slab(tensor, level, slab)),
        numbers_(widened<float>(numbers)),
        floats_(numbers_.values<const float>()) {}

  /// For elements [first, first + count) of the slab.
  LevelRun run(std::size_t first, std::size_t count, float* buffer) const {
    if (floats_.size() == 1) return {level_.role, nullptr, floats_[0]};
    if (tensor_.grouping == Grouping::runs) {
      const std::size_t from = slab_.first + first;
      spread_line(&floats_[from / level_.block[0] - grid_.first], level_.block[0], from, count,
                  buffer);
      return {level_.role, buffer};
    }
    const std::size_t width = slab_.shape.back();
    for (std::size_t done = 0; done < count;) {
      const std::size_t column = (first + done) % width;
      const std::size_t length = std::min(width - column, count - done);
      spread_row(row_of((first + done) / width), slab_.origin.back() + column, length,
                 buffer + done);
      done += length;
    }
    return {level_.role, buffer};
  }

 private:
  [[nodiscard]] const float* row_of(std::size_t row) const {
    const float* numbers = floats_.data();
    std::size_t stride = grid_.shape.back();
    for (std::size_t axis = slab_.shape.size() - 1; axis-- > 0; row /= slab_.shape[axis]) {
      const std::size_t place = slab_.origin[axis] + row % slab_.shape[axis];
      numbers += (place / level_.block[axis] - grid_.origin[axis]) * stride;
      stride *= grid_.shape[axis];
    }
    return numbers;
  }

  void spread_row(const float* row, std::size_t from, std::size_t count, float* out) const {
    if (tensor_.grouping == Grouping::index && grid_.shape.back() > 1) {
      const auto groups = tensor_.group_index.values<const std::int32_t>().subspan(from, count);
      std::ranges::transform(groups, out, [&](std::int32_t group) { return row[group]; });
      return;
    }
    const std::size_t block = level_.block.back();
    spread_line(row + (from / block - grid_.origin.back()), block, from, count, out);
  }

  const FileTensor& tensor_;
  const StoredLevel& level_;
  const Slab& slab_;
  Slab grid_;
  Tensor numbers_;
  std::span<const float> floats_;
};

}  // namespace

Slab grid_slab(const FileTensor& tensor, const StoredLevel& level, const Slab& slab) {
  const Shape grid = grid_of(tensor, level);
  const bool flat = tensor.grouping == Grouping::runs;
  Slab part = flat ? Slab{0, {slab.first}, {slab.size()}} : Slab{0, slab.origin, slab.shape};
  for (std::size_t axis = 0; axis < grid.size(); ++axis) {
    std::size_t end = ceil_div(part.origin[axis] + part.shape[axis], level.block[axis]);
    part.origin[axis] /= level.block[axis];
    if (tensor.grouping == Grouping::index && axis + 1 == grid.size()) {
      part.origin[axis] = 0;
      end = grid[axis];
    }
    part.shape[axis] = end - part.origin[axis];
    part.first = part.first * grid[axis] + part.origin[axis];
  }
  return part;
}

void decode_slab(const FileTensor& tensor, const Slab& slab, const Tensor& codes,
                 std::span<const Tensor> levels, float* out) {
  constexpr std::size_t kRun = 2 * kRunLength;
  std::vector<LevelSpreader> spreaders;
  spreaders.reserve(levels.size());
  for (std::size_t i = 0; i < levels.size(); ++i) {
    spreaders.emplace_back(tensor, tensor.levels[i], slab, levels[i]);
  }
  const Tensor plain = is_dense(codes) ? codes : Tensor::copy_of(codes);
  const MutableView real(out, ElementType::of<float>(), {slab.size()});
  parallel_for(slab.size(), kTaskElements, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<std::array<float, kRun>, Quantized::kMostLevels> buffers;
    std::array<LevelRun, Quantized::kMostLevels> runs;
    for (std::size_t first = begin; first < end; first += kRun) {
      const std::size_t count = std::min(kRun, end - first);
      for (std::size_t i = 0; i < levels.size(); ++i) {
        runs.at(i) = spreaders[i].run(first, count, buffers.at(i).data());
      }
      store_real(tensor.array.type.element.format, plain.data + first * plain.type.bytes,
                 std::span(runs).first(levels.size()), first, count, real);
    }
  });
}

}  // namespace fewbits::detail
