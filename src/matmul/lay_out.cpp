#include "matmul/lay_out.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "core/parallel.hpp"
#include "tensor/layout.hpp"
#include "tensor/memory.hpp"

#ifndef FEWBITS_MATMUL_CODE_WINDOW  // Highway includes this file once for each target.
#define FEWBITS_MATMUL_CODE_WINDOW
namespace fewbits::detail {

// Codes of at most one panel's width, and where they go. Steps are in bytes.
struct CodeWindow {
  const std::byte* from;
  std::ptrdiff_t row_step;
  std::ptrdiff_t column_step;
  std::ptrdiff_t rows;
  std::ptrdiff_t columns;
  std::byte* to;
  std::ptrdiff_t to_step;
};

}  // namespace fewbits::detail
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/lay_out.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/turn-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// For columns that are plain arrays. False if the window is too small.
template <class Code>
bool turn_window_kernel(const CodeWindow& given) {
  const CodeWindow window = given;  // Stores cannot change a copy.
  const hn::ScalableTag<Code> d;
  constexpr std::ptrdiff_t kBytes = sizeof(Code);
  constexpr std::ptrdiff_t kRows = kTurnBytes / kBytes;
  constexpr std::ptrdiff_t kColumns = hn::MaxLanes(d);
  if (window.rows < kRows || window.columns < kColumns) return false;
  // The last block ends with the window, and overlaps the one before it.
  for (std::ptrdiff_t left = 0; left < window.columns; left += kColumns) {
    const std::ptrdiff_t j = std::min(left, window.columns - kColumns);
    // The processor does not foresee so many short runs.
    const std::byte* const next = window.from + (j + kColumns) * window.column_step;
    for (std::ptrdiff_t top = 0; top < window.rows; top += kRows) {
      for (std::ptrdiff_t line = 0; top * kBytes % 64 == 0 && line < kColumns; ++line) {
        __builtin_prefetch(next + line * window.column_step + top * kBytes, 0, 2);
      }
      const std::ptrdiff_t i = std::min(top, window.rows - kRows);
      const std::byte* from = window.from + i * kBytes + j * window.column_step;
      std::byte* to = window.to + i * window.to_step + j * kBytes;
      const auto rows = load_turned<Code>(from, window.column_step);
      FEWBITS_UNROLL
      for (std::ptrdiff_t r = 0; r < kRows; ++r) {
        hn::StoreU(rows[r], d, reinterpret_cast<Code*>(to + r * window.to_step));
      }
    }
  }
  return true;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class Code>
void copy_window(const CodeWindow& window) {
  constexpr std::ptrdiff_t kBytes = sizeof(Code);
  const auto [from, row_step, column_step, rows, columns, to, to_step] = window;
  if (column_step == kBytes) {
    for (std::ptrdiff_t i = 0; i < rows; ++i) {
      std::memcpy(to + i * to_step, from + i * row_step, columns * kBytes);
    }
    return;
  }
  using Kernel = bool (*)(const CodeWindow&);
  const Kernel turn = FEWBITS_DISPATCH(turn_window_kernel<Code>, Kernel{});
  if (turn != nullptr && row_step == kBytes && turn(window)) return;
  for (std::ptrdiff_t j = 0; j < columns; ++j) {
    for (std::ptrdiff_t i = 0; i < rows; ++i) {
      std::memcpy(to + i * to_step + j * kBytes, from + i * row_step + j * column_step, kBytes);
    }
  }
}

auto copier_for(const ElementType& type) {
  return type.bytes == 1   ? copy_window<std::uint8_t>
         : type.bytes == 2 ? copy_window<std::uint16_t>
                           : copy_window<std::uint32_t>;
}

constexpr std::size_t kCodesPerTask = std::size_t{1} << 17;

}  // namespace

void lay_out(const TensorView& codes, const StoredMatrix& layout, std::size_t matrix_bytes,
             std::byte* out) {
  const std::size_t bytes = codes.type.bytes;
  const auto copy = copier_for(codes.type);
  const std::size_t batch_rank = codes.rank() - 2;
  const std::ptrdiff_t row_step = codes.stride(batch_rank);
  const std::ptrdiff_t column_step = codes.stride(batch_rank + 1);
  // From columns into panels, both sides lie in order if the windows go down one panel at a time.
  const bool downward = layout.in_panels && std::abs(row_step) < std::abs(column_step);
  const std::size_t band_rows = downward ? 512 : 64;
  const std::size_t panels = ceil_div(layout.columns, kPanelColumns);
  const std::size_t bands = ceil_div(layout.rows, band_rows);
  const std::size_t windows = bands * panels;
  const std::size_t batch = codes.size() / (layout.rows * layout.columns);
  const std::size_t grain = kCodesPerTask / (band_rows * kPanelColumns);

  parallel_for(batch * windows, grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t index = begin; index < end; ++index) {
      const std::size_t window = index % windows;
      const std::size_t row = (downward ? window % bands : window / panels) * band_rows;
      const std::size_t column = (downward ? window / bands : window % panels) * kPanelColumns;
      const std::byte* from = codes.data + static_cast<std::ptrdiff_t>(row) * row_step +
                              static_cast<std::ptrdiff_t>(column) * column_step;
      for (std::size_t axis = batch_rank, rest = index / windows; axis-- > 0;) {
        from += static_cast<std::ptrdiff_t>(rest % codes.shape[axis]) * codes.stride(axis);
        rest /= codes.shape[axis];
      }
      copy({from, row_step, column_step,
            static_cast<std::ptrdiff_t>(std::min(band_rows, layout.rows - row)),
            static_cast<std::ptrdiff_t>(std::min(kPanelColumns, layout.columns - column)),
            out + index / windows * matrix_bytes + layout.offset(row, column),
            static_cast<std::ptrdiff_t>(layout.panel_of(column).size() * bytes)});
    }
  });
}

void lay_out_in_place(const Tensor& codes) {
  const std::size_t columns = codes.shape[1];
  const std::size_t column_bytes = codes.shape[0] * codes.type.bytes;
  const auto copy = copier_for(codes.type);
  const auto step = [](std::size_t count) { return static_cast<std::ptrdiff_t>(count); };
  const std::size_t grain = ceil_div(kCodesPerTask, codes.shape[0] * kPanelColumns);
  parallel_for(ceil_div(columns, kPanelColumns), grain, [&](std::size_t begin, std::size_t end) {
    const Buffer<std::byte> held(std::min(kPanelColumns, columns) * column_bytes);
    for (std::size_t first = begin * kPanelColumns; first < end * kPanelColumns;
         first += kPanelColumns) {
      const std::size_t width = std::min(kPanelColumns, columns - first);
      std::byte* const panel = codes.data + first * column_bytes;
      std::memcpy(held.data(), panel, width * column_bytes);
      copy({held.data(), step(codes.type.bytes), step(column_bytes), step(codes.shape[0]),
            step(width), panel, step(width * codes.type.bytes)});
    }
  });
}

}  // namespace fewbits::detail
#endif
