// The pieces of block-scaled FP4. Its values are small multiples of one step, so a float32 chain of
// a piece is exact, and an integer sum has the same value. x86 multiplies four times as many bytes
// at once as floats.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>

#include "matmul/chain/chain.hpp"
#include "matmul/sum_definition.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/chain/nibble_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/fma_tile-inl.hpp"
#include "matmul/widen-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
#if HWY_ARCH_X86
namespace nibbles {
namespace {

constexpr FloatLanes kFloats;
constexpr hn::RebindToUnsigned<FloatLanes> kWords;
constexpr hn::Repartition<std::int16_t, FloatLanes> kShorts;
constexpr hn::Repartition<std::uint8_t, FloatLanes> kBytes;
using Words = hn::Vec<decltype(kWords)>;
using Shorts = hn::Vec<decltype(kShorts)>;

/// The largest magnitude, in steps. b's bytes are unsigned, so it is added to them.
constexpr int kMostSteps = 12;
/// Half of such a piece's products fit 16 bits.
constexpr std::size_t kLongestPiece = 128;
constexpr std::size_t kPerWord = 4;
constexpr std::size_t kDepth = 512;
constexpr std::size_t kPieces = kDepth / kShortestPiece;
constexpr std::size_t kRows = 4;
constexpr std::size_t kStrip = kTileVectors * kFloatLanes;

/// Each code's value, as a whole number of steps.
struct Counts {
  alignas(16) std::array<std::uint8_t, 16> of_code;
  float step;

  [[gnu::cold]] HWY_NOINLINE static std::optional<Counts> of(const Format& format, int offset) {
    const double step = format.smallest_subnormal();
    if (format.bits() > 4 || format.is_table() || format.has_nan() || format.has_inf() ||
        std::max(format.max(), -format.lowest()) > kMostSteps * step ||
        std::abs(std::ilogb(step)) > 50) {
      return std::nullopt;
    }
    Counts counts{{}, static_cast<float>(step)};
    std::iota(counts.of_code.begin(), counts.of_code.end(), 0);
    std::array<float, 16> values;
    decode_codes(format, counts.of_code.data(), values.size(), values.data());
    for (std::size_t i = 0; i < values.size(); ++i) {
      counts.of_code[i] = static_cast<std::uint8_t>(static_cast<int>(values[i] / step) + offset);
    }
    return counts;
  }

  template <class D, class V>
  [[nodiscard]] HWY_INLINE V look_up(D d, V codes) const {
    return hn::TableLookupBytes(hn::LoadDup128(d, of_code.data()), hn::And(codes, hn::Set(d, 15)));
  }
};

/// Sums of two neighbouring products of unsigned and signed bytes.
HWY_INLINE Shorts pair_sums(Words b, Words a) {
#if HWY_TARGET == HWY_AVX3
  return Shorts{_mm512_maddubs_epi16(b.raw, a.raw)};
#else
  return Shorts{_mm256_maddubs_epi16(b.raw, a.raw)};
#endif
}

HWY_INLINE FloatVector total_of(Shorts pairs) {
  const hn::RebindToSigned<FloatLanes> ints;
  auto odd = hn::Zero(ints);
  const auto even =
      hn::ReorderWidenMulAccumulate(ints, pairs, hn::Set(kShorts, 1), hn::Zero(ints), odd);
  return hn::ConvertTo(kFloats, hn::RearrangeToOddPlusEven(even, odd));
}

/// Up to `kDepth` of k: for all of a tile's columns, and for a band of its rows.
struct Block {
  /// Strips of [kDepth / kPerWord, kStrip].
  std::array<std::uint32_t, kDepth / kPerWord * kChainColumns> b;
  std::array<float, kPieces * kChainColumns> column_scales;
  std::array<std::uint8_t, kRows * kDepth> a;
  std::array<float, kRows * kPieces> row_scales;
  /// What cancels b's offset in each piece.
  std::array<float, kRows * kPieces> corrections;

