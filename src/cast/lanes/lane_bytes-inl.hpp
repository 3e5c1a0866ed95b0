// Floats to and from one-byte floating-point codes, four vectors at a time, so that part of the
// work is done in narrow lanes. Include this after highway.h, where FEWBITS_VECTOR_TARGET holds,
// and make each of these outside the loop.

#if defined(FEWBITS_CAST_LANE_BYTES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_LANE_BYTES_INL
#undef FEWBITS_CAST_LANE_BYTES_INL
#else
#define FEWBITS_CAST_LANE_BYTES_INL
#endif

#include <hwy/highway.h>

#include <array>

#include "cast/lanes/lane_decoder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

namespace bytes {

using Floats = hn::ScalableTag<float>;
using Words = hn::ScalableTag<std::int32_t>;
using Halves = hn::ScalableTag<std::int16_t>;
using Bytes = hn::ScalableTag<std::uint8_t>;
using FourVectors = std::array<hn::Vec<Floats>, 4>;

inline constexpr std::size_t kLanes = hn::MaxLanes(Floats{});
/// Elements in four vectors of floats, and in one of bytes.
inline constexpr std::size_t kGroup = 4 * kLanes;

// The narrowings saturate. On x86 they work within 128-bit blocks, which `in_order` makes up for.
#if HWY_TARGET == HWY_AVX3
#define FEWBITS_X86(type, name, a, b) \
  hn::Vec<type> { _mm512_##name((a).raw, (b).raw) }
#elif HWY_TARGET == HWY_AVX2
#define FEWBITS_X86(type, name, a, b) \
  hn::Vec<type> { _mm256_##name((a).raw, (b).raw) }
#endif

template <class Tag, class Wide>
HWY_INLINE hn::Vec<Tag> packed(Wide front, Wide back) {
#if HWY_ARCH_X86
  if constexpr (std::is_same_v<Tag, Halves>) {
    return FEWBITS_X86(Tag, packs_epi32, front, back);
  } else if constexpr (std::is_same_v<Tag, Bytes>) {
    return FEWBITS_X86(Tag, packus_epi16, front, back);
  } else {
    return FEWBITS_X86(Tag, packs_epi16, front, back);
  }
#else
  const hn::Half<Tag> half;
  return hn::Combine(Tag{}, hn::DemoteTo(half, back), hn::DemoteTo(half, front));
#endif
}

HWY_INLINE hn::Vec<Bytes> in_order(hn::Vec<Bytes> twice_packed) {
#if HWY_TARGET == HWY_AVX3
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  return {_mm512_maskz_permutexvar_epi32(0xFFFF, order, twice_packed.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_permutevar8x32_epi32(twice_packed.raw, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
#else
  return twice_packed;
#endif
}

/// The same for a vector that was packed only once.
HWY_INLINE hn::Vec<Halves> in_order(hn::Vec<Halves> once_packed) {
#if HWY_TARGET == HWY_AVX3
  const __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
  return {_mm512_maskz_permutexvar_epi64(0xFF, order, once_packed.raw)};
#elif HWY_TARGET == HWY_AVX2
  return {_mm256_permute4x64_epi64(once_packed.raw, _MM_SHUFFLE(3, 1, 2, 0))};
#else
  return once_packed;
#endif
}

/// In each word: the high half, plus the low half times that of `weights`, all of them signed. The
/// high half of `weights` is 1.
HWY_INLINE hn::Vec<Words> halves_added(hn::Vec<Words> words, hn::Vec<Words> weights) {
#if HWY_ARCH_X86
  return FEWBITS_X86(Words, madd_epi16, words, weights);
#else
  const auto low = hn::ShiftRight<16>(hn::ShiftLeft<16>(words));
  return hn::ShiftRight<16>(words) + low * (weights & hn::Set(Words{}, 0xFFFF));
#endif
}

#undef FEWBITS_X86

}  // namespace bytes

/// The saturating nearest-even `encode_value`, for a format that `lanes_encode_bytes`. A NaN gets
/// any code.
///
/// A magnitude is rounded by adding a float whose last place is the format's step in that binade.
/// The sum's high half then holds the binade and its low half the steps, which add up to the code.
///
/// That chain of steps is too long for the processor to overlap with the next one. So `push` takes
/// each of three groups a third of the way, and only after `flush` are all codes written.
class ByteEncoder {
  using L = LaneBits<bytes::Floats>;
  using Signs = hn::RebindToSigned<bytes::Bytes>;

 public:
  HWY_INLINE explicit ByteEncoder(const Format& format)
      : first_normal_(L::power(format.min_exponent())),
        // The fraction of the factor takes the first binade off again.
        to_addend_(L::values_of(
            L::power(L::kMan - format.man()) +
            L::word(0x10000 - ((format.min_exponent() + L::kBias + L::kMan - format.man())
                               << format.man())))),
        weights_(hn::Set(bytes::Words{}, 0x10000 + (1 << (kHighFraction - format.man())))),
        max_code_(hn::Set(bytes::Bytes{}, static_cast<std::uint8_t>(format.max_code()))),
        sign_bit_(hn::Set(bytes::Bytes{}, static_cast<std::uint8_t>(sign_bit(format)))),
        shift_(kHighFraction - format.man()),
        has_negative_zero_(format.has_negative_zero()),
        front_(hn::Zero(bytes::Halves{})),
        back_(hn::Zero(bytes::Halves{})),
        signs_(hn::Zero(Signs{})),
        codes_(hn::Zero(bytes::Bytes{})) {}

  /// Whether the top bit of a byte is the sign, whatever the magnitude.
  static constexpr bool is_usual(const Format& format) {
    return format.has_negative_zero() && format.bits() == 8;
  }

  /// False if a value is NaN. `Usual` is a shortcut for a format that `is_usual`.
  template <bool Usual = false>
  HWY_INLINE bool push(const bytes::FourVectors& x, std::uint8_t* out) {
    advance<Usual>();
    halves_to_ = out;
    signs_ = bytes::packed<Signs>(signs_of(x[0], x[1]), signs_of(x[2], x[3]));
    const bytes::FourVectors sums{sum_of(x[0]), sum_of(x[1]), sum_of(x[2]), sum_of(x[3])};
    front_ = shifted_codes(sums[0], sums[1]);
    back_ = shifted_codes(sums[2], sums[3]);
    // Sums are positive and never subnormal, so this is quick, and makes no NaN of its own.
    return !either_holds_nan(hn::MulAdd(sums[0], sums[1], sums[2]), sums[3]);
  }

  /// Whether a value of the last group may be infinite, or overflows without saturating.
  [[nodiscard]] HWY_INLINE bool last_is_beyond(hn::Vec<bytes::Halves> limit) const {
    return !hn::AllFalse(bytes::Halves{}, hn::Max(front_, back_) > limit);
  }
  [[nodiscard]] HWY_INLINE hn::Vec<bytes::Halves> limit_for(const CastPlan& plan) const {
    constexpr std::uint32_t kBelowInfinity = 0x7F7F;
    const std::uint32_t limit = saturates(plan) ? kBelowInfinity : plan.format.max_code() << shift_;
    return hn::Set(bytes::Halves{}, static_cast<std::int16_t>(limit));
  }

  /// Leaves the last group's codes unwritten.
  void drop_last() { halves_to_ = nullptr; }

  /// Call it last.
  HWY_INLINE void flush() {
    advance<false>();
    store_codes();
  }

 private:
  /// Fraction bits in the high half of a float.
  static constexpr int kHighFraction = 7;

  [[nodiscard]] HWY_INLINE L::Values sum_of(L::Values x) const {
    const L::Bits binade = L::max(hn::And(L::bits_of(x), L::infinity()), first_normal_);
    return hn::MulAdd(L::values_of(binade), to_addend_, hn::Abs(x));
  }

  /// The codes, kHighFraction - man places to the left.
  [[nodiscard]] HWY_INLINE hn::Vec<bytes::Halves> shifted_codes(L::Values front,
                                                                L::Values back) const {
    using namespace bytes;
    return packed<Halves>(halves_added(hn::BitCast(bytes::Words{}, front), weights_),
                          halves_added(hn::BitCast(bytes::Words{}, back), weights_));
  }

  HWY_INLINE void store_codes() const {
    if (HWY_UNLIKELY(codes_to_ == nullptr)) return;
    hn::StoreU(bytes::in_order(codes_), bytes::Bytes{}, codes_to_);
  }

  template <bool Usual>
  HWY_INLINE void advance() {
    using namespace bytes;
    store_codes();
    const auto codes = hn::Min(
        packed<Bytes>(hn::ShiftRightSame(front_, shift_), hn::ShiftRightSame(back_, shift_)),
        max_code_);
    auto signs = hn::BitCast(Bytes{}, signs_);
    if constexpr (!Usual) {
      signs = hn::BitCast(Bytes{}, hn::VecFromMask(Signs{}, signs_ < hn::Zero(Signs{})));
      if (HWY_UNLIKELY(!has_negative_zero_)) {
        signs = hn::IfThenZeroElse(codes == hn::Zero(Bytes{}), signs);
      }
    }
    codes_ = hn::OrAnd(codes, signs, sign_bit_);
    codes_to_ = halves_to_;
  }

  static HWY_INLINE hn::Vec<bytes::Halves> signs_of(L::Values front, L::Values back) {
    return bytes::packed<bytes::Halves>(hn::BitCast(bytes::Words{}, front),
                                        hn::BitCast(bytes::Words{}, back));
  }

  L::Bits first_normal_;
  L::Values to_addend_;
  hn::Vec<bytes::Words> weights_;
  hn::Vec<bytes::Bytes> max_code_;
  hn::Vec<bytes::Bytes> sign_bit_;
  int shift_;
  bool has_negative_zero_;

  // The last group that was pushed, and the one before it.
  hn::Vec<bytes::Halves> front_;
  hn::Vec<bytes::Halves> back_;
  hn::Vec<Signs> signs_;
  std::uint8_t* halves_to_ = nullptr;
  hn::Vec<bytes::Bytes> codes_;
  std::uint8_t* codes_to_ = nullptr;
};

/// `decode_value` by way of fp16, which the processor converts, for a format that
/// `lanes_decode_bytes`.
class ByteDecoder {
  using L = LaneBits<bytes::Floats>;
  using Signed = hn::RebindToSigned<bytes::Bytes>;
  static constexpr int kHalfExp = Format::fp16().exp();

 public:
  HWY_INLINE explicit ByteDecoder(const Format& format)
      : magnitude_mask_(byte(sign_bit(format) - 1)),
        // The top exponent of fp16 holds no numbers.
        last_ordinary_(byte(std::min(format.max_code(), (31U << format.man()) - 1))),
        code_mask_(byte(code_mask(format))),
        lone_nan_(byte(sign_bit(format))),
        to_top_(half(1 << (16 - format.bits()))),
        half_mask_(half(0x8000 | ((0x400 << format.exp()) - 1))),
        factor_(L::values_of(L::power(Format::fp16().bias() - format.bias()))),
        spare_bits_(kHalfExp - format.exp()),
        has_lone_nan_(!format.has_negative_zero()) {}

  /// Whether `load` serves these `kGroup` codes.
  [[nodiscard]] HWY_INLINE bool are_ordinary(const std::uint8_t* codes) const {
    const auto all = hn::BitCast(Signed{}, hn::LoadU(bytes::Bytes{}, codes));
    auto special = (all & magnitude_mask_) > last_ordinary_;
    if (has_lone_nan_) special = hn::Or(special, (all & code_mask_) == lone_nan_);
    return hn::AllFalse(Signed{}, special);
  }

  [[nodiscard]] HWY_INLINE bytes::FourVectors load(const std::uint8_t* codes) const {
    const hn::Half<bytes::Halves> half;
    const auto front = halves_of(codes);
    const auto back = halves_of(codes + 2 * bytes::kLanes);
    return {value(hn::LowerHalf(half, front)), value(hn::UpperHalf(half, front)),
            value(hn::LowerHalf(half, back)), value(hn::UpperHalf(half, back))};
  }

 private:
  static HWY_INLINE hn::Vec<Signed> byte(std::uint32_t bits) {
    return hn::Set(Signed{}, static_cast<std::int8_t>(bits));
  }
  static HWY_INLINE hn::Vec<bytes::Halves> half(int bits) {
    return hn::Set(bytes::Halves{}, static_cast<std::int16_t>(bits));
  }

  [[nodiscard]] HWY_INLINE hn::Vec<bytes::Halves> halves_of(const std::uint8_t* codes) const {
    const hn::Rebind<std::uint8_t, bytes::Halves> narrow;
    const auto at_top = hn::PromoteTo(bytes::Halves{}, hn::LoadU(narrow, codes)) * to_top_;
    return hn::ShiftRightSame(at_top, spare_bits_) & half_mask_;
  }

  [[nodiscard]] HWY_INLINE L::Values value(hn::Vec<hn::Half<bytes::Halves>> halves) const {
    const hn::Rebind<hwy::float16_t, bytes::Floats> as_fp16;
    return hn::PromoteTo(bytes::Floats{}, hn::BitCast(as_fp16, halves)) * factor_;
  }

  hn::Vec<Signed> magnitude_mask_;
  hn::Vec<Signed> last_ordinary_;
  hn::Vec<Signed> code_mask_;
  hn::Vec<Signed> lone_nan_;
  hn::Vec<bytes::Halves> to_top_;
  hn::Vec<bytes::Halves> half_mask_;
  L::Values factor_;
  int spare_bits_;
  bool has_lone_nan_;
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
