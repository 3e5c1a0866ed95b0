// A device's step on a strip of output columns, one row after another. A product is exact in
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

#include "matmul/device/device_labels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE::device {

/// The rows that share a step of b while it is in the first-level cache.
constexpr std::size_t kBandRows = 16;

template <class V>
using PerVector = std::array<V, kVectors>;
template <class T>
using PerOutput = std::array<T, kBandRows * kStrip>;

/// One step of some rows and a strip. The pointers stand at the first row.
struct StripStep {
  std::size_t rows;
  const float* a;
  const float* b;
  /// For `narrow_step`: for each k, a row of b's positive values and a row of its negative ones.
  const float* b_by_sign;
  Labels labels;
  Places places;
  /// The labels of the scales, for `Unit::mx`.
  const std::int32_t* a_scale;
  const std::int32_t* b_scales;
  /// [rows, kStrip]. A top is the bits of a magnitude whose label is E, or 0 if no term has one.
  const float* c;
  float* results;
  std::int32_t* tops;
};

/// Each kind of step returns whether `doubted` holds anywhere.
using StepKernel = bool (*)(const DeviceRow&, const StripStep&);

/// The sum wraps round, and makes a zero the largest.
HWY_INLINE Ints with_zero_last(Ints magnitude) { return hn::Add(magnitude, ints(INT32_MAX)); }

/// Where a result is left to the definition: a magnitude, given `with_zero_last`, lies below the
/// usable labels, or a top lies above `greatest`.
HWY_INLINE auto doubted(Ints small, Ints top, int greatest) {
  return hn::Or(hn::Lt(small, ints(INT32_MIN + power_bits(kLeastLabel))),
                hn::Gt(top, ints(power_bits(greatest + 1) - 1)));
}

/// Goes through the rows of a step.
class RowCursor {
 public:
  HWY_INLINE explicit RowCursor(const StripStep& step)
      : a(step.a),
        b_(step.b),
        c_(step.c),
        results_(step.results),
        tops_(step.tops),
        end_(step.rows * kStrip),
        least_(ints(INT32_MAX)),
        most_(ints(0)) {}

  [[nodiscard]] HWY_INLINE Bytes own(const PerOutput<std::uint8_t>& fields) const {
    return hn::Load(kBytes, &fields[place_]);
  }
  [[nodiscard]] HWY_INLINE Floats c(std::size_t v) const {
    return hn::Load(kFloats, c_ + place_ + v * kLanes);
  }
  HWY_INLINE void put(std::size_t v, Floats result) const {
    hn::Store(result, kFloats, results_ + place_ + v * kLanes);
  }
  HWY_INLINE void note(std::size_t v, Ints small, Ints top) {
    hn::Store(top, kInts, tops_ + place_ + v * kLanes);
    least_ = hn::Min(least_, with_zero_last(small));
    most_ = hn::Max(most_, top);
  }
  [[nodiscard]] HWY_INLINE bool has_doubt(int greatest = kGreatestLabel) const {
    return !hn::AllFalse(kInts, doubted(least_, most_, greatest));
  }

  /// Adds `count` pairs of cut products.
  HWY_INLINE void add_cuts(Places places, std::size_t count, const PerVector<Floats>& scales,
                           PerVector<Ints>& sums) const {
    const float* of_a = a + places.first;
    const float* of_b = b_ + places.first * kPanelColumns;
    do {
      FEWBITS_UNROLL
      for (std::size_t i = 0; i < 2 * kVectors; ++i) {
        const std::size_t k = i / kVectors * places.second;
        const std::size_t v = i % kVectors;
        const Floats product = hn::Mul(hn::Set(kFloats, of_a[k]),
                                       hn::Load(kFloats, of_b + k * kPanelColumns + v * kLanes));
        sums[v] = in_register(hn::Add(sums[v], cut(product, scales[v])));
      }
      of_a += places.every;
      of_b += places.every * kPanelColumns;
    } while (--count > 0);
  }

  /// False after the last row.
  HWY_INLINE bool next(std::size_t length) {
    __builtin_prefetch(a + 2 * length - 1);
    a += DeviceBlock::kRowStride;
    place_ += kStrip;
    return place_ != end_;
  }

  const float* a;

 private:
  const float* b_;
  const float* c_;
  float* results_;
  std::int32_t* tops_;
  std::size_t place_ = 0;
  std::size_t end_;
  Ints least_;
  Ints most_;
};

