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
constexpr hn::ScalableTag<std::uint32_t> kWords;
using Floats = hn::Vec<decltype(kFloats)>;
using Ints = hn::Vec<decltype(kInts)>;
constexpr std::size_t kLanes = hn::MaxLanes(kFloats);

// Between these labels, nothing that counts overflows or underflows in float32.
constexpr int kLeastLabel = -94;
constexpr int kGreatestLabel = 100;

constexpr int kBias = 127;

HWY_INLINE Ints ints(int value) { return hn::Set(kInts, value); }

constexpr int power_bits(int exponent) { return (exponent + kBias) << 23; }

/// These two give the bits of floats, which compare as integers.
HWY_INLINE Ints magnitude_of(Floats x) { return hn::BitCast(kInts, hn::Abs(x)); }
HWY_INLINE Ints binade(Ints bits) { return hn::And(bits, ints(0xFF << 23)); }

HWY_INLINE Floats power_of_two(Ints exponent) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::Add(exponent, ints(kBias))));
}

/// Of a normal power of two of either sign.
HWY_INLINE Floats inverse(Floats power) {
  return hn::BitCast(kFloats, hn::Sub(hn::Set(kWords, 254U << 23), hn::BitCast(kWords, power)));
}

/// Infinities and NaNs give 128.
HWY_INLINE Ints label(Floats x, int least) {
  const Ints magnitude = magnitude_of(x);
  const Ints exponent = hn::Max(hn::Sub(hn::ShiftRight<23>(magnitude), ints(kBias)), ints(least));
  return hn::IfThenElse(hn::Eq(magnitude, ints(0)), ints(kZeroLabel), exponent);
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

/// Exact up to 2^24. Beyond, the low 8 bits become a sticky bit, far below fp16's precision.
HWY_INLINE Floats to_float_sticky(Ints x) {
  const Ints low = ints(255);
  const Ints odd = hn::AndNot(low, hn::Or(x, hn::Add(hn::And(x, low), low)));
  return hn::ConvertTo(kFloats, hn::IfThenElse(hn::Lt(hn::Abs(x), ints(1 << 24)), x, odd));
}

HWY_INLINE Floats to_half(Floats x) { return hn::Add(round_to_half(x), hn::Zero(kFloats)); }

}  // namespace fewbits::detail::HWY_NAMESPACE::device
HWY_AFTER_NAMESPACE();

#endif
