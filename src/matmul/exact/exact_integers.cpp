// `exact` as an integer product, for operands such as MXFP4 whose lines span few bits.

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/exact/exact_integers.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"
#include "matmul/exact/exact_kernels.hpp"
#include "tensor/layout.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace integers {
namespace {

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kInts;
constexpr hn::ScalableTag<double> kDoubles;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
constexpr std::size_t kLanes = hn::MaxLanes(kInts);
constexpr std::size_t kStripColumns = kTileVectors * kLanes;

/// A block of k takes this many words of a line.
constexpr std::size_t kWordsPerLine = 256;
constexpr std::size_t kWidenedValues = 4096;

/// Two 16-bit integers to a word. A block of 512 products of 11-bit magnitudes fits 32 bits.
struct Shorts {
  using Element = std::int16_t;
  static constexpr int kMagnitudeBits = 11;
  static constexpr int kOffset = 0;

  static HWY_INLINE Ints dot(Ints sum, Ints b, Ints a) {
    const hn::ScalableTag<Element> shorts;
    Ints odd = hn::Zero(kInts);
    const Ints even = hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(shorts, a),
                                                    hn::BitCast(shorts, b), hn::Zero(kInts), odd);
    return hn::Add(sum, hn::RearrangeToOddPlusEven(even, odd));
  }
};

#if HWY_TARGET == HWY_AVX3
/// Four bytes to a word, for processors with VNNI. Its b is unsigned, so it carries an offset.
struct Bytes {
  using Element = std::int8_t;
  static constexpr int kMagnitudeBits = 7;
  static constexpr int kOffset = 128;

  static HWY_INLINE Ints dot(Ints sum, Ints b, Ints a) {
    // The intrinsic would need a further Highway target, and every kernel compiled for it.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "v"(a.raw));
    return sum;
  }
};
#endif

/// The power of two that each line is counted in.
struct Units {
  LineFacts::PerLine inverses{};
  /// Less than this times any stored value is less than 1, and yet no underflow.
  double least_factor = 0;

  /// False if the lines cannot be integers of `bits` bits and a sign.
  HWY_NOINLINE bool choose(const StoredMatrix& matrix, const Scales& scales, Range lines,
                           std::size_t depth, int bits) {
    const double largest = std::max(matrix.format.max(), -matrix.format.lowest());
    if (largest >= std::ldexp(matrix.format.smallest_subnormal(), bits) ||
        std::abs(std::ilogb(largest)) > 60) {
      return false;
    }
    least_factor = 0x1p-30 / largest;
    for (std::size_t i = 0; i < lines.size(); ++i) {
      float top = 0;
      bool plain = true;
      for_each_scale_run(scales, lines.begin + i, {0, depth}, [&](Range /*run*/, float scale) {
        top = std::max(top, scale);
        plain &= scale >= 0;
      });
      if (!plain || std::isinf(top)) return false;
      inverses[i] = top == 0 ? 1 : std::ldexp(1.0, bits - 1 - std::ilogb(top * largest));
    }
    return true;
  }

  [[nodiscard]] float factor(std::size_t line, float scale) const {
    return static_cast<float>(std::max(scale * inverses[line], least_factor));
  }

  HWY_NOINLINE void apply_to(LineFacts& facts, std::size_t count) const {
    for (std::size_t i = 0; i < count; ++i) facts.scales[i] /= inverses[i];
  }
};

/// Converts to integers, and remembers whether that ever lost anything.
struct Counter {
  Floats residues;

  HWY_INLINE Ints count(const float* values, const float* factors) {
    const Floats x = hn::LoadU(kFloats, values);
    const Floats factor = hn::LoadU(kFloats, factors);
    const Ints whole = convert_in_range(kInts, hn::Mul(x, factor));
    residues = hn::Or(residues, hn::MulSub(x, factor, hn::ConvertTo(kFloats, whole)));
    return whole;
  }

  [[nodiscard]] HWY_INLINE bool exact() const {
    return hn::AllTrue(kInts, hn::Eq(hn::BitCast(kInts, hn::Abs(residues)), hn::Zero(kInts)));
  }
};

template <class Words>
struct Block {
  using Element = typename Words::Element;
  static constexpr std::size_t kPerWord = sizeof(std::int32_t) / sizeof(Element);
  static constexpr std::size_t kDepth = kWordsPerLine * kPerWord;

