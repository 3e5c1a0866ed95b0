// Codes to values, a vector at a time. Include this after highway.h, where FEWBITS_VECTOR_TARGET
// holds.

#if defined(FEWBITS_CAST_LANE_DECODER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_LANE_DECODER_INL
#undef FEWBITS_CAST_LANE_DECODER_INL
#else
#define FEWBITS_CAST_LANE_DECODER_INL
#endif

#include <hwy/highway.h>

#include "cast/lanes/lane_methods.hpp"
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// Lanes of floats or doubles, seen as the integers that they consist of.
template <class D>
struct LaneBits : LaneLayout<hn::TFromD<D>> {
  using T = hn::TFromD<D>;
  using DU = hn::RebindToUnsigned<D>;
  using DI = hn::RebindToSigned<D>;
  using Values = hn::Vec<D>;
  using Bits = hn::Vec<DU>;
  using Mask = hn::Mask<DU>;

  static HWY_INLINE Bits word(std::int64_t value) {
    return hn::Set(DU{}, static_cast<hn::TFromD<DU>>(value));
  }
  static HWY_INLINE Bits bits_of(Values values) { return hn::BitCast(DU{}, values); }
  static HWY_INLINE Bits bits_of(T value) { return bits_of(hn::Set(D{}, value)); }
  static HWY_INLINE Values values_of(Bits bits) { return hn::BitCast(D{}, bits); }
  static HWY_INLINE Bits sign_mask() { return bits_of(-T{0}); }
  static HWY_INLINE Bits infinity() { return bits_of(std::numeric_limits<T>::infinity()); }
  static HWY_INLINE Bits quiet_nan() { return bits_of(std::numeric_limits<T>::quiet_NaN()); }
  /// The bits of 2^exponent.
  static HWY_INLINE Bits power(int exponent) {
    return word(std::int64_t{exponent + LaneBits::kBias} << LaneBits::kMan);
  }

  // Signed, since AVX2 has no other comparison.
  static HWY_INLINE Mask less(Bits a, Bits b) {
    return hn::RebindMask(DU{}, hn::BitCast(DI{}, a) < hn::BitCast(DI{}, b));
  }
  static HWY_INLINE Bits min(Bits a, Bits b) {
    return hn::BitCast(DU{}, hn::Min(hn::BitCast(DI{}, a), hn::BitCast(DI{}, b)));
  }
  static HWY_INLINE Bits max(Bits a, Bits b) {
    return hn::BitCast(DU{}, hn::Max(hn::BitCast(DI{}, a), hn::BitCast(DI{}, b)));
  }
  /// All ones where the top bit is set.
  static HWY_INLINE Bits where_negative(Bits bits) {
    return hn::BitCast(DU{}, hn::BroadcastSignBit(hn::BitCast(DI{}, bits)));
  }

  /// Each NaN becomes the quiet one of its sign.
  static HWY_INLINE Values without_payload(Values values) {
    const Bits quiet = hn::OrAnd(quiet_nan(), bits_of(values), sign_mask());
    return hn::IfThenElse(hn::IsNaN(values), values_of(quiet), values);
  }
};

template <class Values>
HWY_INLINE bool either_holds_nan(Values a, Values b) {
  [[maybe_unused]] constexpr bool kFloats = sizeof(hn::TFromV<Values>) == sizeof(float);
#if HWY_TARGET == HWY_AVX3
  if constexpr (kFloats) return _mm512_cmp_ps_mask(a.raw, b.raw, _CMP_UNORD_Q) != 0;
#elif HWY_TARGET == HWY_AVX2
  if constexpr (kFloats) return _mm256_movemask_ps(_mm256_cmp_ps(a.raw, b.raw, _CMP_UNORD_Q)) != 0;
#endif
  return !hn::AllFalse(hn::DFromV<Values>{}, hn::Or(hn::IsNaN(a), hn::IsNaN(b)));
}

/// One unsigned integer of memory per lane of DU.
template <class DU, class Code>
HWY_INLINE hn::Vec<DU> load_widened(DU du, const Code* codes) {
  if constexpr (sizeof(Code) == sizeof(hn::TFromD<DU>)) {
    return hn::LoadU(du, codes);
  } else if constexpr (sizeof(hn::TFromD<DU>) == 8) {
    return hn::PromoteTo(du, load_widened(hn::Rebind<std::uint32_t, DU>{}, codes));
  } else {
    return hn::PromoteTo(du, hn::LoadU(hn::Rebind<Code, DU>{}, codes));
  }
}

template <class D, class Values>
HWY_INLINE hn::Vec<D> widened([[maybe_unused]] D d, Values values) {
  if constexpr (std::is_same_v<Values, hn::Vec<D>>) {
    return values;
  } else {
    return hn::PromoteTo(d, values);
  }
}

/// A format's values as the lanes of DT, which may be floats where they were doubles.
template <class DT, class Values>
HWY_INLINE hn::Vec<DT> narrowed([[maybe_unused]] DT dt, Values values) {
  if constexpr (std::is_same_v<Values, hn::Vec<DT>>) {
    return values;
  } else {
    return hn::DemoteTo(dt, values);
  }
}

/// Whether LaneMethod::half has instructions of its own for these lanes.
template <class D>
inline constexpr bool kConvertsHalves =
    HWY_ARCH_X86 && std::is_same_v<hn::TFromD<D>, float> && hn::MaxLanes(D{}) >= 8;

