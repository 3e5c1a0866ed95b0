#include "quant/quantized_runs.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "cast/caster.hpp"
#include "cast/outputs.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kRealRun = 2 * kRunLength;

template <class T, class Operation>
void apply_level(const LevelRun& level, std::size_t first, std::size_t count, T* values,
                 Operation operation) {
  if (level.each == nullptr) {
    const T all = level.all;
    for (std::size_t i = 0; i < count; ++i) values[i] = operation(values[i], all);
    return;
  }
  const float* each = level.each + first;
  for (std::size_t i = 0; i < count; ++i) values[i] = operation(values[i], T{each[i]});
}

/// Scheme's formula, for at most `kRealRun` elements from `first` on.
template <class T>
void real_values_of(const Format& format, const void* codes, std::span<const LevelRun> levels,
                    std::size_t first, std::size_t count, T* real) {
  using enum Level::Role;
  DecodeRun<T> stored{static_cast<const std::byte*>(codes) + first * format.code_bytes(), count,
                      real, 1, nullptr};
  const auto zeros = std::ranges::find(levels, zero, &LevelRun::role);
  if (zeros != levels.end()) {
    decode_run(format, stored);
    apply_level(*zeros, first, count, real, [](T a, T b) { return a - b; });
  } else {
    // Decoding takes the first scale along.
    stored.scale = levels[0].all;
    if (levels[0].each != nullptr) {
      if constexpr (std::is_same_v<T, float>) {
        stored.scales = levels[0].each + first;
      } else {
        stored.scales = std::copy_n(levels[0].each + first, count, real) - count;
      }
    }
    decode_run(format, stored);
    levels = levels.subspan(1);
  }

  const auto times = [](T a, T b) { return a * b; };
  alignas(64) std::array<T, kRealRun> offsets;
  bool has_offsets = false;
  for (const LevelRun& level : levels) {
    if (level.role == offset) {
      if (!std::exchange(has_offsets, true)) std::fill_n(offsets.data(), count, T{1});
      apply_level(level, first, count, offsets.data(), times);
    } else if (level.role == divisor) {
      apply_level(level, first, count, real, [](T a, T b) { return a / b; });
    } else if (level.role == scale && (level.each != nullptr || level.all != 1)) {
      apply_level(level, first, count, real, times);
    }
  }
  for (std::size_t i = 0; has_offsets && i < count; ++i) real[i] += offsets[i];
}

/// A level's number for each of elements [first, first + count).
void spread_level(const Shape& shape, const Shape& block, const float* grid, std::size_t first,
                  std::size_t count, float* out) {
  // Trailing axes that are one block each only lengthen the blocks of the axis before them.
  std::size_t axes = shape.size();
  std::size_t inner = 1;
  for (; axes > 0 && block[axes - 1] >= shape[axes - 1]; --axes) inner *= shape[axes - 1];
  if (axes == 0) return static_cast<void>(std::fill_n(out, count, *grid));
  const std::size_t row_length = shape[axes - 1] * inner;
  const std::size_t length = block[axes - 1] * inner;

  for (std::size_t done = 0; done < count;) {
    const std::size_t column = (first + done) % row_length;
    std::size_t index = column / length;
    std::size_t stride = ceil_div(row_length, length);
    for (std::size_t axis = axes - 1, row = (first + done) / row_length; axis-- > 0;) {
      index += row % shape[axis] / block[axis] * stride;
      stride *= ceil_div(shape[axis], block[axis]);
      row /= shape[axis];
    }
    const std::size_t in_row = std::min(row_length - column, count - done);
    const std::size_t in_block = std::min(length - column % length, in_row);
    std::fill_n(out + done, in_block, grid[index]);
    spread_scales(grid + index + 1, length, in_row - in_block, out + done + in_block);
    done += in_row;
  }
}

}  // namespace

Shape block_counts(const Shape& shape, const Shape& block) {
  Shape counts(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    counts[axis] = shape[axis] == 0 ? 0 : (shape[axis] - 1) / block[axis] + 1;
  }
  return counts;
}

Shape whole_block(Shape shape) {
  std::ranges::replace(shape, 0, 1);
  return shape;
}

Tensor level_grid(const Quantized& tensor, std::size_t level) {
  const Level& described = tensor.scheme().levels.at(level);
  TensorView numbers = tensor.levels()[level];
  numbers.type = ElementType::coded(described.format);
  Tensor grid(ElementType::of<float>(), block_counts(tensor.shape(), described.block));
  float* values = grid.values<float>().data();
  parallel_for(grid.size(), kTaskElements, [&](std::size_t begin, std::size_t end) {
    load_floats(numbers, begin, end - begin, values + begin);
  });
  return grid;
}

void load_stored(const Quantized& tensor, std::size_t first, std::size_t count, float* out) {
  TensorView codes = tensor.codes();
  codes.type = ElementType::coded(tensor.format());
  load_floats(codes, first, count, out);
}

void store_real(const Format& format, const void* codes, std::span<const LevelRun> levels,
                std::size_t first, std::size_t count, const MutableView& out) {
  const bool floats = out.type == ElementType::of<float>();
  const bool direct = floats && is_dense(out);
  for (std::size_t done = 0; done < count; done += kRealRun) {
    const std::size_t length = std::min(kRealRun, count - done);
    if (direct) {
      real_values_of(format, codes, levels, done, length,
                     reinterpret_cast<float*>(out.data) + first + done);
    } else if (floats) {
      alignas(64) std::array<float, kRealRun> real;
      real_values_of(format, codes, levels, done, length, real.data());
      store_floats(real.data(), first + done, length, out);
    } else {
      alignas(64) std::array<double, kRealRun> real;
      real_values_of(format, codes, levels, done, length, real.data());
      store_doubles(real.data(), first + done, length, out);
    }
  }
}

}  // namespace detail

void Quantized::dequantize(const MutableView& out) const {
  using namespace detail;
  if (scheme_.grouping != Grouping::tiles) return as_tiles().dequantize(out);
  require_float_output(out);
  require_output_shape(out, shape());
  std::vector<Tensor> grids(levels_.size());
  for (std::size_t i = 0; i < grids.size(); ++i) grids[i] = level_grid(*this, i);
  const TensorView given = codes_;
  const UnspoiledInput input(given, out);
  const TensorView& codes = input.view();
  const bool direct = is_dense(codes);
  parallel_for(codes.size(), kTaskElements, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<std::uint32_t, kRealRun> buffer;
    alignas(64) std::array<std::array<float, kRealRun>, kMostLevels> numbers;
    std::array<LevelRun, kMostLevels> runs;
    for (std::size_t i = 0; i < grids.size(); ++i) {
      const auto grid = grids[i].values<const float>();
      runs[i] = {scheme_.levels[i].role, grid.size() > 1 ? numbers[i].data() : nullptr, grid[0]};
    }
    for (std::size_t first = begin; first < end; first += kRealRun) {
      const std::size_t count = std::min(kRealRun, end - first);
      if (!direct) gather(codes, first, count, buffer.data());
      const void* run = buffer.data();
      if (direct) run = codes.data + first * codes.type.bytes;
      for (std::size_t i = 0; i < grids.size(); ++i) {
        if (runs[i].each == nullptr) continue;
        spread_level(shape(), scheme_.levels[i].block,
                     reinterpret_cast<const float*>(grids[i].data), first, count,
                     numbers[i].data());
      }
      store_real(format(), run, std::span(runs).first(grids.size()), first, count, out);
    }
  });
}

Tensor Quantized::dequantize() const {
  Tensor real(ElementType::of<float>(), shape());
  dequantize(real);
  return real;
}

}  // namespace fewbits