/// What turns a value into units of 2^(E - F). For a power of 0, it and its inverse are finite.
HWY_INLINE Floats scale_for(Ints power, int fraction_bits) {
  const auto two_biases = hn::Set(kWords, static_cast<unsigned>(2 * kBias + fraction_bits) << 23);
  return hn::BitCast(kFloats, hn::Sub(two_biases, hn::BitCast(kWords, power)));
}

/// `powers_in` for products whose scales have the labels `shift`.
HWY_INLINE Ints shifted_power(Ints power, Ints shift) {
  const Ints field = hn::ShiftRight<23>(power);
  const auto wild = hn::Or(hn::Eq(field, ints(kSpecialField)), hn::Gt(shift, ints(2 * kBias)));
  const Ints moved = hn::Min(hn::Max(hn::Add(field, shift), ints(1)), ints(kSpecialField));
  return hn::ShiftLeft<23>(
      hn::IfThenElse(wild, ints(kSpecialField), hn::IfThenZeroElse(hn::Eq(field, ints(0)), moved)));
}

/// Leaves these lanes of every vector to the definition.
template <class Mask>
HWY_INLINE void give_up(const StripStep& step, Mask lanes) {
  for (std::int32_t* tops = step.tops; tops != step.tops + step.rows * kStrip; tops += kLanes) {
    hn::Store(hn::IfThenElse(lanes, ints(INT32_MAX), hn::Load(kInts, tops)), kInts, tops);
  }
}

/// `step::nvidia`, or `step::mx`. For fp32 partials, the processor must round toward zero.
template <bool kHalf, bool kScaled>
bool nvidia_step(const DeviceRow& row, const StripStep& step) {
  // 16 products fit 32 bits, and so do 16 FP8 products with c.
  constexpr std::size_t kMostPairs = 8;
  // c is less than 2^26 units, so if it makes a sum overflow, that wraps round to beyond this.
  constexpr int kLargestSum = INT32_MAX - (1 << 26);
  const auto length = static_cast<std::size_t>(row.length);
  const int bits = row.fraction_bits;
  const Places places{step.places.first, 1, step.places.every};
  const std::size_t pairs = length >> (places.every / 2);
  const Ints floor = ints(power_bits(kHalf ? row.floor : 0));
  HWY_ALIGN PerOutput<std::uint8_t> fields;
  step.labels.top_fields(step.rows, places, length, 0, fields.data());
  RowCursor at(step);
  const std::int32_t* a_scale = step.a_scale;
  auto largest = hn::Zero(kWords);
  do {
    PerVector<Floats> scales;
    PerVector<Floats> product_scales;
    PerVector<Ints> sums;
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      Ints top = powers_in(at.own(fields), v);
      Ints shift = ints(0);
      Ints of_c = magnitude_of(at.c(v));
      if constexpr (kScaled) {
        shift = hn::Add(ints(*a_scale), hn::Load(kInts, step.b_scales + v * kLanes));
        top = shifted_power(top, shift);
      }
      // The floors of fp32 partials lie below the usable labels.
      if constexpr (kHalf) {
        of_c = hn::IfThenElse(hn::Eq(of_c, ints(0)), floor,
                              hn::Max(of_c, ints(power_bits(step::kHalfMinExponent))));
      }
      top = hn::Max(top, of_c);
      at.note(v, top, top);
      scales[v] = product_scales[v] = scale_for(binade(top), bits);
      if constexpr (kScaled) {
        // Beyond the usable labels, every product is zero or is cut to zero.
        const Ints own = clamped(hn::Sub(hn::ShiftRight<23>(top), hn::Add(shift, ints(kBias))));
        product_scales[v] = power_of_two(hn::Sub(ints(bits), own));
      }
      sums[v] = cut(at.c(v), scales[v]);
    }
    at.add_cuts(places, std::min(pairs, kMostPairs), product_scales, sums);
    if (pairs > kMostPairs) {
      PerVector<Ints> late{ints(0), ints(0), ints(0), ints(0)};
      at.add_cuts({.first = 2 * kMostPairs}, kMostPairs, product_scales, late);
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v) {
        const Ints sum = hn::Add(sums[v], late[v]);
        // An overflow shows in the top bit.
        const Ints overflow = hn::And(hn::Xor(sum, sums[v]), hn::Xor(sum, late[v]));
        largest = hn::Max(largest, hn::BitCast(kWords, hn::ShiftRight<31>(overflow)));
        sums[v] = sum;
      }
    }
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      largest = hn::Max(largest, hn::BitCast(kWords, hn::Abs(sums[v])));
      const Floats unit = inverse(scales[v]);
      at.put(v, kHalf ? to_half(hn::Mul(to_float_sticky(sums[v]), unit))
                      : hn::MulAdd(hn::ConvertTo(kFloats, sums[v]), unit, hn::Zero(kFloats)));
    }
    a_scale += DeviceBlock::kGroups;
  } while (at.next(length));
  const auto overflowed = hn::Gt(largest, hn::Set(kWords, kLargestSum));
  if (HWY_LIKELY(hn::AllFalse(kWords, overflowed))) return at.has_doubt();
  give_up(step, hn::RebindMask(kInts, overflowed));
  return true;
}

