// Labels, cuts and roundings of a device's step, on vectors. Include this after highway.h, where
// FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_MATMUL_DEVICE_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_DEVICE_LANES_INL
#undef FEWBITS_MATMUL_DEVICE_LANES_INL
#else
#define FEWBITS_MATMUL_DEVICE_LANES_INL
#endif

#include <hwy/highway.h>

#include "core/highway-inl.hpp"
#include "matmul/device/device_kernel.hpp"
#include "matmul/widen-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE::device {

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kInts;
constexpr hn::ScalableTag<std::int16_t> kShorts;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
using Shorts = hn::Vec<decltype(kShorts)>;
constexpr std::size_t kLanes = hn::MaxLanes(kFloats);

// Between these labels, nothing that counts overflows or underflows in float32.
constexpr int kLeastLabel = -94;
constexpr int kGreatestLabel = 100;

HWY_INLINE Ints ints(int value) { return hn::Set(kInts, value); }

HWY_INLINE Floats power_of_two(Ints exponent) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(exponent, ints(127))));
}

/// Of a normal power of two of either sign.
HWY_INLINE Floats inverse(Floats power) {
  const hn::RebindToUnsigned<decltype(kInts)> words;
  return hn::BitCast(kFloats, hn::Sub(hn::Set(words, 254U << 23), hn::BitCast(words, power)));
}

/// Infinities and NaNs give 128.
HWY_INLINE Ints label(Floats x, int least) {
  const Ints magnitude = hn::BitCast(kInts, hn::Abs(x));
  const Ints exponent = hn::Max(hn::Sub(hn::ShiftRight<23>(magnitude), ints(127)), ints(least));
  return hn::IfThenElse(hn::Eq(magnitude, ints(0)), ints(kZeroLabel), exponent);
}

HWY_INLINE Ints operand_label(Floats x, int least) {
  const Ints plain = label(x, least);
  return hn::IfThenElse(hn::Eq(plain, ints(128)), ints(kSpecialLabel), plain);
}

HWY_INLINE Ints clamped(Ints label) {
  return hn::Min(hn::Max(label, ints(kLeastLabel)), ints(kGreatestLabel));
}

/// The label to compute with. Lanes where it is out of range become nonzero in `doubt`.
HWY_INLINE Ints usable(Ints label, Ints& doubt) {
  const Ints inside = clamped(label);
  const auto nonzero = hn::Gt(label, ints(kZeroLabel / 2));
  doubt = hn::Or(doubt, hn::IfThenElseZero(nonzero, hn::Xor(inside, label)));
  return inside;
}

HWY_INLINE Ints cut(Floats x, Floats scale) { return convert_in_range(kInts, hn::Mul(x, scale)); }

/// Stops GCC from regrouping a sum, which makes it spill and copy registers.
HWY_INLINE void keep_in_register([[maybe_unused]] Ints& sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
}

/// floor(x / 2^places), for any places >= 0.
HWY_INLINE Ints shift_down(Ints x, Ints places) { return hn::Shr(x, hn::Min(places, ints(31))); }

HWY_INLINE Floats to_float_toward_zero(Ints x) {
#if HWY_TARGET == HWY_AVX3
  return Floats{
      _mm512_maskz_cvt_roundepi32_ps(0xFFFF, x.raw, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC)};
#else
  // With the 25th bit cleared, rounding to nearest cannot go up. -2^31 is its own Abs.
  const hn::RebindToUnsigned<decltype(kInts)> words;
  const auto magnitude = hn::BitCast(words, hn::Abs(x));
  const Ints kept = hn::BitCast(kInts, hn::AndNot(hn::ShiftRight<24>(magnitude), magnitude));
  return hn::CopySignToAbs(hn::ConvertTo(kFloats, kept), hn::BitCast(kFloats, x));
#endif
}

/// Exact up to 2^24. Beyond, the low 8 bits become a sticky bit, far below fp16's precision.
HWY_INLINE Floats to_float_sticky(Ints x) {
  const Ints low = ints(255);
  const Ints odd = hn::AndNot(low, hn::Or(x, hn::Add(hn::And(x, low), low)));
  return hn::ConvertTo(kFloats, hn::IfThenElse(hn::Lt(hn::Abs(x), ints(1 << 24)), x, odd));
}