  /// Beyond k's end a has zeros, so b may have anything.
  void pack_b(const Tile& tile, Range depth, const Counts& counts) {
    const StoredMatrix& matrix = tile.product->b;
    const std::size_t words = ceil_div(depth.size(), kPerWord);
    for (std::size_t j = 0; j < tile.columns.size(); j += kPanelColumns) {
      const std::size_t column = tile.columns.begin + j;
      const std::size_t width = std::min(kPanelColumns, tile.columns.size() - j);
      const std::size_t own_step = matrix.panel_of(column).size();
      const auto* const first =
          reinterpret_cast<const std::uint8_t*>(matrix.at(depth.begin, column));
      for (std::size_t word = 0; word < words; ++word) {
        const std::size_t height = std::min(kPerWord, depth.size() - word * kPerWord);
        const std::uint8_t* codes = first + word * kPerWord * own_step;
        std::size_t step = own_step;
        std::array<std::uint8_t, kPerWord * kPanelColumns> padded;
        if (width < kPanelColumns || height < kPerWord) {
          padded.fill(0);
          for (std::size_t i = 0; i < height; ++i) {
            std::memcpy(&padded[i * kPanelColumns], codes + i * step, width);
          }
          codes = padded.data();
          step = kPanelColumns;
        }
        for (std::size_t i = 0; i < kPerWord; ++i) __builtin_prefetch(codes + (32 + i) * step);
        for (std::size_t v = 0; v < kPanelColumns; v += kFloatLanes) {
          const auto row = [&](std::size_t i)
                               HWY_ATTR { return load_widened(kWords, codes + i * step + v); };
          const Words four = hn::Or3(hn::Or(row(0), hn::ShiftLeft<8>(row(1))),
                                     hn::ShiftLeft<16>(row(2)), hn::ShiftLeft<24>(row(3)));
          const std::size_t line = (j + v) / kStrip * (kDepth / kPerWord) + word;
          hn::Store(hn::BitCast(kWords, counts.look_up(kBytes, hn::BitCast(kBytes, four))), kWords,
                    &b[line * kStrip + v % kStrip]);
        }
      }
    }
  }

  void pack_a(const StoredMatrix& matrix, Range rows, Range depth, std::size_t piece,
              const Counts& counts, float unit) {
    const std::size_t padded = round_up(depth.size(), piece);
    for (std::size_t r = 0; r < rows.size(); ++r) {
      std::uint8_t* const row = &a[r * kDepth];
      std::memset(row, 0, kDepth);
      std::memcpy(row, matrix.at(rows.begin + r, depth.begin), depth.size());
      for (std::size_t k = 0; k < depth.size(); k += hn::Lanes(kBytes)) {
        hn::Store(counts.look_up(kBytes, hn::Load(kBytes, row + k)), kBytes, row + k);
      }
      std::fill(row + depth.size(), row + padded, 0);
      // Sums of eight unsigned bytes take one instruction.
      alignas(64) std::array<std::uint64_t, kDepth / 8> eights;
      for (std::size_t k = 0; k < padded; k += hn::Lanes(kBytes)) {
        const auto raised = hn::Add(hn::Load(kBytes, row + k), hn::Set(kBytes, kMostSteps));
        hn::Store(hn::SumsOf8(raised), hn::Repartition<std::uint64_t, FloatLanes>(),
                  &eights[k / 8]);
      }
      float* correction = &corrections[r * kPieces];
      for (std::size_t k = 0; k < padded; k += piece) {
        int sum = -kMostSteps * static_cast<int>(piece);
        for (std::size_t i = k / 8; i < (k + piece) / 8; i += 2)
          sum += static_cast<int>(eights[i] + eights[i + 1]);
        *correction++ = static_cast<float>(-kMostSteps * sum) * unit;
      }
    }
  }

