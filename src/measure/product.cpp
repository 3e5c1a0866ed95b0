#include "measure/product.hpp"

#include <algorithm>
#include <cmath>

#include "core/interrupt.hpp"
#include "matmul/tiling.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "measure/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

using DoubleTile = FmaTile<double>;
constexpr std::size_t kStrip = DoubleTile::kColumns;
// A block of b, this deep and a tile wide, stays in the second-level cache.
constexpr std::size_t kDepth = HWY_TARGET == HWY_AVX3 ? 256 : 128;
constexpr std::size_t kRowsAtOnce = 8;

// Copies a window to `count` rows of `Width` doubles, padded with zeros.
template <std::size_t Width, class T>
HWY_INLINE void copy_window(const MatrixRef<T>& matrix, Range rows, Range columns,
                            std::size_t count, double* HWY_RESTRICT out) {
  if (rows.size() < count || columns.size() < Width) std::fill_n(out, count * Width, 0.0);
  for (std::size_t row = rows.begin; row < rows.end; ++row, out += Width) {
    const T* from = matrix.values + row * matrix.row_stride + columns.begin * matrix.column_stride;
    if (matrix.column_stride == 1 && columns.size() == Width) {
      for (std::size_t i = 0; i < Width; ++i) out[i] = from[i];
    } else {
      for (std::size_t i = 0; i < columns.size(); ++i) out[i] = from[i * matrix.column_stride];
    }
  }
}

HWY_NOINLINE void add_strip(const double* a, const double* b, std::size_t depth, double* sums,
                            std::size_t stride) {
  DoubleTile tile;
  tile.load(sums, stride);
  tile.add_products(a, kDepth, b, kStrip, depth);
  tile.store(sums, stride);
}

}  // namespace

template <class A, class B>
void product64_kernel(const MatrixRef<A>& a, const MatrixRef<B>& b, Range rows, Range columns,
                      double* out) {
  const std::size_t stride = round_up(columns.size(), kStrip);
  const std::size_t sum_count = round_up(rows.size(), kTileRows) * stride;
  auto* const sums = reinterpret_cast<double*>(
      thread_scratch((sum_count + (stride + kTileRows) * kDepth) * sizeof(double)));
  double* const b_block = sums + sum_count;
  double* const a_block = b_block + stride * kDepth;
  std::fill_n(sums, sum_count, 0.0);

  for (std::size_t k = 0; k < a.columns; k += kDepth) {
    check_interrupt();
    const Range depth{k, std::min(k + kDepth, a.columns)};
    // A few rows at a time, so that each is read as one stream.
    const std::size_t height = b.column_stride == 1 ? kRowsAtOnce : kDepth;
    for (std::size_t top = depth.begin; top < depth.end; top += height) {
      const Range some{top, std::min(top + height, depth.end)};
      for (std::size_t j = 0; j < stride; j += kStrip) {
        const Range strip{columns.begin + j, std::min(columns.begin + j + kStrip, columns.end)};
        copy_window<kStrip>(b, some, strip, some.size(), b_block + j * kDepth + (top - k) * kStrip);
      }
    }
    for (std::size_t i = 0; i < rows.size(); i += kTileRows) {
      const Range band{rows.begin + i, std::min(rows.begin + i + kTileRows, rows.end)};
      copy_window<kDepth>(a, band, depth, kTileRows, a_block);
      for (std::size_t j = 0; j < stride; j += kStrip) {
        add_strip(a_block, b_block + j * kDepth, depth.size(), sums + i * stride + j, stride);
      }
    }
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    std::copy_n(sums + i * stride, columns.size(),
                out + (rows.begin + i) * b.columns + columns.begin);
  }
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class A, class B>
void product64_definition(const MatrixRef<A>& a, const MatrixRef<B>& b, Range rows, Range columns,
                          double* out) {
  for (std::size_t i = rows.begin; i < rows.end; ++i) {
    check_interrupt();
    double* const sums = out + i * b.columns;
    std::fill(sums + columns.begin, sums + columns.end, 0.0);
    for (std::size_t k = 0; k < a.columns; ++k) {
      const double factor = a.values[i * a.row_stride + k * a.column_stride];
      for (std::size_t j = columns.begin; j < columns.end; ++j) {
        const double other = b.values[k * b.row_stride + j * b.column_stride];
        sums[j] = std::fma(factor, other, sums[j]);
      }
    }
  }
}

}  // namespace

template <class A, class B>
void product64(const MatrixRef<A>& a, const MatrixRef<B>& b, double* out) {
  const auto definition = &product64_definition<A, B>;
  const auto kernel = FEWBITS_DISPATCH(product64_kernel, definition);
  for_each_tile(
      {.rows = a.rows, .depth = a.columns, .columns = b.columns}, {.rows = 768, .columns = 256},
      [&](std::size_t /*matrix*/, Range rows, Range columns) { kernel(a, b, rows, columns, out); });
}

template void product64(const MatrixRef<float>&, const MatrixRef<float>&, double*);
template void product64(const MatrixRef<float>&, const MatrixRef<double>&, double*);
template void product64(const MatrixRef<double>&, const MatrixRef<float>&, double*);
template void product64(const MatrixRef<double>&, const MatrixRef<double>&, double*);

}  // namespace fewbits::detail
#endif