HWY_INLINE Floats to_half(Floats x) { return hn::Add(round_to_half(x), hn::Zero(kFloats)); }

/// An integer count of 2^(label - F).
struct Term {
  Ints count;
  Ints label;

  [[nodiscard]] HWY_INLINE Ints floored_onto(Ints top) const {
    return shift_down(count, hn::Sub(top, label));
  }
};

/// What turns a value into units of 2^(label - F).
HWY_INLINE Floats mi300_scale(Ints label) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Sub(ints(step::kMi300TermBits + 127), label)));
}

/// Gathers the doubts of mi300's step over several rows, more cheaply than `usable` would.
class Extremes {
 public:
  HWY_INLINE Extremes() : top_(ints(0)), label_(hn::Set(Words(), ~0U)), c_(label_) {}

  /// The label to compute with.
  HWY_INLINE Ints of_products(Ints label) {
    label_ = hn::Min(label_, hn::BitCast(Words(), hn::Sub(label, ints(kZeroLabel / 2))));
    return hn::Max(label, ints(kLeastLabel));
  }
  HWY_INLINE void of_total(Ints top, Ints c_magnitude) {
    top_ = hn::Max(top_, top);
    c_ = hn::Min(c_, hn::BitCast(Words(), hn::Sub(c_magnitude, ints(1))));
  }

  [[nodiscard]] HWY_INLINE Ints doubt() const {
    // Up to this label, no c from 2^kLeastLabel on underflows when it is scaled.
    constexpr int kGreatest = 75;
    const auto low = hn::Or(hn::Lt(label_, hn::Set(Words(), kLeastLabel - kZeroLabel / 2)),
                            hn::Lt(c_, hn::Set(Words(), (kLeastLabel + 127) << 23)));
    return hn::VecFromMask(kInts,
                           hn::Or(hn::RebindMask(kInts, low), hn::Gt(top_, ints(kGreatest))));
  }

 private:
  using Words = hn::RebindToUnsigned<decltype(kInts)>;

  Ints top_;
  // The least ones, shifted so that a zero wraps round to the largest.
  hn::Vec<Words> label_;
  hn::Vec<Words> c_;
};

/// mi300's last stage: the products' sum plus c, rounded to nearest.
///
/// The total has up to 39 bits. It is counted in the products' unit, or in a coarser one that
/// leaves c 30 bits. What the device keeps of the fraction then becomes a sticky bit.
template <bool kFp8>
HWY_INLINE Floats join_mi300(const Term& sum, Floats c, Extremes& extremes) {
  constexpr int kRoom = 29 - step::kMi300TermBits;
  const Ints magnitude = hn::BitCast(kInts, hn::Abs(c));
  const Ints top = hn::Max(sum.label, hn::Sub(hn::ShiftRight<23>(magnitude), ints(127 + kRoom)));
  const Floats scale = mi300_scale(top);
  const Floats scaled = hn::Mul(c, scale);
  extremes.of_total(top, magnitude);
  Ints kept_c = convert_in_range(kInts, hn::Floor(scaled));
  if constexpr (kFp8) {
    kept_c = hn::IfThenZeroElse(
        hn::RebindMask(kInts, hn::Lt(hn::Abs(scaled), hn::Set(kFloats, 0.5F))), kept_c);
  }
  const Ints gap = hn::Min(hn::Sub(top, sum.label), ints(31));
  const Ints whole = hn::Add(hn::Shr(sum.count, gap), kept_c);
  // Of 31 places, the fraction keeps three, and only those within 32 bits of the total's first.
  const Ints fraction = hn::And(hn::Shl(sum.count, hn::Xor(gap, ints(31))), ints(0x70000000));
  const Ints half = hn::ShiftRight<1>(hn::Abs(whole));
  const Ints sticky = hn::IfThenElseZero(hn::Gt(hn::AndNot(half, fraction), half), ints(1));
  return hn::Mul(hn::ConvertTo(kFloats, hn::Or(whole, sticky)), inverse(scale));
}

}  // namespace fewbits::detail::HWY_NAMESPACE::device
HWY_AFTER_NAMESPACE();

#endif
