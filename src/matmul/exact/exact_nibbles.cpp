// `exact` for MXFP4 and its like. Where no float32 total can round, the quick way of `fp32` to sum
// their blocks is exact too.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "matmul/chain/chain.hpp"
#include "matmul/exact/exact_kernels.hpp"

namespace fewbits::detail {
namespace {

/// The largest Euclidean norm of a line's scales, in units of that line's least scale. Infinite
/// unless they are powers of two, of a size whose products float32 holds.
double spread_of(const Scales& scales, Range lines, std::size_t blocks) {
  double widest = 0;
  for (std::size_t line = lines.begin; line < lines.end; ++line) {
    double least = HUGE_VAL;
    double squares = 0;
    std::uint32_t sign_and_fraction = 0;
    for (std::size_t block = 0; block < blocks; ++block) {
      const float scale = scales.values[line * scales.line_stride + block * scales.k_stride];
      sign_and_fraction |= std::bit_cast<std::uint32_t>(scale) & 0x807FFFFF;
      least = std::min<double>(least, scale);
      squares += static_cast<double>(scale) * scale;
    }
    if (sign_and_fraction != 0 || least < 0x1p-40 || squares > 0x1p80) return HUGE_VAL;
    widest = std::max(widest, squares / (least * least));
  }
  return std::sqrt(widest);
}

/// The largest magnitude, in steps. Infinite unless it is a narrow format of an ordinary size.
double most_steps(const Format& format) {
  const double step = format.smallest_subnormal();
  if (format.bits() > 4 || step < 0x1p-10 || step > 0x1p10) return HUGE_VAL;
  return std::max(format.max(), -format.lowest()) / step;
}

}  // namespace

bool sum_as_nibbles(const Tile& tile, double* sums) {
  static_assert(kNibbleScratchBytes <= kExactLimits.scratch_bytes &&
                kExactLimits.columns <= kChainColumns);
  const Product& product = *tile.product;
  const std::size_t length = product.a_scales.k_block;
  double bound = most_steps(product.a.format) * most_steps(product.b.format);
  if (std::isinf(bound) || !product.a_scales.change_along_k() ||
      product.b_scales.k_block != length || product.a.columns == 0) {
    return false;
  }
  // By Cauchy-Schwarz, no total is more than this many of its least unit. Float32 holds
  // 2^24 of them, and the rest is room for the bound's own rounding.
  const std::size_t blocks = (product.a.columns - 1) / length + 1;
  bound *= static_cast<double>(length) * spread_of(product.a_scales, tile.rows, blocks);
  if (!(bound < 0x1.fp23 && bound * spread_of(product.b_scales, tile.columns, blocks) < 0x1.fp23)) {
    return false;
  }
  // The floats lie in the second half, so widening them in order overwrites none too early.
  const std::size_t count = tile.rows.size() * tile.stride;
  float* const totals = reinterpret_cast<float*>(sums) + count;
  if (!fold_nibbles(tile, length, totals)) return false;
  std::array<float, kPanelColumns> run;  // NOLINT(*-member-init)
  for (std::size_t i = 0; i < count; i += run.size()) {
    std::memcpy(run.data(), totals + i, sizeof(run));
    std::ranges::copy(run, sums + i);
  }
  return true;
}

}  // namespace fewbits::detail
