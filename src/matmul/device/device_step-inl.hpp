// A device's step on a vector of output columns, for several rows at once. A product is exact in
// float32; scaled by 2^(F - E) and converted, it is the integer that the device adds. Include this
// after highway.h, where FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_MATMUL_DEVICE_STEP_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_DEVICE_STEP_INL
#undef FEWBITS_MATMUL_DEVICE_STEP_INL
#else
#define FEWBITS_MATMUL_DEVICE_STEP_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>

#include "matmul/device/device_kernel.hpp"
#include "matmul/device/device_lanes-inl.hpp"
#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE::device {

/// One step's operands. Labels come in pairs: the low half of a word for an even k, the high half
/// for the next.
template <std::size_t kRows>
struct StepLanes {
  template <class V>
  using PerRow = std::array<V, kRows>;
  static constexpr std::size_t kDepth = DeviceBlock::kDepth;

  const float* a;
  const std::int16_t* a_labels;
  const float* b;
  const std::int32_t* b_labels;
  /// The places of the step's first groups in the block's `GroupArrays`.
  const DeviceBlock* block;
  std::size_t a_group;
  std::size_t b_group;

  [[nodiscard]] HWY_INLINE StepLanes<1> row_alone(std::size_t r) const {
    return {a + r * kDepth,
            a_labels + r * kDepth,
            b,
            b_labels,
            block,
            a_group + r * DeviceBlock::kGroups,
            b_group};
  }

  /// The sum of the labels of the two scales.
  [[nodiscard]] HWY_INLINE Ints scale_label(std::size_t r) const {
    return hn::Add(ints(block->a_groups.labels[a_group + r * DeviceBlock::kGroups]),
                   hn::Load(kInts, block->b_groups.labels + b_group));
  }

  [[nodiscard]] HWY_INLINE Shorts label_pair(std::size_t r, std::size_t k) const {
    std::int32_t of_a = 0;
    hwy::CopyBytes<sizeof(of_a)>(a_labels + r * kDepth + k, &of_a);
    const Ints of_b = hn::Load(kInts, b_labels + k * (kPanelColumns / 2));
    return hn::Add(hn::BitCast(kShorts, ints(of_a)), hn::BitCast(kShorts, of_b));
  }