/// `step::nvidia` where the sum fits a float32, while the processor rounds toward zero. A product
/// that is added to 2^23 units of its own sign is then cut by the addition.
inline bool narrow_step(const DeviceRow& row, const StripStep& step) {
  const auto length = static_cast<std::size_t>(row.length);
  const Ints to_shifter = ints((23 - row.fraction_bits) << 23);
  const Floats kept = hn::BitCast(kFloats, ints(-(1 << (23 - row.result_bits))));
  HWY_ALIGN PerOutput<std::uint8_t> fields;
  step.labels.top_fields(step.rows, {}, length, 0, fields.data());
  RowCursor at(step);
  do {
    PerVector<Floats> gains;
    PerVector<Floats> losses;
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      const Floats c = at.c(v);
      const Ints top = hn::Max(powers_in(at.own(fields), v), magnitude_of(c));
      at.note(v, top, top);
      const Floats shifter = hn::BitCast(kFloats, hn::Add(binade(top), to_shifter));
      gains[v] = hn::Add(hn::Max(c, hn::Zero(kFloats)), shifter);
      losses[v] = hn::Sub(hn::Min(c, hn::Zero(kFloats)), shifter);
    }
    const float* b = step.b_by_sign;
    const float* a = at.a;
    do {
      FEWBITS_UNROLL
      for (std::size_t k = 0; k < 2; ++k) {
        std::uint32_t bits = 0;
        hwy::CopyBytes<sizeof(bits)>(a + k, &bits);
        const std::size_t swap = (bits >> 31) * kStrip;
        const float* const alike = b + 2 * k * kStrip + swap;
        const float* const unlike = b + (2 * k + 1) * kStrip - swap;
        const Floats factor = hn::Set(kFloats, a[k]);
        FEWBITS_UNROLL
        for (std::size_t v = 0; v < kVectors; ++v) {
          gains[v] = hn::MulAdd(factor, hn::Load(kFloats, alike + v * kLanes), gains[v]);
          losses[v] = hn::MulAdd(factor, hn::Load(kFloats, unlike + v * kLanes), losses[v]);
        }
      }
      a += 2;
      b += 4 * kStrip;
    } while (a != at.a + length);
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v)
      at.put(v, hn::And(hn::Add(gains[v], losses[v]), kept));
  } while (at.next(length));
  return at.has_doubt();
}

/// `step::rdna3`, on operands that are flushed already.
inline bool rdna3_step(const DeviceRow& row, const StripStep& step) {
  constexpr std::size_t kLength = 2;
  const int bits = row.fraction_bits + step::kRdna3GuardBits;
  const float* const b = step.b;
  HWY_ALIGN PerOutput<std::uint8_t> fields;
  step.labels.top_fields(step.rows, {}, kLength, step::kRdna3GuardBits, fields.data());
  RowCursor at(step);
  do {
    const std::array<Floats, kLength> of_a{hn::Set(kFloats, at.a[0]), hn::Set(kFloats, at.a[1])};
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      const Floats c = at.c(v);
      const Ints top = hn::Max(powers_in(at.own(fields), v), magnitude_of(c));
      at.note(v, top, top);
      // With c's sign in the scale, the terms that oppose c are the negative ones.
      const Floats scale = hn::Xor(scale_for(binade(top), bits), hn::And(c, hn::SignBit(kFloats)));
      Ints total = cut(c, scale);
      FEWBITS_UNROLL
      for (std::size_t k = 0; k < kLength; ++k) {
        const Floats of_b = hn::Load(kFloats, b + k * kPanelColumns + v * kLanes);
        const Floats term = hn::Mul(hn::Mul(of_a[k], of_b), scale);
        total = hn::Add(total, hn::Add(convert_in_range(kInts, term),
                                       hn::ShiftRight<31>(hn::BitCast(kInts, term))));
      }
      total = hn::IfThenZeroElse(hn::Eq(top, ints(0)), total);
      at.put(v, hn::MulAdd(hn::ConvertTo(kFloats, total), inverse(scale), hn::Zero(kFloats)));
    }
  } while (at.next(kLength));
  return at.has_doubt();
}