  std::array<Element, kExactLimits.rows * kDepth> a;
  /// Strips of [kWordsPerLine, kStripColumns].
  std::array<std::int32_t, kWordsPerLine * kPanelColumns> b;
  /// What a row's sums start from, to cancel b's offset.
  std::array<std::int32_t, kExactLimits.rows> starts;
  std::array<float, kWidenedValues> widened;
  std::array<float, kDepth> factors;

  bool pack_a(const Tile& tile, Range depth, const Units& units) {
    constexpr std::size_t kRows = kWidenedValues / kDepth;
    const hn::Rebind<Element, decltype(kInts)> narrow;
    const std::size_t padded = round_up(depth.size(), kLanes);
    std::fill(factors.begin() + depth.size(), factors.begin() + padded, 0.0F);
    Counter counter{hn::Zero(kFloats)};
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      const std::size_t row = tile.rows.begin + i;
      if (i % kRows == 0) {
        widen(tile.product->a, {row, std::min(row + kRows, tile.rows.end)},
              {depth.begin, depth.begin + padded}, widened.data(), kDepth);
      }
      for_each_scale_run(tile.product->a_scales, row, depth, [&](Range run, float scale) HWY_ATTR {
        std::fill_n(&factors[run.begin - depth.begin], run.size(), units.factor(i, scale));
      });
      Ints total = hn::Zero(kInts);
      for (std::size_t k = 0; k < padded; k += kLanes) {
        const Ints whole = counter.count(&widened[i % kRows * kDepth + k], &factors[k]);
        total = hn::Add(total, whole);
        hn::Store(hn::DemoteTo(narrow, whole), narrow, &a[i * kDepth + k]);
      }
      if (!counter.exact()) return false;
      starts[i] = -Words::kOffset * hn::GetLane(hn::SumOfLanes(kInts, total));
    }
    return true;
  }

  bool pack_b(const Tile& tile, Range depth, Range panel, const Units& units) {
    constexpr std::size_t kRows = kWidenedValues / kPanelColumns;
    constexpr int kBits = 8 * sizeof(Element);
    const std::size_t first = tile.columns.begin + panel.begin;
    const std::size_t padded = round_up(depth.size(), kPerWord);
    PanelScales scales(*tile.product, first);
    Counter counter{hn::Zero(kFloats)};
    std::array<Ints, kPanelColumns / kLanes> words;
    words.fill(hn::Zero(hn::DFromV<Ints>{}));  // Braces would leave NEON's vectors unset.
    for (std::size_t k = 0; k < padded; ++k) {
      const std::size_t row = depth.begin + k;
      if (k % kRows == 0) {
        widen(tile.product->b, {row, row + std::min(kRows, padded - k)},
              {first, first + kPanelColumns}, widened.data(), kPanelColumns);
      }
      if (scales.advance_to(row) || k == 0) {
        for (std::size_t j = 0; j < kPanelColumns; ++j) {
          factors[j] = units.factor(panel.begin + j, scales.values()[j]);
        }
      }
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < words.size(); ++v) {
        const std::size_t j = v * kLanes;
        const Ints whole =
            hn::Add(counter.count(&widened[k % kRows * kPanelColumns + j], &factors[j]),
                    hn::Set(kInts, Words::kOffset));
        // Each row enters a word at the top, and the last one completes it.
        const hn::RebindToUnsigned<decltype(kInts)> bits;
        words[v] = hn::Or(hn::BitCast(kInts, hn::ShiftRight<kBits>(hn::BitCast(bits, words[v]))),
                          hn::ShiftLeft<32 - kBits>(whole));
        const std::size_t word = j / kStripColumns * kWordsPerLine + k / kPerWord;
        hn::Store(words[v], kInts, &b[word * kStripColumns + j % kStripColumns]);
      }
    }
    return counter.exact();
  }

  template <std::size_t kRows>
  HWY_NOINLINE void add(std::size_t row, std::size_t column, std::size_t words, double* sums,
                        std::size_t stride) const {
    std::array<std::array<Ints, kTileVectors>, kRows> tile;
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      FEWBITS_UNROLL
      for (Ints& sum : tile[r]) sum = hn::Set(kInts, starts[row + r]);
      for (std::size_t j = 0; j < kStripColumns; j += 8) hwy::Prefetch(sums + r * stride + j);
    }
    const Element* of_a = &a[row * kDepth];
    const std::int32_t* of_b = &b[column * kWordsPerLine];
    for (; words > 0; --words, of_a += kPerWord, of_b += kStripColumns) {
      std::array<Ints, kTileVectors> strip;
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < kTileVectors; ++v) strip[v] = hn::Load(kInts, of_b + v * kLanes);
      FEWBITS_UNROLL
      for (std::size_t r = 0; r < kRows; ++r) {
        std::int32_t word = 0;
        hwy::CopyBytes<sizeof(word)>(of_a + r * kDepth, &word);
        const Ints factor = hn::Set(kInts, word);
        FEWBITS_UNROLL
        for (std::size_t v = 0; v < kTileVectors; ++v) {
          tile[r][v] = in_register(Words::dot(tile[r][v], strip[v], factor));
        }
      }
    }
    const hn::Half<decltype(kInts)> half;
    const auto add_to = [](double* to, auto whole) HWY_ATTR {
      hn::Store(hn::Add(hn::Load(kDoubles, to), hn::PromoteTo(kDoubles, whole)), kDoubles, to);
    };
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < kTileVectors; ++v) {
        add_to(sums + r * stride + v * kLanes, hn::LowerHalf(half, tile[r][v]));
        add_to(sums + r * stride + v * kLanes + kLanes / 2, hn::UpperHalf(half, tile[r][v]));
      }
    }
  }

  void add_panel(const Tile& tile, std::size_t depth, Range panel, double* sums) const {
    const std::size_t words = ceil_div(depth, kPerWord);
    for (std::size_t j = 0; j < panel.size(); j += kStripColumns) {
      double* strip = sums + panel.begin + j;
      std::size_t i = 0;
      for (; i + kTileRows <= tile.rows.size(); i += kTileRows) {
        add<kTileRows>(i, j, words, strip + i * tile.stride, tile.stride);
      }
      for (; i < tile.rows.size(); ++i) add<1>(i, j, words, strip + i * tile.stride, tile.stride);
    }
  }
};

