#include "quant/quantized_runs.hpp"

#include <array>
#include <cmath>
#include <cstdint>

#include "cast/caster.hpp"
#include "cast/outputs.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "quant/scale_rules.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

template <class T>
void scale_stored(const Decoding& decoding, const void* codes, const T* scales, std::size_t count,
                  T* real) {
  if (decoding.twos_complement) {
    const auto* bytes = static_cast<const std::uint8_t*>(codes);
    for (std::size_t i = 0; i < count; ++i) real[i] = twos_complement_value(bytes[i]) * scales[i];
  } else {
    decode_run(decoding.format, DecodeRun<T>{codes, count, real, 1, scales});
  }
  const T tensor_scale = decoding.tensor_scale;
  if (tensor_scale == 1) return;
  for (std::size_t i = 0; i < count; ++i) real[i] *= tensor_scale;
}

/// One scale for each of elements [first, first + count).
void load_scales(const Quantized& tensor, const float* grid, std::size_t first, std::size_t count,
                 float* out) {
  const Shape& shape = tensor.shape();
  const Shape& block = tensor.block();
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

Tensor scale_grid(const Quantized& tensor) {
  TensorView scales = tensor.scales();
  scales.type = ElementType::coded(tensor.scale_format());
  Tensor grid(ElementType::of<float>(), block_counts(tensor.shape(), tensor.block()));
  float* values = grid.values<float>().data();
  parallel_for(grid.size(), kTaskElements, [&](std::size_t begin, std::size_t end) {
    load_floats(scales, begin, end - begin, values + begin);
  });
  return grid;
}

void load_stored(const Quantized& tensor, std::size_t first, std::size_t count, float* out) {
  TensorView codes = tensor.codes();
  codes.type = tensor.twos_complement() ? ElementType::of<std::int8_t>()
                                        : ElementType::coded(tensor.format());
  load_floats(codes, first, count, out);
  if (!tensor.twos_complement()) return;
  for (std::size_t i = 0; i < count; ++i) out[i] *= twos_complement_value(1);
}

void store_real(const Decoding& decoding, const void* codes, const float* scales, std::size_t first,
                std::size_t count, const MutableView& out) {
  const bool floats = out.type == ElementType::of<float>();
  if (floats && is_dense(out)) {
    return scale_stored(decoding, codes, scales, count, reinterpret_cast<float*>(out.data) + first);
  }
  for (std::size_t done = 0; done < count; done += kRunLength) {
    const std::size_t length = std::min(kRunLength, count - done);
    const void* part = static_cast<const std::byte*>(codes) + done * decoding.format.code_bytes();
    if (floats) {
      alignas(64) std::array<float, kRunLength> real;
      scale_stored(decoding, part, scales + done, length, real.data());
      store_floats(real.data(), first + done, length, out);
    } else {
      alignas(64) std::array<double, kRunLength> real;
      std::copy_n(scales + done, length, real.data());
      scale_stored(decoding, part, real.data(), length, real.data());
      store_doubles(real.data(), first + done, length, out);
    }
  }
}

}  // namespace detail

void Quantized::dequantize(const MutableView& out) const {
  using namespace detail;
  require_float_output(out);
  require_output_shape(out, shape());
  const Tensor grid = scale_grid(*this);
  const float* block_scales = grid.values<float>().data();
  const TensorView given = codes_;
  const UnspoiledInput input(given, out);
  const TensorView& codes = input.view();
  const bool direct = is_dense(codes);
  const Decoding decoding{format_, twos_complement(), tensor_scale_};
  parallel_for(codes.size(), kTaskElements, [&](std::size_t begin, std::size_t end) {
    constexpr std::size_t kStep = 2 * kRunLength;
    alignas(64) std::array<std::uint32_t, kStep> buffer;
    alignas(64) std::array<float, kStep> scales;
    for (std::size_t first = begin; first < end; first += kStep) {
      const std::size_t count = std::min(kStep, end - first);
      if (!direct) gather(codes, first, count, buffer.data());
      const void* run = buffer.data();
      if (direct) run = codes.data + first * codes.type.bytes;
      load_scales(*this, block_scales, first, count, scales.data());
      store_real(decoding, run, scales.data(), first, count, out);
    }
  });
}

Tensor Quantized::dequantize() const {
  Tensor real(ElementType::of<float>(), shape());
  dequantize(real);
  return real;
}

}  // namespace fewbits
