// The largest lanes of several vectors at once. Include this after highway.h, where
// FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_QUANT_LANE_MAXIMA_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_QUANT_LANE_MAXIMA_INL
#undef FEWBITS_QUANT_LANE_MAXIMA_INL
#else
#define FEWBITS_QUANT_LANE_MAXIMA_INL
#endif

#include <hwy/highway.h>

#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// `a` and `b` each hold the maxima of Blocks / 2 blocks somewhere among their lanes, and the
/// result those of all. Once there are as many blocks as lanes, lane i is the maximum of block i.
template <std::size_t Blocks, class V>
HWY_INLINE V folded_maxima(V a, V b) {
  const hn::DFromV<V> d;
  if constexpr (sizeof(V) != 32 || sizeof(hn::TFromV<V>) != 4) {
    return hn::Max(hn::ConcatEven(d, b, a), hn::ConcatOdd(d, b, a));
  } else if constexpr (Blocks == 8) {  // AVX2 is slow to cross its halves, so only this step does.
    return hn::Max(hn::ConcatLowerLower(d, b, a), hn::ConcatUpperUpper(d, b, a));
  } else {
    const hn::Repartition<hwy::UnsignedFromSize<2 * Blocks>, decltype(d)> units;
    const auto first = hn::BitCast(units, a);
    const auto second = hn::BitCast(units, b);
    return hn::Max(hn::BitCast(d, hn::InterleaveLower(units, first, second)),
                   hn::BitCast(d, hn::InterleaveUpper(units, first, second)));
  }
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