template <class Words>
bool sum_as(const Tile& tile, LineFacts& rows, LineFacts& columns, double* sums) {
  static_assert(sizeof(Block<Words>) <= kExactLimits.scratch_bytes);
  constexpr int kBits = Words::kMagnitudeBits;
  const Product& product = *tile.product;
  const std::size_t length = product.a.columns;
  Units a_units;
  Units b_units;
  // The blocks' sums must add up exactly in float64.
  if (length >> (53 - 2 * kBits) != 0 ||
      !a_units.choose(product.a, product.a_scales, tile.rows, length, kBits) ||
      !b_units.choose(product.b, product.b_scales, tile.columns, length, kBits)) {
    return false;
  }
  auto& block = *new (tile.scratch) Block<Words>;
  std::fill_n(sums, tile.rows.size() * tile.stride, 0.0);
  for (std::size_t k = 0; k < length; k += block.kDepth) {
    check_interrupt();
    const Range depth{k, std::min(k + block.kDepth, length)};
    if (!block.pack_a(tile, depth, a_units)) return false;
    for (std::size_t j = 0; j < tile.columns.size(); j += kPanelColumns) {
      const Range panel{j, std::min(j + kPanelColumns, tile.columns.size())};
      if (!block.pack_b(tile, depth, panel, b_units)) return false;
      block.add_panel(tile, depth.size(), panel, sums);
    }
  }
  a_units.apply_to(rows, tile.rows.size());
  b_units.apply_to(columns, tile.columns.size());
  return true;
}

}  // namespace
}  // namespace integers

bool sum_as_integers_kernel(const Tile& tile, LineFacts& rows, LineFacts& columns, double* sums) {
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni") &&
      integers::sum_as<integers::Bytes>(tile, rows, columns, sums)) {
    return true;
  }
#endif
  return sum_as_nibbles(tile, sums) ||
         integers::sum_as<integers::Shorts>(tile, rows, columns, sums);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {

bool sum_as_integers(const Tile& tile, LineFacts& rows, LineFacts& columns, double* sums) {
  constexpr decltype(&sum_as_integers) kNone = nullptr;
  return FEWBITS_DISPATCH(sum_as_integers_kernel, kNone)(tile, rows, columns, sums);
}

}  // namespace fewbits::detail
#endif
