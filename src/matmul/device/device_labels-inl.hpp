// The largest label among a step's products, found in bytes. Include this after highway.h, where
// FEWBITS_VECTOR_TARGET holds.
//
// A line of operands has a base, which is its largest label, and each operand has a gap below that.
// The least sum of two gaps, taken from the sum of the bases, is the label of the step.

#if defined(FEWBITS_MATMUL_DEVICE_LABELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_DEVICE_LABELS_INL
#undef FEWBITS_MATMUL_DEVICE_LABELS_INL
#else
#define FEWBITS_MATMUL_DEVICE_LABELS_INL
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "matmul/device/device_lanes-inl.hpp"
#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE::device {

constexpr hn::ScalableTag<std::uint8_t> kBytes;
constexpr hn::ScalableTag<std::int8_t> kBases;
using Bytes = hn::Vec<decltype(kBytes)>;

/// A strip has a column for each byte of a vector. Byte v of lane j is column v x `kLanes` + j.
constexpr std::size_t kVectors = 4;
constexpr std::size_t kStrip = kVectors * kLanes;

/// The gap of a zero. No two other gaps add up to it.
constexpr std::uint8_t kZeroGap = 255;
constexpr std::uint8_t kWidestGap = 127;
/// The base of a step with an infinity, a NaN or a wider gap, which is left to the definition.
constexpr std::int8_t kWildBase = 127;
/// The exponent field of infinities and NaNs.
constexpr std::uint8_t kSpecialField = 255;

HWY_INLINE Bytes bytes(std::uint8_t value) { return hn::Set(kBytes, value); }

/// Exponent fields of at least `least`, but 0 for a zero.
template <int kFractionBits, class V>
HWY_INLINE V fields_of(V magnitudes, V least) {
  return hn::Max(hn::ShiftRight<kFractionBits>(magnitudes), hn::Min(magnitudes, least));
}

/// One row of a block. Its bases are one less than labels, which saves `top_fields` a subtraction.
HWY_INLINE void label_row(const DeviceRow& row, const float* a, std::size_t depth,
                          std::uint32_t* gaps, std::int8_t* bases) {
  const auto words = [](std::uint32_t value) HWY_ATTR { return hn::Set(kWords, value); };
  auto top = words(0);
  for (std::size_t k = 0; k < depth; k += kLanes) {
    const auto fields = fields_of<23>(hn::BitCast(kWords, hn::Abs(hn::Load(kFloats, a + k))),
                                      words(row.a_min_exponent + kBias));
    hn::Store(fields, kWords, gaps + k);
    top = hn::Max(top, hn::IfThenZeroElse(hn::Eq(fields, words(kSpecialField)), fields));
  }
  top = hn::MaxOfLanes(kWords, top);
  std::fill_n(bases, DeviceBlock::kMostSteps, static_cast<int>(hn::GetLane(top)) - kBias - 1);
  for (std::size_t k = 0; k < depth; k += kLanes) {
    const auto fields = hn::Load(kWords, gaps + k);
    const auto gap = hn::Sub(top, fields);
    const auto zero = hn::Eq(fields, words(0));
    hn::Store(hn::IfThenElse(zero, words(~0U), hn::Mul(gap, words(0x01010101))), kWords, gaps + k);
    auto wild = hn::AndNot(zero, hn::Gt(gap, words(kWidestGap)));
    for (auto lane = hn::FindFirstTrue(kWords, wild); HWY_UNLIKELY(lane >= 0);
         lane = hn::FindFirstTrue(kWords, wild)) {
      bases[(k + lane) / static_cast<std::size_t>(row.length)] = kWildBase;
      wild = hn::AndNot(hn::FirstN(kWords, lane + 1), wild);
    }
  }
}

/// One step of a strip of b: a row of gaps for each k, and a row of bases.
HWY_INLINE void label_strip(const DeviceRow& row, const float* b, std::uint8_t* gaps,
                            std::int8_t* bases) {
  const hn::ScalableTag<std::uint16_t> halves;
  const std::size_t count = static_cast<std::size_t>(row.length) * kStrip;
  const auto least = hn::Set(halves, static_cast<std::uint16_t>(row.b_min_exponent + kBias));
  // tf32's smallest values have no bit in the upper half.
  const bool low = row.b_min_exponent - row.b_man < step::kFloatMinExponent - Format::bf16().man();
  Bytes top = bytes(0);
  for (std::size_t i = 0; i < count; i += kStrip, b += kPanelColumns) {
    std::array<hn::Vec<decltype(kWords)>, kVectors> bits;
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      bits[v] = hn::BitCast(kWords, hn::Load(kFloats, b + v * kLanes));
    }
    if (HWY_UNLIKELY(low)) {
      const auto lower = hn::Set(kWords, 0xFFFF);
      FEWBITS_UNROLL
      for (auto& word : bits) word = hn::Or(word, hn::Add(hn::And(word, lower), lower));
    }
    const auto two_fields = [&](std::size_t v) HWY_ATTR {
      const auto upper = hn::OddEven(hn::BitCast(halves, bits[v + 2]),
                                     hn::BitCast(halves, hn::ShiftRight<16>(bits[v])));
      return fields_of<7>(hn::And(upper, hn::Set(halves, 0x7FFF)), least);
    };
    const Bytes fields =
        hn::BitCast(kBytes, hn::Or(two_fields(0), hn::ShiftLeft<8>(two_fields(1))));
    hn::Store(fields, kBytes, gaps + i);
    top = hn::Max(top, fields);
  }
  Bytes widest = bytes(0);
  for (std::size_t i = 0; i < count; i += kStrip) {
    const Bytes fields = hn::Load(kBytes, gaps + i);
    const Bytes zero = hn::VecFromMask(kBytes, hn::Eq(fields, bytes(0)));
    const Bytes gap = hn::Sub(top, fields);
    widest = hn::Or(widest, hn::AndNot(zero, gap));
    hn::Store(hn::Or(gap, zero), kBytes, gaps + i);
  }
  const Bytes wild = bytes(kWildBase + kBias);
  top = hn::IfThenElse(hn::TestBit(widest, bytes(kWidestGap + 1)), wild, hn::Min(top, wild));
  hn::Store(hn::BitCast(kBases, hn::Sub(top, bytes(kBias))), kBases, bases);
}

