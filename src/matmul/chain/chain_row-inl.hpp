// The fp32 chains of a single row of a. Each weight is used once, so the time goes to reading them:
// they stay narrow until they are in a register. Include this where FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_MATMUL_CHAIN_ROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_CHAIN_ROW_INL
#undef FEWBITS_MATMUL_CHAIN_ROW_INL
#else
#define FEWBITS_MATMUL_CHAIN_ROW_INL
#endif

#include <algorithm>
#include <array>

#include "matmul/chain/chain.hpp"
#include "matmul/fma_tile-inl.hpp"
#include "matmul/widen-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

struct StreamOneRow {
  using PanelSums = FmaTile<float, 1, kPanelColumns / kFloatLanes>;

  /// Fetches the codes that lie `ahead` bytes further on.
  template <class Widener>
  static HWY_INLINE void add_panel(const Widener& widener, const float* a, std::size_t depth,
                                   const typename Widener::Code* b, std::size_t b_stride,
                                   std::size_t ahead, float* sums) {
    PanelSums panel;
    panel.load(sums, 0);
    for (std::size_t k = 0; k < depth; ++k, b += b_stride) {
      const auto factor = hn::Set(FloatLanes(), a[k]);
      FEWBITS_UNROLL
      for (std::size_t i = 0; ahead != 0 && i < kPanelColumns * sizeof(*b); i += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const std::byte*>(b) + ahead + i, 0, 2);
      }
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < kPanelColumns / kFloatLanes; ++v) {
        panel.sums[0][v] = hn::MulAdd(factor, widener.load(b + v * kFloatLanes), panel.sums[0][v]);
      }
    }
    panel.store(sums, 0);
  }

  /// Bytes go through the first-level cache as fp16. x86 widens that from memory for less than from
  /// a register, and a whole vector of them is placed at once.
  static HWY_INLINE void add_panel(const ByteWidener& widener, const float* a, std::size_t depth,
                                   const ByteWidener::Code* b, std::size_t b_stride,
                                   std::size_t ahead, float* sums) {
    constexpr std::size_t kRows = 16;
    HWY_ALIGN std::array<HalfWidener::Code, kRows * kPanelColumns> halves;
    for (std::size_t k = 0; k < depth; k += kRows) {
      const std::size_t count = std::min(kRows, depth - k);
      for (std::size_t i = 0; i < count; ++i, b += b_stride) {
        __builtin_prefetch(b + ahead, 0, 2);
        FEWBITS_UNROLL
        for (std::size_t j = 0; j < kPanelColumns; j += 2 * kFloatLanes) {
          widener.store_halves(b + j, &halves[i * kPanelColumns + j]);
        }
      }
      add_panel(HalfWidener(), a + k, count, halves.data(), kPanelColumns, 0, sums);
    }
  }

  static HWY_NOINLINE void read_a(const Tile& tile, Range depth, float factor, float* a) {
    widen(tile.product->a, tile.rows, depth, a, depth.size());
    for (std::size_t k = 0; factor != 1 && k < depth.size(); ++k) a[k] *= factor;
  }

  /// Covers the first `columns` of the tile, which are whole panels.
  template <class Widener>
  static HWY_INLINE void run(const Widener& widener, const Tile& tile, Range depth,
                             std::size_t columns, float* sums) {
    // Either way, the reads follow memory: down one panel, or along a few rows.
    constexpr std::size_t kRowsAtOnce = 8;
    const StoredMatrix& b = tile.product->b;
    auto* const a = reinterpret_cast<float*>(tile.scratch);
    for (std::size_t first = depth.begin; first < depth.end; first += kChainScratchFloats) {
      const std::size_t count = std::min(kChainScratchFloats, depth.end - first);
      read_a(tile, {first, first + count}, widener.factor(), a);
      const std::size_t step = b.in_panels ? count : kRowsAtOnce;
      const std::size_t b_stride = b.panel_of(tile.columns.begin).size();
      // The processor's own fetching stops at the end of each page.
      constexpr std::size_t kPage = 4096;
      const std::size_t ahead =
          b.in_panels ? kPage : kRowsAtOnce * b_stride * sizeof(typename Widener::Code);
      for (std::size_t k = 0; k < count; k += step) {
        for (std::size_t j = 0; j < columns; j += kPanelColumns) {
          const std::size_t column = tile.columns.begin + j;
          const std::byte* codes = b.at(first + k, column);
          add_panel(widener, a + k, std::min(step, count - k),
                    reinterpret_cast<const typename Widener::Code*>(codes), b_stride, ahead,
                    sums + j);
        }
      }
    }
  }
};

/// Returns how many of the tile's columns it has summed: 0 where b's format is not one for it.
HWY_INLINE std::size_t stream_one_row(const Tile& tile, Range depth, float* sums) {
  const StoredMatrix& b = tile.product->b;
  const Format& a = tile.product->a.format;
  if (ByteWidener::takes(b)) {
    // The widener's factor moves to a, where it must be exact.
    const double factor = ByteWidener(b.format).factor();
    if (a.max() * factor > 0x1p127 || a.smallest_subnormal() * factor < 0x1p-149) {
      auto* const values = reinterpret_cast<float*>(tile.scratch);
      if (factor < 1 || depth.size() > kChainScratchFloats) return 0;
      widen(tile.product->a, tile.rows, depth, values, depth.size());
      const auto too_large = [&](float value) { return std::abs(value) * factor > 0x1p127; };
      if (std::any_of(values, values + depth.size(), too_large)) return 0;
    }
  }
  const std::size_t columns = tile.columns.size() / kPanelColumns * kPanelColumns;
  return columns > 0 && with_widener<StreamOneRow>(b, tile, depth, columns, sums) ? columns : 0;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
