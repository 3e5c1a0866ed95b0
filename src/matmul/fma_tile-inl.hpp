// Running sums held in registers: the inner loop of every product made of FMA chains. Include this
// after highway.h, where FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_MATMUL_FMA_TILE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_FMA_TILE_INL
#undef FEWBITS_MATMUL_FMA_TILE_INL
#else
#define FEWBITS_MATMUL_FMA_TILE_INL
#endif

#include <hwy/highway.h>

#include <cstddef>

#include "core/highway-inl.hpp"

// The sums stay in registers only if every loop over them is unrolled. With a sanitizer's checks
// in each copy, that takes minutes to compile.
#ifdef __SANITIZE_ADDRESS__
#define FEWBITS_UNROLL
#else
#define FEWBITS_UNROLL _Pragma("GCC unroll 32")
#endif

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// The largest tile that leaves registers for a row of b and a value of a: AVX2 has 16, others 32.
inline constexpr std::size_t kTileRows = 6;
inline constexpr std::size_t kTileVectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;

/// Stops GCC from regrouping a sum of integers, which makes it spill and copy registers.
template <class V>
HWY_INLINE V in_register(V sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
  return sum;
}

struct FmaStep {
  template <class V>
  static HWY_INLINE V apply(V a, V b, V sum) {
    return hn::MulAdd(a, b, sum);
  }
};

template <class T, std::size_t Rows = kTileRows, std::size_t Vectors = kTileVectors>
struct FmaTile {
  using D = hn::ScalableTag<T>;
  using V = hn::Vec<D>;
  static constexpr std::size_t kLanes = hn::MaxLanes(D());
  static constexpr std::size_t kColumns = Vectors * kLanes;

  V sums[Rows][Vectors];  // NOLINT(*-avoid-c-arrays)

  HWY_INLINE void load(const T* from, std::size_t stride) {
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < Rows; ++r) {
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < Vectors; ++v) {
        sums[r][v] = hn::LoadU(D(), from + r * stride + v * kLanes);
      }
    }
  }

  HWY_INLINE void store(T* to, std::size_t stride) const {
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < Rows; ++r) {
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < Vectors; ++v) {
        hn::StoreU(sums[r][v], D(), to + r * stride + v * kLanes);
      }
    }
  }

  /// Adds a[r * a_stride + k] x b[k * b_stride + column] for each k below `depth`, ascending. It is
  /// fastest where the strides are constants.
  template <class Step = FmaStep>
  HWY_INLINE void add_products(const T* a, std::size_t a_stride, const T* b, std::size_t b_stride,
                               std::size_t depth) {
    for (const T* const end = a + depth; a != end; ++a, b += b_stride) {
      V row[Vectors];  // NOLINT(*-avoid-c-arrays)
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < Vectors; ++v) row[v] = hn::LoadU(D(), b + v * kLanes);
      FEWBITS_UNROLL
      for (std::size_t r = 0; r < Rows; ++r) {
        const V factor = hn::Set(D(), a[r * a_stride]);
        FEWBITS_UNROLL
        for (std::size_t v = 0; v < Vectors; ++v) {
          sums[r][v] = Step::apply(factor, row[v], sums[r][v]);
        }
      }
    }
  }
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