/// An integer count of 2^-F of a power of two.
struct Term {
  Ints count;
  Ints power;

  /// How far the count lies below that of a larger power, as a shift.
  [[nodiscard]] HWY_INLINE Ints places_below(Ints top) const {
    return hn::Min(hn::ShiftRight<23>(hn::Sub(top, power)), ints(31));
  }
};

/// Up to this label, no c from 2^kLeastLabel on underflows when mi300 scales it.
constexpr int kGreatestMi300Label = 75;

/// mi300's sum of some products, each cut below their largest label.
HWY_INLINE PerVector<Term> group_sum(const RowCursor& at, Bytes fields, Places places,
                                     std::size_t pairs) {
  constexpr std::uint8_t kLeastField = kLeastLabel + kBias;
  const Bytes usable = hn::Max(fields, bytes(kLeastField));
  const auto fine = hn::Or(hn::Eq(fields, usable), hn::Eq(fields, bytes(0)));
  fields = hn::IfThenElse(fine, usable, bytes(kSpecialField));
  PerVector<Floats> scales;
  PerVector<Ints> counts;
  FEWBITS_UNROLL
  for (std::size_t v = 0; v < kVectors; ++v) {
    scales[v] = scale_for(powers_in(fields, v), step::kMi300TermBits);
    counts[v] = ints(0);
  }
  at.add_cuts(places, pairs, scales, counts);
  PerVector<Term> terms;
  FEWBITS_UNROLL
  for (std::size_t v = 0; v < kVectors; ++v) terms[v] = {counts[v], powers_in(fields, v)};
  return terms;
}

/// `step::mi300`.
///
/// The total has up to 39 bits. It is counted in the products' unit, or in a coarser one that
/// leaves c 30 bits. What the device keeps of the fraction then becomes a sticky bit.
template <bool kFp8>
bool mi300_step(const DeviceRow& row, const StripStep& step) {
  constexpr int kRoom = 29 - step::kMi300TermBits;
  constexpr Places kFirst = kFp8 ? Places{0, 2, 4} : Places{};
  constexpr Places kOdd{1, 2, 4};
  const auto length = static_cast<std::size_t>(row.length);
  HWY_ALIGN std::array<PerOutput<std::uint8_t>, 2> fields;
  step.labels.top_fields(step.rows, kFirst, length, 0, fields[0].data());
  if (kFp8) step.labels.top_fields(step.rows, kOdd, length, 0, fields[1].data());
  RowCursor at(step);
  do {
    PerVector<Term> sums = group_sum(at, at.own(fields[0]), kFirst, length / kFirst.every);
    if constexpr (kFp8) {
      const PerVector<Term> odd = group_sum(at, at.own(fields[1]), kOdd, length / kOdd.every);
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v) {
        const Ints top = hn::Max(sums[v].power, odd[v].power);
        sums[v] = {hn::Add(hn::Shr(sums[v].count, sums[v].places_below(top)),
                           hn::Shr(odd[v].count, odd[v].places_below(top))),
                   top};
      }
    }
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) {
      const Term& sum = sums[v];
      const Ints of_c = magnitude_of(at.c(v));
      const Ints top = hn::Max(sum.power, hn::Sub(binade(of_c), ints(kRoom << 23)));
      at.note(v, of_c, top);
      const Floats scale = scale_for(top, step::kMi300TermBits);
      const Floats scaled = hn::Mul(at.c(v), scale);
      Ints kept_c = convert_in_range(kInts, hn::Floor(scaled));
      if constexpr (kFp8) {
        kept_c = hn::IfThenZeroElse(
            hn::RebindMask(kInts, hn::Lt(hn::Abs(scaled), hn::Set(kFloats, 0.5F))), kept_c);
      }
      const Ints gap = sum.places_below(top);
      const Ints whole = hn::Add(hn::Shr(sum.count, gap), kept_c);
      // Of 31 places, the fraction keeps three, and only those within 32 bits of the total's first.
      const Ints fraction = hn::And(hn::Shl(sum.count, hn::Xor(gap, ints(31))), ints(0x70000000));
      const Ints half = hn::ShiftRight<1>(hn::Abs(whole));
      const Ints sticky = hn::IfThenElseZero(hn::Gt(hn::AndNot(half, fraction), half), ints(1));
      at.put(v, hn::Mul(hn::ConvertTo(kFloats, hn::Or(whole, sticky)), inverse(scale)));
    }
  } while (at.next(length));
  return at.has_doubt(kGreatestMi300Label);
}

}  // namespace fewbits::detail::HWY_NAMESPACE::device
HWY_AFTER_NAMESPACE();

#endif
