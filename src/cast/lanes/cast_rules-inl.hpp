// The three ways in which the cast loop picks a neighbour. `i` is the index of a vector's first
// element in its run.

#if defined(FEWBITS_CAST_CAST_RULES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_CAST_RULES_INL
#undef FEWBITS_CAST_CAST_RULES_INL
#else
#define FEWBITS_CAST_CAST_RULES_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <numbers>

#include "cast/draws/noise.hpp"
#include "cast/lanes/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

template <class Lane, LaneMethod Method>
struct Fixed {
  using D = hn::ScalableTag<Lane>;
  using Cast = LaneCast<D>;
  static constexpr LaneMethod kMethod = Method;

  Fixed(const std::uint32_t* /*draws*/, const ShapedNoise* /*noise*/) {}

  static HWY_INLINE auto encode(const Cast& cast, hn::Vec<D> x, std::size_t /*i*/) {
    return cast.template encode<Method>(x);
  }
  static HWY_INLINE auto ordinary_code(const Cast& cast, hn::Vec<D> x, std::size_t /*i*/) {
    return cast.template ordinary_code<Method>(x);
  }
  static HWY_INLINE auto ordinary_value(const Cast& cast, hn::Vec<D> x, std::size_t /*i*/) {
    return cast.template ordinary_value<Method>(x);
  }
};

template <class Lane>
struct PlainDraws {
  using D = hn::ScalableTag<Lane>;
  using DU = hn::RebindToUnsigned<D>;
  using Cast = LaneCast<D>;
  static constexpr LaneMethod kMethod = LaneMethod::general;

  const std::uint32_t* draws;

  PlainDraws(const std::uint32_t* words, const ShapedNoise* /*noise*/) : draws(words) {}

  [[nodiscard]] HWY_INLINE auto encode(const Cast& cast, hn::Vec<D> x, std::size_t i) const {
    return cast.encode(x, load_widened(DU{}, draws + i));
  }
  [[nodiscard]] HWY_INLINE auto ordinary_code(const Cast& cast, hn::Vec<D> x, std::size_t i) const {
    return cast.ordinary_code(x, load_widened(DU{}, draws + i));
  }
  [[nodiscard]] HWY_INLINE auto ordinary_value(const Cast& cast, hn::Vec<D> x,
                                               std::size_t i) const {
    return cast.ordinary_value(x, load_widened(DU{}, draws + i));
  }
};

namespace shaped {

using D = hn::ScalableTag<double>;
using L = LaneBits<D>;
using Real = L::Values;
using Flag = hn::Mask<D>;
using Word = L::Bits;

HWY_INLINE Real real(double value) { return hn::Set(D{}, value); }
HWY_INLINE Word word(int value) { return L::word(value); }
HWY_INLINE Word bits_of(Real values) { return L::bits_of(values); }
HWY_INLINE Real values_of(Word bits) { return L::values_of(bits); }
HWY_INLINE Real choose(Flag flag, Real yes, Real no) { return hn::IfThenElse(flag, yes, no); }

#define FEWBITS_FORMULA HWY_INLINE
#include "cast/draws/noise_formulas.inc"
#undef FEWBITS_FORMULA

struct GoesAway {
  const ShapedNoise* noise;
  const std::uint32_t* draws;

  /// The number in [0, 1) whose binary places these are.
  static HWY_INLINE Real below_one(Word places) {
    return values_of(hn::Or(bits_of(real(1)), hn::ShiftRight<12>(places))) - real(1);
  }

  HWY_INLINE L::Mask operator()(Word fraction, L::Mask inexact) const {
    const Real draw = below_one(hn::ShiftLeft<32>(load_widened(L::DU{}, draws)));
    const Real toward_zero =
        chance_toward_zero(*noise, below_one(fraction), hn::RebindMask(D{}, inexact));
    return hn::RebindMask(L::DU{}, hn::Not(draw < toward_zero));
  }
};

}  // namespace shaped

struct ShapedDraws {
  using D = shaped::D;

  const std::uint32_t* draws;
  const ShapedNoise* noise;

  [[nodiscard]] HWY_INLINE auto encode(const LaneCast<D>& cast, hn::Vec<D> x, std::size_t i) const {
    return cast.encode_choosing(x, shaped::GoesAway{noise, draws + i});
  }
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
