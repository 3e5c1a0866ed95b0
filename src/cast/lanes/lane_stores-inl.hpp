// Codes in lanes to codes in memory.

#if defined(FEWBITS_CAST_LANE_STORES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_LANE_STORES_INL
#undef FEWBITS_CAST_LANE_STORES_INL
#else
#define FEWBITS_CAST_LANE_STORES_INL
#endif

#include <hwy/highway.h>

#include <array>

#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// Stores the low bits of each lane.
template <class DU, class Code>
HWY_INLINE void store_narrowed(DU du, hn::Vec<DU> codes, Code* out) {
  [[maybe_unused]] const hn::Rebind<Code, DU> narrow;
  if constexpr (sizeof(Code) == sizeof(hn::TFromD<DU>)) {
    hn::StoreU(codes, du, out);
#if HWY_TARGET == HWY_AVX3
  } else if constexpr (sizeof(Code) == 1 && hn::MaxLanes(DU{}) == 16) {
    _mm512_mask_cvtepi32_storeu_epi8(out, 0xFFFF, codes.raw);
#endif
  } else {
    hn::StoreU(hn::TruncateTo(narrow, codes), narrow, out);
  }
}

/// Stores four vectors whose every lane fits a Code. x86 packs them together in fewer steps.
template <class DU, class Code>
HWY_INLINE void store_four_narrowed(DU du, const std::array<hn::Vec<DU>, 4>& codes, Code* out) {
  constexpr std::size_t kLanes = hn::MaxLanes(DU{});
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(Code) < 4 && sizeof(hn::TFromD<DU>) == 4 && 4 * kLanes == HWY_MAX_BYTES) {
    // Packing works within 128-bit blocks, so a permutation follows.
#if HWY_TARGET == HWY_AVX3
    const __m512i front = _mm512_packus_epi32(codes[0].raw, codes[1].raw);
    const __m512i back = _mm512_packus_epi32(codes[2].raw, codes[3].raw);
    if constexpr (sizeof(Code) == 1) {
      const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
      const __m512i bytes = _mm512_packus_epi16(front, back);
      _mm512_storeu_si512(out, _mm512_maskz_permutexvar_epi32(0xFFFF, order, bytes));
    } else {
      const __m512i order = _mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7);
      _mm512_storeu_si512(out, _mm512_maskz_permutexvar_epi64(0xFF, order, front));
      _mm512_storeu_si512(out + 2 * kLanes, _mm512_maskz_permutexvar_epi64(0xFF, order, back));
    }
#else
    const __m256i front = _mm256_packus_epi32(codes[0].raw, codes[1].raw);
    const __m256i back = _mm256_packus_epi32(codes[2].raw, codes[3].raw);
    auto* vectors = reinterpret_cast<__m256i*>(out);
    if constexpr (sizeof(Code) == 1) {
      const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
      const __m256i bytes = _mm256_packus_epi16(front, back);
      _mm256_storeu_si256(vectors, _mm256_permutevar8x32_epi32(bytes, order));
    } else {
      _mm256_storeu_si256(vectors, _mm256_permute4x64_epi64(front, _MM_SHUFFLE(3, 1, 2, 0)));
      _mm256_storeu_si256(vectors + 1, _mm256_permute4x64_epi64(back, _MM_SHUFFLE(3, 1, 2, 0)));
    }
#endif
    return;
  }
#endif
  for (std::size_t k = 0; k < codes.size(); ++k) store_narrowed(du, codes[k], out + k * kLanes);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