  /// `unit` is the product of the two steps.
  template <std::size_t kCount>
  HWY_NOINLINE void fold(std::size_t row, std::size_t column, std::size_t pieces, std::size_t piece,
                         float unit, float* totals, std::size_t stride) const {
    const std::uint8_t* of_a = &a[row * kDepth];
    const std::uint32_t* of_b = &b[column * (kDepth / kPerWord)];
    for (std::size_t index = 0; index < pieces; ++index) {
      std::array<Shorts, kCount * kTileVectors> sums;
      const auto add_word = [&](bool is_first) HWY_ATTR __attribute__((always_inline)) {
        FEWBITS_UNROLL
        for (std::size_t r = 0; r < kCount; ++r) {
          std::uint32_t word = 0;
          hwy::CopyBytes<sizeof(word)>(of_a + r * kDepth, &word);
          FEWBITS_UNROLL
          for (std::size_t v = 0; v < kTileVectors; ++v) {
            const Shorts pairs =
                pair_sums(hn::Load(kWords, of_b + v * kFloatLanes), hn::Set(kWords, word));
            Shorts& sum = sums[r * kTileVectors + v];
            sum = is_first ? pairs : hn::Add(sum, pairs);
          }
        }
        of_a += kPerWord;
        of_b += kStrip;
      };
      const std::uint8_t* const end = of_a + piece;
      add_word(true);
      while (of_a != end) add_word(false);
      FEWBITS_UNROLL
      for (std::size_t r = 0; r < kCount; ++r) {
        const auto correction = hn::Set(kFloats, corrections[(row + r) * kPieces + index]);
        const auto of_row = hn::Set(kFloats, row_scales[(row + r) * kPieces + index]);
        FEWBITS_UNROLL
        for (std::size_t v = 0; v < kTileVectors; ++v) {
          const float* const scales =
              &column_scales[index * kChainColumns + column + v * kFloatLanes];
          const auto scale = hn::Mul(of_row, hn::Load(kFloats, scales));
          const auto sum =
              hn::MulAdd(total_of(sums[r * kTileVectors + v]), hn::Set(kFloats, unit), correction);
          float* const total = totals + r * stride + v * kFloatLanes;
          hn::Store(hn::MulAdd(sum, scale, hn::Load(kFloats, total)), kFloats, total);
        }
      }
    }
  }
};

}  // namespace
}  // namespace nibbles

bool fold_nibbles_kernel(const Tile& tile, std::size_t piece, float* sums) {
  using nibbles::Counts;
  using nibbles::kRows;
  static_assert(sizeof(nibbles::Block) <= kNibbleScratchBytes);
  const Product& product = *tile.product;
  if (piece % kShortestPiece != 0 || piece > nibbles::kLongestPiece) return false;
  const std::optional<Counts> of_a = Counts::of(product.a.format, 0);
  const std::optional<Counts> of_b = Counts::of(product.b.format, nibbles::kMostSteps);
  if (!of_a || !of_b || product.b.late != nullptr) return false;

  auto& block = *new (tile.scratch) nibbles::Block;
  const float unit = of_a->step * of_b->step;
  const std::size_t block_depth = nibbles::kDepth - nibbles::kDepth % piece;
  std::fill_n(sums, tile.rows.size() * tile.stride, kEmptyTotal);
  block.column_scales.fill(1);
  for (std::size_t k = 0; k < product.a.columns; k += block_depth) {
    check_interrupt();
    const Range depth{k, std::min(k + block_depth, product.a.columns)};
    const std::size_t pieces = ceil_div(depth.size(), piece);
    block.pack_b(tile, depth, *of_b);
    product.b_scales.gather(tile.columns, depth, piece, block.column_scales.data(), kChainColumns,
                            1);
    for (std::size_t i = 0; i < tile.rows.size(); i += kRows) {
      const Range rows{tile.rows.begin + i, std::min(tile.rows.begin + i + kRows, tile.rows.end)};
      block.pack_a(product.a, rows, depth, piece, *of_a, unit);
      product.a_scales.gather(rows, depth, piece, block.row_scales.data(), 1, nibbles::kPieces);
      prefetch(product.a, {rows.end, rows.end + kRows}, depth);
      for (std::size_t j = 0; j < tile.columns.size(); j += nibbles::kStrip) {
        float* const totals = sums + i * tile.stride + j;
        if (rows.size() == kRows) {
          block.fold<kRows>(0, j, pieces, piece, unit, totals, tile.stride);
          continue;
        }
        for (std::size_t r = 0; r < rows.size(); ++r) {
          block.fold<1>(r, j, pieces, piece, unit, totals + r * tile.stride, 0);
        }
      }
    }
  }
  return true;
}
#else
bool fold_nibbles_kernel(const Tile& /*tile*/, std::size_t /*piece*/, float* /*sums*/) {
  return false;
}
#endif

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {

bool fold_nibbles(const Tile& tile, std::size_t length, float* sums) {
  using Kernel = bool (*)(const Tile&, std::size_t, float*);
  const Kernel kernel = FEWBITS_DISPATCH(fold_nibbles_kernel, Kernel{});
  return kernel != nullptr && kernel(tile, length, sums);
}

}  // namespace fewbits::detail
#endif
