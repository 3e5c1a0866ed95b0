// Transposition in registers. Include this after highway.h, where FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_MATMUL_TURN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_TURN_INL
#undef FEWBITS_MATMUL_TURN_INL
#else
#define FEWBITS_MATMUL_TURN_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>

#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// Shuffles are cheap only within blocks of this many bytes.
inline constexpr std::size_t kTurnBytes = 16;

/// A vector whose blocks lie `step` bytes apart.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const std::byte* first, std::ptrdiff_t step) {
  constexpr std::ptrdiff_t kBlocks = sizeof(hn::Vec<D>) / kTurnBytes;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, reinterpret_cast<const hn::TFromD<D>*>(first));
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, first + kBlocks / 2 * step, step),
                       load_blocks(half, first, step));
  }
}

/// Reads `kTurnBytes` of one line for each lane. Lane j of vector i is element i of line j.
template <class T>
HWY_INLINE auto load_turned(const std::byte* first, std::ptrdiff_t line_step) {
  constexpr std::ptrdiff_t kCount = kTurnBytes / sizeof(T);
  const hn::ScalableTag<T> d;
  std::array<hn::Vec<decltype(d)>, kCount> vectors;
  FEWBITS_UNROLL
  for (std::ptrdiff_t i = 0; i < kCount; ++i) {
    vectors[i] = load_blocks(d, first + i * line_step, kCount * line_step);
  }
  FEWBITS_UNROLL
  for (std::ptrdiff_t round = 1; round < kCount; round *= 2) {
    const auto before = vectors;
    FEWBITS_UNROLL
    for (std::ptrdiff_t i = 0; i < kCount / 2; ++i) {
      vectors[2 * i] = hn::InterleaveLower(d, before[i], before[i + kCount / 2]);
      vectors[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kCount / 2]);
    }
  }
  return vectors;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
