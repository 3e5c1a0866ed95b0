// The cast of definition.hpp, a vector at a time, for kernels to inline. Include this after
// highway.h, where FEWBITS_VECTOR_TARGET holds.
//
//   if (!lanes_can_cast<float>(plan)) return definition(...);
//   const LaneCast<decltype(d)> cast(plan);
//   for (...) sum = cast.round(sum + product);

#if defined(FEWBITS_CAST_LANES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_LANES_INL
#undef FEWBITS_CAST_LANES_INL
#else
#define FEWBITS_CAST_LANES_INL
#endif

#include <hwy/highway.h>

#include "cast/lanes/lane_decoder-inl.hpp"
#include "cast/lanes/lane_rounder-inl.hpp"
#include "cast/lanes/lane_stores-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// Opposite infinities pass for a NaN too.
template <class Values>
HWY_INLINE bool surely_hold_no_nan(const std::array<Values, 4>& x) {
  return !either_holds_nan(x[0] + x[1], x[2] + x[3]);
}

/// For a plan that `lanes_can_cast`. Make one outside the loop. Method is `general` or
/// `best_casting_method`; a stochastic plan needs the overloads that take one draw per lane.
template <class D>
class LaneCast {
  using L = LaneBits<D>;
  using T = typename L::T;
  using DU = typename L::DU;

 public:
  using Values = typename L::Values;
  using Bits = typename L::Bits;

  HWY_INLINE explicit LaneCast(const CastPlan& plan)
      : plan_(plan),
        rounder_(plan),
        decoder_(plan.format),
        largest_(decoder_.finite_magnitude(L::word(plan.format.max_code()))),
        ceiling_(saturates(plan) ? largest_
                                 : decoder_.finite_magnitude(L::word(plan.format.max_code() + 1))),
        ordinary_up_to_(saturates(plan) ? L::infinity() - L::word(1) : largest_),
        sign_bit_(L::word(sign_bit(plan.format))),
        signed_above_(L::word(plan.format.has_negative_zero() ? -1 : 0)),
        overflows_to_inf_(overflows_to_inf(plan)) {
    if (!plan.format.is_signed()) ordinary_up_to_ = L::word(-1);
  }

  /// `encode_value` in every lane.
  template <LaneMethod Method = LaneMethod::general>
  [[nodiscard]] HWY_INLINE Bits encode(Values x) const {
    return signed_code(x, rounder_.template code<Method>(clamped(x), negative(x)), is_special(x));
  }

  /// `round_value` in every lane.
  template <LaneMethod Method = LaneMethod::general>
  [[nodiscard]] HWY_INLINE Values round(Values x) const {
    if constexpr (Method == LaneMethod::half && kConvertsHalves<D>) {
      return from_halves(D{}, to_halves(D{}, L::without_payload(x)));
    } else {
      return signed_value(x, rounded_magnitude<Method>(x));
    }
  }

  /// `draws` has one 32-bit word in each lane.
  [[nodiscard]] HWY_INLINE Bits encode(Values x, Bits draws) const {
    return signed_code(x, rounder_.code_choosing(clamped(x), Carries{draws}), is_special(x));
  }
  [[nodiscard]] HWY_INLINE Values round(Values x, Bits draws) const {
    return signed_value(x, rounded_magnitude(x, draws));
  }

  /// With a rule of the caller's, which may move the largest value too: see `code_choosing`.
  template <class GoesAway>
  [[nodiscard]] HWY_INLINE Bits encode_choosing(Values x, const GoesAway& goes_away) const {
    return signed_code(x, rounder_.code_choosing(clamped(x), goes_away), true);
  }

  /// The stored values of `codes`, which are those of `x`.
  [[nodiscard]] HWY_INLINE Values value_of(Bits codes, Values x) const {
    const Values values = decoder_.decode(codes);
    if (plan_.format.has_nan()) return values;
    return hn::IfThenElse(hn::IsNaN(x), L::values_of(L::quiet_nan()), values);
  }

  /// Stores one code per lane, from `index` on.
  HWY_INLINE void store(Bits codes, void* out, std::size_t index) const {
    const int bytes = plan_.format.code_bytes();
    if (bytes == 1) return store_narrowed(DU{}, codes, static_cast<std::uint8_t*>(out) + index);
    if (bytes == 2) return store_narrowed(DU{}, codes, static_cast<std::uint16_t*>(out) + index);
    store_narrowed(DU{}, codes, static_cast<std::uint32_t*>(out) + index);
  }