/// Some of a step's products: those at k and k + `second`, for every `every`-th k from `first` on.
struct Places {
  std::size_t first = 0;
  std::size_t second = 1;
  std::size_t every = 2;
};

/// The labels of some rows and a strip, in one step.
struct Labels {
  const std::uint32_t* a_gaps;
  const std::int8_t* a_bases;
  const std::uint8_t* b_gaps;
  const std::int8_t* b_bases;

  /// For each output, the exponent field of the largest label plus `raise`. It is 0 where all
  /// products are zero, at least 1 elsewhere, and `kSpecialField` in a wild step.
  HWY_NOINLINE void top_fields(std::size_t rows, Places places, std::size_t end, int raise,
                               std::uint8_t* fields) const {
    constexpr std::size_t kTogether = 4;
    std::size_t r = 0;
    for (; r + kTogether <= rows; r += kTogether) of_rows<kTogether>(r, places, end, raise, fields);
    for (; r < rows; ++r) of_rows<1>(r, places, end, raise, fields);
  }

 private:
  template <std::size_t kRows>
  HWY_INLINE void of_rows(std::size_t first, Places places, std::size_t end, int raise,
                          std::uint8_t* fields) const {
    std::array<Bytes, kRows> gaps;
    FEWBITS_UNROLL
    for (Bytes& gap : gaps) gap = bytes(kZeroGap);
    const std::uint32_t* of_a = a_gaps + first * DeviceBlock::kRowStride + places.first;
    const std::uint8_t* of_b = b_gaps + places.first * kStrip;
    do {
      FEWBITS_UNROLL
      for (std::size_t i = 0; i < 2 * kRows; ++i) {
        const std::size_t k = i / kRows * places.second;
        const auto gap = hn::Set(kWords, of_a[i % kRows * DeviceBlock::kRowStride + k]);
        gaps[i % kRows] = hn::Min(
            gaps[i % kRows],
            hn::SaturatedAdd(hn::BitCast(kBytes, gap), hn::Load(kBytes, of_b + k * kStrip)));
      }
      of_a += places.every;
      of_b += places.every * kStrip;
    } while (of_b < b_gaps + end * kStrip);
    const auto b_base = hn::SaturatedAdd(hn::Load(kBases, b_bases),
                                         hn::Set(kBases, static_cast<std::int8_t>(raise)));
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      __builtin_prefetch(a_gaps + (first + r) * DeviceBlock::kRowStride + 2 * end - 1);
      const auto a_base = hn::Set(kBases, a_bases[(first + r) * DeviceBlock::kMostSteps]);
      const auto base = hn::SaturatedAdd(a_base, b_base);
      const auto wild = hn::Eq(hn::Max(base, hn::Max(a_base, b_base)), hn::Set(kBases, kWildBase));
      const Bytes field = hn::SaturatedSub(hn::Xor(hn::BitCast(kBytes, base), bytes(128)), gaps[r]);
      hn::Store(hn::Or(hn::Max(field, hn::Min(hn::Not(gaps[r]), bytes(1))),
                       hn::BitCast(kBytes, hn::VecFromMask(kBases, wild))),
                kBytes, fields + (first + r) * kStrip);
    }
  }
};

/// The bits of the powers of two that have vector v's fields.
HWY_INLINE Ints powers_in(Bytes fields, std::size_t v) {
  const auto words = hn::BitCast(kWords, fields);
  const auto moved = v == 0   ? hn::ShiftLeft<23>(words)
                     : v == 1 ? hn::ShiftLeft<15>(words)
                     : v == 2 ? hn::ShiftLeft<7>(words)
                              : hn::ShiftRight<1>(words);
  return binade(hn::BitCast(kInts, moved));
}

}  // namespace fewbits::detail::HWY_NAMESPACE::device
HWY_AFTER_NAMESPACE();

#endif
