// Magnitudes to codes, a vector at a time: the rounding inside LaneCast.

#if defined(FEWBITS_CAST_LANE_ROUNDER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_LANE_ROUNDER_INL
#undef FEWBITS_CAST_LANE_ROUNDER_INL
#else
#define FEWBITS_CAST_LANE_ROUNDER_INL
#endif

#include <hwy/highway.h>

#include "cast/lanes/lane_decoder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// Takes the bits of magnitudes that are at most one step beyond the format's largest value.
template <class D>
class LaneRounder {
  using L = LaneBits<D>;
  using Values = typename L::Values;
  using Bits = typename L::Bits;

 public:
  /// A code with `places` more bits behind it. There may be more places than a lane has bits.
  struct FixedPoint {
    Bits digits;
    Bits places;
  };

  HWY_INLINE explicit LaneRounder(const CastPlan& plan)
      : mode_(plan.random_bits == 0 ? plan.mode : mode_of(plan.variant)),
        flushes_(!plan.format.subnormals()),
        dropped_bits_(L::word(L::kMan - plan.format.man())),
        first_field_(L::word(L::kBias + 1 - plan.format.bias() - spare_exponents(plan.format))),
        first_normal_(L::power(1 - plan.format.bias())),
        spare_codes_(L::word(spare_exponents(plan.format) << plan.format.man())),
        least_code_(L::word(plan.format.is_signed() ? 1 << plan.format.man() : 0)),
        random_bits_(L::word(plan.random_bits)),
        addend_offset_(addend_for(L::word(0)) - (first_normal_ >> dropped_bits_)),
        below_half_(hn::ShiftRight<1>(low_ones(dropped_bits_))),
        parity_mask_(L::min(dropped_bits_, L::word(1))) {}

  /// `negative` is all ones in the lanes of negative values.
  template <LaneMethod Method>
  [[nodiscard]] HWY_INLINE Bits code(Bits magnitude, Bits negative) const {
    if constexpr (Method == LaneMethod::by_addition) {
      return hn::AndNot(L::infinity(), code_behind_exponent(magnitude));
    } else if constexpr (Method == LaneMethod::by_shifting) {
      const Bits parity = hn::And(magnitude >> dropped_bits_, parity_mask_);
      return (magnitude + below_half_ + parity) >> dropped_bits_;
    } else {
      const FixedPoint at = fixed_point(magnitude);
      return flushed(shifted(at.digits, within_lane(at.places), mode_, negative));
    }
  }

  /// The code by addition, in a lane's fraction field. The addend brings the code's exponent.
  [[nodiscard]] HWY_INLINE Bits code_behind_exponent(Bits magnitude) const {
    const Bits binade = binade_of(magnitude);
    const Bits addend = binade + (binade >> dropped_bits_) + addend_offset_;
    return L::bits_of(L::values_of(magnitude) + L::values_of(addend));
  }

  /// The rounded magnitude itself, for LaneMethod::by_addition.
  [[nodiscard]] HWY_INLINE Bits value_by_addition(Bits magnitude) const {
    const Values addend = L::values_of(addend_for(binade_of(magnitude)));
    return L::bits_of((L::values_of(magnitude) + addend) - addend);
  }

  /// The same for LaneMethod::by_shifting.
  [[nodiscard]] HWY_INLINE Bits value_by_shifting(Bits magnitude) const {
    return code<LaneMethod::by_shifting>(magnitude, L::word(0)) << dropped_bits_;
  }

  /// A stochastic code. `goes_away(fraction, inexact)` gets the position, cut to the plan's random
  /// bits, at the top of each lane, and whether it was above zero before that.
  template <class GoesAway>
  [[nodiscard]] HWY_INLINE Bits code_choosing(Bits magnitude, const GoesAway& goes_away) const {
    const FixedPoint at = fixed_point(magnitude);
    const Bits kept = L::min(at.places, random_bits_);
    const Bits cut = shifted(at.digits, within_lane(at.places - kept), mode_, L::word(0));
    const auto inexact = hn::And(at.digits, low_ones(within_lane(at.places))) != L::word(0);
    const auto away = goes_away(cut << (L::word(L::kBits) - kept), inexact);
    return flushed((cut >> within_lane(kept)) - hn::VecFromMask(typename L::DU{}, away));
  }

 private:
  static HWY_INLINE Bits low_ones(Bits count) { return (L::word(1) << count) - L::word(1); }
  /// Digits that have more places than this are all below half a step, however many there are.
  static HWY_INLINE Bits within_lane(Bits places) { return L::min(places, L::word(L::kBits - 1)); }

  /// digits / 2^places, rounded.
  static HWY_INLINE Bits shifted(Bits digits, Bits places, Round mode, Bits negative) {
    if (mode == Round::toward_zero) return digits >> places;
    const Bits ones = low_ones(places);
    const Bits parity = hn::And(digits >> places, L::word(1));
    Bits increment = hn::ShiftRight<1>(ones + parity);
    if (mode != Round::nearest_even) {
      if (mode == Round::nearest_away) increment = hn::ShiftRight<1>(ones + L::word(1));
      if (mode == Round::up) increment = hn::AndNot(negative, ones);
      if (mode == Round::down) increment = hn::And(negative, ones);
      if (mode == Round::odd) increment = hn::And(parity - L::word(1), ones);
    }
    return (digits + increment) >> places;
  }

  /// A normal value's bits, with the format's bias, are its code already. A subnormal one keeps
  /// its significand, and has more places.
  [[nodiscard]] HWY_INLINE FixedPoint fixed_point(Bits magnitude) const {
    const Bits own_field = L::max(hn::ShiftRight<L::kMan>(magnitude), L::word(1));
    const Bits field = L::min(own_field, first_field_);
    return {magnitude - hn::ShiftLeft<L::kMan>(field - L::word(1)),
            dropped_bits_ + first_field_ - field};
  }

  [[nodiscard]] HWY_INLINE Bits flushed(Bits code) const {
    if (!flushes_) return code;
    code -= spare_codes_;
    return hn::IfThenZeroElse(L::less(code, least_code_), code);
  }

  [[nodiscard]] HWY_INLINE Bits binade_of(Bits magnitude) const {
    return L::max(hn::And(magnitude, L::infinity()), first_normal_);
  }
  /// The power of two whose last place is the format's step in this binade.
  [[nodiscard]] HWY_INLINE Bits addend_for(Bits binade) const {
    return binade + hn::ShiftLeft<L::kMan>(dropped_bits_);
  }

  Round mode_;
  bool flushes_;
  Bits dropped_bits_;
  Bits first_field_;
  Bits first_normal_;
  Bits spare_codes_;
  Bits least_code_;
  Bits random_bits_;
  Bits addend_offset_;
  Bits below_half_;
  Bits parity_mask_;
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