  /// Whether rounding and a sign are all that these need, so that the `ordinary` functions serve.
  template <LaneMethod Method>
  [[nodiscard]] HWY_INLINE bool are_ordinary(const std::array<Values, 4>& x) const {
    if (Method == LaneMethod::half || (Method == LaneMethod::by_shifting && overflows_to_inf_)) {
      return surely_hold_no_nan(x);
    }
    const Bits most = L::max(L::max(magnitude_of(x[0]), magnitude_of(x[1])),
                             L::max(magnitude_of(x[2]), magnitude_of(x[3])));
    const Bits limit = Method == LaneMethod::by_shifting ? largest_ : ordinary_up_to_;
    return hn::AllFalse(DU{}, L::less(limit, most));
  }

  /// A zero keeps its sign here; `store_ordinary` sees to that.
  template <LaneMethod Method>
  [[nodiscard]] HWY_INLINE Bits ordinary_code(Values x) const {
    if constexpr (Method == LaneMethod::by_shifting) {
      return rounder_.template code<Method>(L::bits_of(x), L::word(0));
    } else if constexpr (Method == LaneMethod::by_addition) {
      return under_sign(x, rounder_.code_behind_exponent(clamped(x)));
    } else {
      return under_sign(x, rounder_.template code<Method>(clamped(x), negative(x)));
    }
  }
  [[nodiscard]] HWY_INLINE Bits ordinary_code(Values x, Bits draws) const {
    return under_sign(x, rounder_.code_choosing(clamped(x), Carries{draws}));
  }

  template <LaneMethod Method>
  [[nodiscard]] HWY_INLINE Values ordinary_value(Values x) const {
    if constexpr (Method == LaneMethod::by_shifting) {
      return L::values_of(rounder_.value_by_shifting(L::bits_of(x)));
    } else if constexpr (Method == LaneMethod::half && kConvertsHalves<D>) {
      return from_halves(D{}, to_halves(D{}, x));
    } else if constexpr (Method == LaneMethod::half) {
      return round<Method>(x);
    } else {
      return with_sign_of(x, rounded_magnitude<Method>(x));
    }
  }
  [[nodiscard]] HWY_INLINE Values ordinary_value(Values x, Bits draws) const {
    return with_sign_of(x, rounded_magnitude(x, draws));
  }

  /// What `ordinary_code` and `store_ordinary` are to the other methods.
  HWY_INLINE void store_ordinary_half(Values x, void* out, std::size_t index) const {
    if constexpr (kConvertsHalves<D>) {
      hn::StoreU(to_halves(D{}, x), hn::Rebind<std::uint16_t, D>{},
                 static_cast<std::uint16_t*>(out) + index);
    } else {
      store(encode<LaneMethod::half>(x), out, index);
    }
  }

  HWY_INLINE void store_ordinary(std::array<Bits, 4>& codes, void* out, std::size_t index) const {
    if (!plan_.format.has_negative_zero()) {
      for (Bits& code : codes) code = hn::IfThenZeroElse(code == sign_bit_, code);
    }
    const int bytes = plan_.format.code_bytes();
    if (bytes == 1)
      return store_four_narrowed(DU{}, codes, static_cast<std::uint8_t*>(out) + index);
    if (bytes == 2)
      return store_four_narrowed(DU{}, codes, static_cast<std::uint16_t*>(out) + index);
    store_four_narrowed(DU{}, codes, static_cast<std::uint32_t*>(out) + index);
  }

 private:
  /// The plain stochastic rule: whether fraction + draw reaches 1.
  struct Carries {
    Bits draws;

    HWY_INLINE typename L::Mask operator()(Bits fraction, typename L::Mask /*inexact*/) const {
      return hn::Not(hn::ShiftLeft<L::kBits - 32>(draws)) < fraction;
    }
  };

  static HWY_INLINE Bits magnitude_of(Values x) { return L::bits_of(hn::Abs(x)); }
  static HWY_INLINE Bits negative(Values x) { return L::where_negative(L::bits_of(x)); }
  [[nodiscard]] HWY_INLINE Bits clamped(Values x) const {
    return L::min(magnitude_of(x), ceiling_);
  }

  /// Whether a lane may need more than rounding and a sign. Most vectors of real data do not.
  [[nodiscard]] HWY_INLINE bool is_special(Values x) const {
    return !hn::AllFalse(DU{}, L::less(ordinary_up_to_, magnitude_of(x)));
  }

