#include <algorithm>
#include <cstdint>
#include <utility>

#include "cast/caster.hpp"
#include "matmul/late/late_cast.hpp"
#include "matmul/stored_matrix.hpp"

#ifndef FEWBITS_MATMUL_CODE_RUNS  // Highway includes this file once for each target.
#define FEWBITS_MATMUL_CODE_RUNS
namespace fewbits::detail {

// `count` rows of `length` codes that lie side by side, and where their values go.
struct CodeRuns {
  const std::byte* codes;
  std::size_t code_stride;
  std::size_t count;
  std::size_t length;
  float* out;
  std::size_t stride;
};

}  // namespace fewbits::detail
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/widen.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/widen-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

struct WidenRuns {
  static constexpr std::size_t kRunsAhead = 16;

  template <class Widener>
  static HWY_INLINE void run(const Widener& widener, const CodeRuns& runs) {
    using Code = typename Widener::Code;
    const FloatLanes d;
    const auto factor = hn::Set(d, widener.factor());
    const auto load = [&](const Code* from) HWY_ATTR {
      return sizeof(Code) == 1 ? hn::Mul(widener.load(from), factor) : widener.load(from);
    };
    const auto [first, code_stride, count, length, out, stride] = runs;
    for (std::size_t run = 0; run < count; ++run) {
      const Code* codes = reinterpret_cast<const Code*>(first) + run * code_stride;
      float* to = out + run * stride;
      // The processor does not foresee short runs that lie far apart.
      if (code_stride > 4 * length && run + kRunsAhead < count) {
        const Code* const ahead = codes + kRunsAhead * code_stride;
        __builtin_prefetch(ahead);
        __builtin_prefetch(ahead + length / 2);
        __builtin_prefetch(ahead + length - 1);
      }
      // The last vector ends with the run, and overlaps the one before it.
      for (std::size_t i = 0; i + kFloatLanes < length; i += kFloatLanes) {
        hn::StoreU(load(codes + i), d, to + i);
      }
      hn::StoreU(load(codes + length - kFloatLanes), d, to + length - kFloatLanes);
    }
  }
};

}  // namespace

bool widen_common_kernel(const StoredMatrix& matrix, const CodeRuns& runs) {
  return runs.length >= kFloatLanes && with_widener<WidenRuns>(matrix, runs);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

using WidenCommon = bool (*)(const StoredMatrix&, const CodeRuns&);

void widen_runs(const StoredMatrix& matrix, CodeRuns runs) {
  if (runs.length == runs.code_stride && runs.length == runs.stride) {
    runs.length *= std::exchange(runs.count, 1);
  }
  const WidenCommon kernel = FEWBITS_DISPATCH(widen_common_kernel, WidenCommon{});
  if (kernel != nullptr && kernel(matrix, runs)) return;
  const std::size_t step = runs.code_stride * static_cast<std::size_t>(matrix.format.code_bytes());
  for (std::size_t run = 0; run < runs.count; ++run) {
    decode_codes(matrix.format, runs.codes + run * step, runs.length, runs.out + run * runs.stride);
  }
}

}  // namespace

void widen(const StoredMatrix& matrix, Range rows, Range columns, float* out, std::size_t stride) {
  const std::size_t height = std::clamp(matrix.rows, rows.begin, rows.end) - rows.begin;
  const std::size_t end = std::clamp(matrix.columns, columns.begin, columns.end);
  if (matrix.late != nullptr) {
    read_late(*matrix.late, {rows.begin, rows.begin + height}, {columns.begin, end}, out, stride);
  }
  for (std::size_t column = columns.begin; column < end && height > 0 && matrix.late == nullptr;) {
    const Range panel = matrix.panel_of(column);
    const std::size_t next = std::min(end, panel.end);
    widen_runs(matrix, {matrix.at(rows.begin, column), panel.size(), height, next - column,
                        out + (column - columns.begin), stride});
    column = next;
  }
  for (std::size_t row = end < columns.end ? 0 : height; row < rows.size(); ++row) {
    const std::size_t written = row < height ? end - columns.begin : 0;
    std::fill_n(out + row * stride + written, columns.size() - written, 0.0F);
  }
}

void Scales::gather(Range lines, Range depth, std::size_t piece, float* out, std::size_t piece_step,
                    std::size_t line_step) const {
  const float* first = values + lines.begin * line_stride + depth.begin / k_block * k_stride;
  std::size_t in_block = depth.begin % k_block;
  for (std::size_t k = depth.begin; k < depth.end; k += piece, out += piece_step) {
    if (line_step == 1 && line_stride == 1) {
      std::copy_n(first, lines.size(), out);
    } else {
      for (std::size_t i = 0; i < lines.size(); ++i) out[i * line_step] = first[i * line_stride];
    }
    in_block += piece;
    if (in_block != k_block) continue;
    in_block = 0;
    first += k_stride;
  }
}

}  // namespace fewbits::detail
#endif
