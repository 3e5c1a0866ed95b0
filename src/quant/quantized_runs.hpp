#pragma once

// The parts of a Quantized as plain floats. Runs are counted in C order; read them under the
// default floating-point flags.

#include <algorithm>
#include <cstddef>

#include "fewbits/quantized.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail {

/// How many blocks lie along each axis.
Shape block_counts(const Shape& shape, const Shape& block);

/// One float32 per block, as a plain array of shape `block_counts`, without the tensor scale.
Tensor scale_grid(const Quantized& tensor);

/// The stored values of elements [first, first + count), without any scale.
void load_stored(const Quantized& tensor, std::size_t first, std::size_t count, float* out);

/// Writes the `real_value`s of a plain run of codes, with one scale each.
void store_real(const Decoding& decoding, const void* codes, const float* scales, std::size_t first,
                std::size_t count, const MutableView& out);

/// Fills `count` elements with each scale `length` times over.
template <class T>
void spread_scales(const T* scales, std::size_t length, std::size_t count, T* out) {
  // A fixed length becomes a few vector stores.
  constexpr std::size_t kPiece = 16;
  if (length == 1) return static_cast<void>(std::copy_n(scales, count, out));
  for (std::size_t done = 0; done < count; ++scales) {
    const std::size_t end = done + std::min(length, count - done);
    const T scale = *scales;
    for (; done + kPiece <= end; done += kPiece) std::fill_n(out + done, kPiece, scale);
    for (; done < end; ++done) out[done] = scale;
  }
}

}  // namespace fewbits::detail