  /// The largest label sums at even k and at odd k, over every `kEvery`-th pair from `first` on.
  template <std::size_t kEvery>
  [[nodiscard]] HWY_INLINE PerRow<Ints> label_pairs(std::size_t first, std::size_t end) const {
    const auto top_of_two = [&](std::size_t r, std::size_t k) HWY_ATTR {
      return hn::Max(label_pair(r, k), label_pair(r, k + 2 * kEvery));
    };
    PerRow<Shorts> tops;
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) tops[r] = top_of_two(r, first);
    for (std::size_t k = first + 4 * kEvery; k < end; k += 4 * kEvery) {
      FEWBITS_UNROLL
      for (std::size_t r = 0; r < kRows; ++r) tops[r] = hn::Max(tops[r], top_of_two(r, k));
    }
    PerRow<Ints> pairs;
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) pairs[r] = hn::BitCast(kInts, tops[r]);
    return pairs;
  }

  static HWY_INLINE Ints larger_half(Ints pair) {
    const auto moved = hn::BitCast(kShorts, hn::ShiftLeft<16>(pair));
    return hn::ShiftRight<16>(hn::BitCast(kInts, hn::Max(hn::BitCast(kShorts, pair), moved)));
  }

  /// The cut products, in runs of `kRun` that start `kEvery` apart. They come in fours.
  template <std::size_t kRun, std::size_t kEvery>
  [[nodiscard]] HWY_INLINE PerRow<Ints> sum_of_cuts(std::size_t first, std::size_t end,
                                                    const PerRow<Floats>& scales) const {
    PerRow<Ints> sums;
    FEWBITS_UNROLL
    for (Ints& sum : sums) sum = ints(0);
    do {
      FEWBITS_UNROLL
      for (std::size_t i = 0; i < 4; ++i) {
        const std::size_t k = first + i / kRun * kEvery + i % kRun;
        const Floats of_b = hn::Load(kFloats, b + k * kPanelColumns);
        FEWBITS_UNROLL
        for (std::size_t r = 0; r < kRows; ++r) {
          const Floats product = hn::Mul(of_b, hn::Set(kFloats, a[r * kDepth + k]));
          sums[r] = hn::Add(sums[r], cut(product, scales[r]));
          keep_in_register(sums[r]);
        }
      }
      first += 4 / kRun * kEvery;
    } while (first < end);
    return sums;
  }

  /// `step::nvidia` on every `kEvery`-th pair of products from `first` on, or `step::mx`.
  template <bool kHalf, std::size_t kEvery, bool kScaled = false>
  HWY_INLINE void nvidia(const DeviceRow& row, std::size_t first, PerRow<Floats>& c,
                         Ints& doubt) const {
    const auto end = static_cast<std::size_t>(row.length);
    const PerRow<Ints> pairs = label_pairs<kEvery>(first, end);
    // What turns c, and a product, into units of 2^(E - F).
    PerRow<Floats> scales;
    PerRow<Floats> product_scales;
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      const int least = kHalf ? step::kHalfMinExponent : step::kFloatMinExponent;
      const Ints shift = kScaled ? scale_label(r) : ints(0);
      Ints top = hn::Max(hn::Add(larger_half(pairs[r]), shift), label(c[r], least));
      // The floors of fp32 partials lie below the usable labels.
      if constexpr (kHalf) top = hn::Max(top, ints(row.floor));
      top = usable(top, doubt);
      scales[r] = product_scales[r] = power_of_two(hn::Sub(ints(row.fraction_bits), top));
      if constexpr (kScaled) {
        // Beyond the usable labels, every product is zero or is cut to zero.
        product_scales[r] =
            power_of_two(hn::Sub(ints(row.fraction_bits), clamped(hn::Sub(top, shift))));
      }
    }
    // 16 products fit 32 bits, and so do 16 FP8 products with c.
    const std::size_t middle = std::min(end, 16 * kEvery);
    const PerRow<Ints> early = sum_of_cuts<2, 2 * kEvery>(first, middle, product_scales);
    PerRow<Ints> rest;
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) rest[r] = cut(c[r], scales[r]);
    if (kEvery == 1 && middle < end) {
      const PerRow<Ints> late = sum_of_cuts<2, 2>(middle, end, product_scales);
      FEWBITS_UNROLL
      for (std::size_t r = 0; r < kRows; ++r) rest[r] = hn::Add(rest[r], late[r]);
    }
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      const Ints sum = hn::Add(early[r], rest[r]);
      const Ints overflow = hn::And(hn::Xor(sum, early[r]), hn::Xor(sum, rest[r]));
      doubt = hn::Or(doubt, hn::ShiftRight<31>(overflow));
      const Floats unit = inverse(scales[r]);
      if constexpr (kHalf) {
        c[r] = to_half(hn::Mul(to_float_sticky(sum), unit));
      } else {
        const Floats kept = hn::BitCast(kFloats, ints(-(1 << (23 - row.result_bits))));
        c[r] = hn::Mul(hn::And(to_float_toward_zero(sum), kept), unit);
      }
    }
  }

  template <bool kHalf>
  HWY_INLINE void mma_sync(const DeviceRow& row, PerRow<Floats>& c, Ints& doubt) const {
    PerRow<Floats> sums;
    FEWBITS_UNROLL
    for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for (std::size_t first = 0; first < 4; first += 2) nvidia<kHalf, 2>(row, first, sums, doubt);
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      c[r] = kHalf ? to_half(hn::Add(c[r], sums[r])) : hn::Add(c[r], sums[r]);
    }
  }

  /// `step::rdna3`, on operands that are flushed already.
  HWY_INLINE void rdna3(const DeviceRow& row, PerRow<Floats>& c, Ints& doubt) const {
    const Ints bits = ints(row.fraction_bits + step::kRdna3GuardBits);
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      const Ints of_products = larger_half(hn::BitCast(kInts, label_pair(r, 0)));
      const Ints top = hn::Max(hn::Add(of_products, ints(step::kRdna3GuardBits)),
                               label(c[r], step::kFloatMinExponent));
      // With c's sign in the scale, the terms that oppose c are the negative ones.
      const Floats scale = hn::CopySignToAbs(power_of_two(hn::Sub(bits, usable(top, doubt))), c[r]);
      Ints total = cut(c[r], scale);
      FEWBITS_UNROLL
      for (std::size_t k = 0; k < 2; ++k) {
        const Floats product =
            hn::Mul(hn::Load(kFloats, b + k * kPanelColumns), hn::Set(kFloats, a[r * kDepth + k]));
        const Floats term = hn::Mul(product, scale);
        total = hn::Add(total, hn::Add(convert_in_range(kInts, term),
                                       hn::ShiftRight<31>(hn::BitCast(kInts, term))));
      }
      total = hn::IfThenElseZero(hn::Gt(top, ints(kZeroLabel / 2)), total);
      c[r] = hn::MulAdd(hn::ConvertTo(kFloats, total), inverse(scale), hn::Zero(kFloats));
    }
  }

  /// The sum of every `kEvery`-th product from `first` on, each cut below their largest label.
  template <std::size_t kEvery>
  [[nodiscard]] HWY_INLINE PerRow<Term> group_sum(const DeviceRow& row, std::size_t first,
                                                  const PerRow<Ints>& pairs,
                                                  Extremes& extremes) const {
    PerRow<Term> terms;
    PerRow<Floats> scales;
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      const Ints high = first == 0 ? hn::ShiftLeft<16>(pairs[r]) : pairs[r];
      terms[r].label =
          extremes.of_products(kEvery == 1 ? larger_half(pairs[r]) : hn::ShiftRight<16>(high));
      scales[r] = mi300_scale(terms[r].label);
    }
    const auto counts = sum_of_cuts<1, kEvery>(first, static_cast<std::size_t>(row.length), scales);
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) terms[r].count = counts[r];
    return terms;
  }

  template <bool kFp8>
  HWY_INLINE void mi300(const DeviceRow& row, PerRow<Floats>& c, Ints& doubt) const {
    const PerRow<Ints> pairs = label_pairs<1>(0, static_cast<std::size_t>(row.length));
    Extremes extremes;
    PerRow<Term> sums = group_sum<(kFp8 ? 2 : 1)>(row, 0, pairs, extremes);
    if constexpr (kFp8) {
      const PerRow<Term> odd = group_sum<2>(row, 1, pairs, extremes);
      FEWBITS_UNROLL
      for (std::size_t r = 0; r < kRows; ++r) {
        const Ints top = hn::Max(sums[r].label, odd[r].label);
        sums[r] = {hn::Add(sums[r].floored_onto(top), odd[r].floored_onto(top)), top};
      }
    }
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) {
      c[r] = join_mi300<kFp8>(sums[r], c[r], extremes);
    }
    doubt = hn::Or(doubt, extremes.doubt());
  }
};

}  // namespace fewbits::detail::HWY_NAMESPACE::device
HWY_AFTER_NAMESPACE();

#endif