/// The processor's conversions, where kConvertsHalves. A NaN keeps its payload.
template <class D, class Halves>
HWY_INLINE hn::Vec<D> from_halves(D /*d*/, [[maybe_unused]] Halves halves) {
#if HWY_ARCH_X86
  if constexpr (sizeof(halves) == 16) return hn::Vec<D>{_mm256_cvtph_ps(halves.raw)};
  if constexpr (sizeof(halves) == 32) return hn::Vec<D>{_mm512_maskz_cvtph_ps(0xFFFF, halves.raw)};
#else
  return hn::Zero(D{});
#endif
}

template <class D>
HWY_INLINE auto to_halves(D /*d*/, [[maybe_unused]] hn::Vec<D> values) {
  using Halves = hn::Vec<hn::Rebind<std::uint16_t, D>>;
#if HWY_ARCH_X86
  constexpr int kMode = _MM_FROUND_TO_NEAREST_INT;
  if constexpr (sizeof(values) == 32) return Halves{_mm256_cvtps_ph(values.raw, kMode)};
  if constexpr (sizeof(values) == 64) {
    return Halves{_mm512_maskz_cvtps_ph(0xFFFF, values.raw, kMode)};
  }
#else
  return Halves{};
#endif
}

/// `decode_value` in every lane, for a format that `lanes_can_decode`. Make one outside the loop.
template <class D>
class LaneDecoder {
  using L = LaneBits<D>;
  using Values = typename L::Values;
  using Bits = typename L::Bits;

 public:
  HWY_INLINE explicit LaneDecoder(const Format& format)
      : code_bytes_(format.code_bytes()),
        has_lone_nan_(format.is_signed() && !format.has_negative_zero()),
        magnitude_mask_(L::word((std::int64_t{1} << (format.exp() + format.man())) - 1)),
        to_top_(L::word(L::kBits - format.bits())),
        sign_mask_(format.is_signed() ? L::sign_mask() : L::word(0)),
        widening_(L::word(L::kMan - format.man())),
        field_zero_(L::power(-format.bias())),
        first_normal_(L::power(1 - format.bias())),
        subnormal_codes_(L::word(format.is_signed() ? 1 << format.man() : 0)),
        subnormal_mask_(L::word(format.subnormals() ? -1 : 0)),
        max_code_(L::word(format.max_code())),
        infinity_code_(L::word(format.has_inf() ? std::int64_t{format.max_code()} + 1 : -1)) {}

  /// The bits of the value of a code without sign, as if the format had no specials.
  [[nodiscard]] HWY_INLINE Bits finite_magnitude(Bits code) const {
    const Bits fields = code << widening_;
    // Under a hidden bit, a subnormal's fraction is too large by just that bit.
    const Values subnormal = L::values_of(hn::OrAnd(first_normal_, fields, subnormal_mask_)) -
                             L::values_of(first_normal_);
    return hn::IfThenElse(L::less(code, subnormal_codes_), L::bits_of(subnormal),
                          fields + field_zero_);
  }

  /// Bits above the format's are ignored.
  [[nodiscard]] HWY_INLINE Values decode(Bits codes) const {
    const Bits magnitude = hn::And(codes, magnitude_mask_);
    const Bits top = codes << to_top_;
    Bits result = hn::OrAnd(finite_magnitude(magnitude), top, sign_mask_);
    const auto special = L::less(max_code_, magnitude);
    if (HWY_UNLIKELY(!hn::AllFalse(typename L::DU{}, special))) {
      const Bits value = hn::IfThenElse(magnitude == infinity_code_, L::infinity(), L::quiet_nan());
      result = hn::IfThenElse(special, hn::OrAnd(value, top, sign_mask_), result);
    }
    if (has_lone_nan_) result = hn::IfThenElse(top == sign_mask_, L::quiet_nan(), result);
    return L::values_of(result);
  }

  /// The values of the codes from `index` on. Method is `general` or `best_decoding_method`.
  template <LaneMethod Method = LaneMethod::general>
  [[nodiscard]] HWY_INLINE Values load(const void* codes, std::size_t index) const {
    if constexpr (Method == LaneMethod::half && kConvertsHalves<D>) {
      const auto* halves = static_cast<const std::uint16_t*>(codes) + index;
      return L::without_payload(
          from_halves(D{}, hn::LoadU(hn::Rebind<std::uint16_t, D>{}, halves)));
    } else if constexpr (Method == LaneMethod::by_shifting) {
      return L::without_payload(L::values_of(load_codes(codes, index) << to_top_));
    } else {
      return decode(load_codes(codes, index));
    }
  }

 private:
  [[nodiscard]] HWY_INLINE Bits load_codes(const void* codes, std::size_t index) const {
    const typename L::DU du;
    if (code_bytes_ == 1) return load_widened(du, static_cast<const std::uint8_t*>(codes) + index);
    if (code_bytes_ == 2) return load_widened(du, static_cast<const std::uint16_t*>(codes) + index);
    return load_widened(du, static_cast<const std::uint32_t*>(codes) + index);
  }

  int code_bytes_;
  bool has_lone_nan_;
  Bits magnitude_mask_;
  Bits to_top_;
  Bits sign_mask_;
  Bits widening_;
  Bits field_zero_;
  Bits first_normal_;
  Bits subnormal_codes_;
  Bits subnormal_mask_;
  Bits max_code_;
  Bits infinity_code_;
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
