#pragma once

// The parts of a Quantized as plain floats. Runs are counted in C order; read them under the
// default floating-point flags.

#include <algorithm>
#include <cstddef>
#include <span>

#include "fewbits/quantized.hpp"

namespace fewbits::detail {

/// How many blocks lie along each axis.
Shape block_counts(const Shape& shape, const Shape& block);

/// The block that is all of a tensor.
Shape whole_block(Shape shape);

/// One float32 per block of a level, as a plain array of shape `block_counts`. For Grouping::tiles.
Tensor level_grid(const Quantized& tensor, std::size_t level = 0);

/// The stored values of elements [first, first + count), without any level.
void load_stored(const Quantized& tensor, std::size_t first, std::size_t count, float* out);

/// A level's number for each element of a run.
struct LevelRun {
  Level::Role role = Level::Role::scale;
  const float* each = nullptr;
  float all = 1;  ///< Where `each` is null.
};

/// Writes the real values of a plain run of codes. The levels are those of a Scheme.
void store_real(const Format& format, const void* codes, std::span<const LevelRun> levels,
                std::size_t first, std::size_t count, const MutableView& out);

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
