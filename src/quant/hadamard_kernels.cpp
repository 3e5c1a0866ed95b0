#include "quant/hadamard_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/hadamard_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<double>;
using V = hn::Vec<D>;
constexpr std::size_t kLanes = hn::MaxLanes(D{});

HWY_INLINE V load_wide(const double* values) { return hn::LoadU(D{}, values); }
HWY_INLINE V load_wide(const float* values) {
  return hn::PromoteTo(D{}, hn::LoadU(hn::Rebind<float, D>{}, values));
}
HWY_INLINE void store_wide(V values, double* out) { hn::StoreU(values, D{}, out); }
HWY_INLINE void store_wide(V values, float* out) {
  const hn::Rebind<float, D> narrow;
  hn::StoreU(hn::DemoteTo(narrow, values), narrow, out);
}

/// The steps of the definition whose partners lie in one vector.
HWY_INLINE V mix_lanes(V values) {
  const hn::RebindToSigned<D> di;
  const auto lane = hn::Iota(di, 0);
  HWY_UNROLL(4)
  for (std::size_t gap = 1; gap < kLanes; gap *= 2) {
    const auto bit = hn::Set(di, static_cast<std::int64_t>(gap));
    const V partner = hn::TableLookupLanes(values, hn::IndicesFromVec(D{}, lane ^ bit));
    const auto is_second = hn::RebindMask(D{}, hn::TestBit(lane, bit));
    values = hn::IfThenElse(is_second, partner - values, values + partner);
  }
  return values;
}

/// Those whose partners lie in two.
template <std::size_t Count>
HWY_INLINE void mix_vectors(std::array<V, Count>& vectors) {
  HWY_UNROLL(4)
  for (std::size_t gap = 1; gap < Count; gap *= 2) {
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < Count; ++i) {
      if ((i & gap) != 0) continue;
      const V difference = vectors[i] - vectors[i | gap];
      vectors[i] = vectors[i] + vectors[i | gap];
      vectors[i | gap] = difference;
    }
  }
}

}  // namespace

template <class T>
void rotate_runs_kernel(const Diagonals& diagonals, const T* values, std::size_t count, T* out) {
  for (std::size_t first = 0; first < count; first += kRotatedRun) {
    std::array<V, kRotatedRun / kLanes> run;
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < kRotatedRun; i += kLanes) {
      run[i / kLanes] = mix_lanes(load_wide(values + first + i) * load_wide(&diagonals.before[i]));
    }
    mix_vectors(run);
    HWY_UNROLL(8)
    for (std::size_t i = 0; i < kRotatedRun; i += kLanes) {
      store_wide(run[i / kLanes] * load_wide(&diagonals.after[i]), out + first + i);
    }
  }
}

/// Does the whole vectors, and returns how many columns that was.
template <class T>
std::size_t rotate_columns_kernel(const Diagonals& diagonals, const T* const* rows,
                                  std::size_t width, T* out, std::size_t stride) {
  std::size_t column = 0;
  for (; column + kLanes <= width; column += kLanes) {
    std::array<V, kRotatedRun> runs;
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kRotatedRun; ++i) {
      runs[i] = load_wide(rows[i] + column) * hn::Set(D{}, diagonals.before[i]);
    }
    mix_vectors(runs);
    HWY_UNROLL(16)
    for (std::size_t i = 0; i < kRotatedRun; ++i) {
      store_wide(runs[i] * hn::Set(D{}, diagonals.after[i]), out + i * stride + column);
    }
  }
  return column;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

/// The definition, for the run of `element(i)`. The order of its additions fixes the bits.
template <class T, class Element>
void rotate_one(const Diagonals& diagonals, const Element& element, T* out, std::size_t stride) {
  std::array<double, kRotatedRun> run;
  for (std::size_t i = 0; i < kRotatedRun; ++i) run[i] = element(i) * diagonals.before[i];
  for (std::size_t gap = 1; gap < kRotatedRun; gap *= 2) {
    for (std::size_t i = 0; i < kRotatedRun; ++i) {
      if ((i & gap) != 0) continue;
      const double difference = run[i] - run[i | gap];
      run[i] += run[i | gap];
      run[i | gap] = difference;
    }
  }
  for (std::size_t i = 0; i < kRotatedRun; ++i) {
    out[i * stride] = static_cast<T>(run[i] * diagonals.after[i]);
  }
}

template <class T>
void rotate_runs_definition(const Diagonals& diagonals, const T* values, std::size_t count,
                            T* out) {
  for (std::size_t first = 0; first < count; first += kRotatedRun) {
    rotate_one(diagonals, [&](std::size_t i) { return double{values[first + i]}; }, out + first, 1);
  }
}

}  // namespace

template <class T>
void rotate_runs(const Diagonals& diagonals, const T* values, std::size_t count, T* out) {
  FEWBITS_DISPATCH(rotate_runs_kernel<T>, &rotate_runs_definition<T>)
  (diagonals, values, count, out);
}

template <class T>
void rotate_columns(const Diagonals& diagonals, const std::array<const T*, kRotatedRun>& rows,
                    std::size_t width, T* out, std::size_t stride) {
  using Kernel = std::size_t (*)(const Diagonals&, const T* const*, std::size_t, T*, std::size_t);
  const Kernel kernel = FEWBITS_DISPATCH(rotate_columns_kernel<T>, Kernel{});
  std::size_t column = kernel != nullptr ? kernel(diagonals, rows.data(), width, out, stride) : 0;
  for (; column < width; ++column) {
    const auto element = [&](std::size_t i) { return double{rows[i][column]}; };
    rotate_one(diagonals, element, out + column, stride);
  }
}

template void rotate_runs(const Diagonals&, const float*, std::size_t, float*);
template void rotate_runs(const Diagonals&, const double*, std::size_t, double*);
template void rotate_columns(const Diagonals&, const std::array<const float*, kRotatedRun>&,
                             std::size_t, float*, std::size_t);
template void rotate_columns(const Diagonals&, const std::array<const double*, kRotatedRun>&,
                             std::size_t, double*, std::size_t);

}  // namespace fewbits::detail
#endif