  /// `codes`, but with what the policy gives for overflows, infinities and NaN.
  [[nodiscard]] HWY_INLINE Bits with_specials(Values x, Bits codes,
                                              typename L::Mask overflows) const {
    const Bits overflow = hn::IfVecThenElse(negative(x), L::word(plan_.overflow_code[1]),
                                            L::word(plan_.overflow_code[0]));
    Bits special = hn::IfThenElse(L::less(magnitude_of(x), L::infinity()), overflow,
                                  L::word(plan_.infinity_code));
    special = hn::IfThenElse(is_nan(x), L::word(nan_code(plan_.format)), special);
    return hn::IfThenElse(leaves_range(x, overflows), hn::OrAnd(special, negative(x), sign_bit_),
                          codes);
  }

  [[nodiscard]] HWY_INLINE typename L::Mask is_nan(Values x) const {
    auto nan = hn::IsNaN(x);
    if (!plan_.format.is_signed()) nan = hn::Or(nan, x < hn::Zero(D{}));
    return hn::RebindMask(DU{}, nan);
  }

  [[nodiscard]] HWY_INLINE typename L::Mask leaves_range(Values x,
                                                         typename L::Mask overflows) const {
    return hn::Or(hn::Or(overflows, is_nan(x)), magnitude_of(x) == L::infinity());
  }

  [[nodiscard]] HWY_INLINE Bits signed_code(Values x, Bits code, bool special) const {
    const Bits codes =
        hn::IfThenElseZero(L::less(signed_above_, code), hn::OrAnd(code, negative(x), sign_bit_));
    if (HWY_LIKELY(!special)) return codes;
    return with_specials(x, codes, L::less(L::word(plan_.format.max_code()), code));
  }

  /// The bits of `code` below the sign's, under the sign of `x`.
  [[nodiscard]] HWY_INLINE Bits under_sign(Values x, Bits code) const {
    const Bits top = L::bits_of(x) >> L::word(L::kBits - plan_.format.bits());
    const Bits below_sign = sign_bit_ - L::word(1);
    return hn::OrAnd(hn::AndNot(below_sign, top), below_sign, code);
  }

  template <LaneMethod Method>
  [[nodiscard]] HWY_INLINE Bits rounded_magnitude(Values x) const {
    if constexpr (Method == LaneMethod::by_addition) return rounder_.value_by_addition(clamped(x));
    if constexpr (Method == LaneMethod::by_shifting) return rounder_.value_by_shifting(clamped(x));
    return decoder_.finite_magnitude(rounder_.template code<Method>(clamped(x), negative(x)));
  }
  [[nodiscard]] HWY_INLINE Bits rounded_magnitude(Values x, Bits draws) const {
    return decoder_.finite_magnitude(rounder_.code_choosing(clamped(x), Carries{draws}));
  }

  [[nodiscard]] HWY_INLINE Values with_sign_of(Values x, Bits magnitude) const {
    // Adding +0 turns -0 into +0, and adding -0 changes nothing.
    return L::values_of(hn::OrAnd(magnitude, L::bits_of(x), L::sign_mask())) +
           L::values_of(hn::And(signed_above_, L::sign_mask()));
  }

  [[nodiscard]] HWY_INLINE Values signed_value(Values x, Bits magnitude) const {
    if (HWY_LIKELY(!is_special(x))) return with_sign_of(x, magnitude);
    const Bits values =
        plan_.format.is_signed() ? L::bits_of(with_sign_of(x, magnitude)) : magnitude;
    const auto overflows = L::less(largest_, magnitude);
    Bits specials = L::bits_of(decoder_.decode(with_specials(x, L::word(0), overflows)));
    if (!plan_.format.has_nan()) specials = hn::IfThenElse(is_nan(x), L::quiet_nan(), specials);
    return L::values_of(hn::IfThenElse(leaves_range(x, overflows), specials, values));
  }

  CastPlan plan_;
  LaneRounder<D> rounder_;
  LaneDecoder<D> decoder_;
  Bits largest_;
  Bits ceiling_;  ///< Larger magnitudes all end as this one does.
  Bits ordinary_up_to_;
  Bits sign_bit_;
  Bits signed_above_;  ///< 0 where a zero has no sign, and otherwise -1.
  bool overflows_to_inf_;
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
