// Magnitudes are compared as integers, since a floating-point maximum drops NaN.
#include "quant/magnitudes.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <mutex>

#include "cast/runs.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/magnitudes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_decoder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// Each function does the whole vectors, and returns how many elements or blocks that was.
template <class T>
struct MagnitudeKernels {
  using D = hn::ScalableTag<T>;
  using L = LaneBits<D>;
  using Bits = typename L::Bits;
  static constexpr std::size_t kLanes = hn::MaxLanes(D{});

  static HWY_INLINE Bits load(const T* values) {
    return L::bits_of(hn::Abs(hn::LoadU(D{}, values)));
  }
  static HWY_INLINE Bits load_finite(const T* values) {
    const Bits bits = load(values);
    return hn::IfThenElseZero(L::less(bits, L::infinity()), bits);
  }
  static HWY_INLINE T largest_lane(Bits bits) {
    const typename L::DI di;
    return std::bit_cast<T>(hn::GetLane(hn::MaxOfLanes(di, hn::BitCast(di, bits))));
  }

  static std::size_t largest_finite(const T* values, std::size_t count, T& largest) {
    const std::size_t whole = count - count % (2 * kLanes);
    Bits even = L::word(0);
    Bits odd = L::word(0);
    for (std::size_t i = 0; i < whole; i += 2 * kLanes) {
      even = L::max(even, load_finite(values + i));
      odd = L::max(odd, load_finite(values + i + kLanes));
    }
    largest = largest_lane(L::max(even, odd));
    return whole;
  }

  static std::size_t fold(const T* values, std::size_t count, bool finite_only, T* maxima) {
    const std::size_t whole = count - count % kLanes;
    for (std::size_t i = 0; i < whole; i += kLanes) {
      const Bits bits = finite_only ? load_finite(values + i) : load(values + i);
      hn::StoreU(L::values_of(L::max(bits, load(maxima + i))), D{}, maxima + i);
    }
    return whole;
  }

  /// `Blocks` blocks in one vector: each has kLanes / Blocks lanes that hold its maximum among
  /// them.
  template <std::size_t Blocks>
  static HWY_INLINE Bits merged(const T* values, std::size_t length) {
    if constexpr (Blocks == 1) {
      Bits bits = load(values);
      for (std::size_t i = kLanes; i < length; i += kLanes) bits = L::max(bits, load(values + i));
      return bits;
    } else {
      const typename L::DU du;
      const Bits low = merged<Blocks / 2>(values, length);
      const Bits high = merged<Blocks / 2>(values + Blocks / 2 * length, length);
      return L::max(hn::ConcatEven(du, high, low), hn::ConcatOdd(du, high, low));
    }
  }

  static std::size_t of_blocks(const T* values, std::size_t blocks, std::size_t length, T* maxima) {
    if (blocks < kLanes) {
      for (std::size_t i = 0; i < blocks; ++i) {
        maxima[i] = largest_lane(merged<1>(values + i * length, length));
      }
      return blocks;
    }
    for (std::size_t done = 0; done < blocks; done += kLanes) {
      const std::size_t i = std::min(done, blocks - kLanes);  // The last group may overlap.
      const T* first = values + i * length;
      const Bits bits = length == 32 ? merged<kLanes>(first, 32) : merged<kLanes>(first, 16);
      hn::StoreU(L::values_of(bits), D{}, maxima + i);
    }
    return blocks;
  }
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class T>
T larger_magnitude(T largest, T value, bool finite_only) {
  using Bits = hwy::MakeUnsigned<T>;
  if (finite_only && !std::isfinite(value)) return largest;
  return std::bit_cast<T>(
      std::max(std::bit_cast<Bits>(largest), std::bit_cast<Bits>(std::fabs(value))));
}

/// Stands in for a kernel where there are no vectors.
template <class... Arguments>
std::size_t none_done(Arguments... /*arguments*/) {
  return 0;
}

template <class T>
double largest_in_range(const TensorView& values, std::size_t begin, std::size_t end) {
  constexpr std::size_t kStep = 4 * kRunLength;
  alignas(64) std::array<T, kStep> buffer;
  T largest = 0;
  for (std::size_t first = begin; first < end; first += kStep) {
    const std::size_t count = std::min(kStep, end - first);
    largest =
        std::max(largest, largest_finite(read_run(values, first, count, buffer.data()), count));
  }
  return largest;
}

}  // namespace

template <class T>
T largest_finite(const T* values, std::size_t count) {
  const auto kernel = FEWBITS_DISPATCH(MagnitudeKernels<T>::largest_finite,
                                       (&none_done<const T*, std::size_t, T&>));
  T largest = 0;
  for (std::size_t i = kernel(values, count, largest); i < count; ++i) {
    largest = larger_magnitude(largest, values[i], true);
  }
  return largest;
}

template <class T>
void fold_magnitudes(const T* values, std::size_t count, bool finite_only, T* maxima) {
  const auto kernel =
      FEWBITS_DISPATCH(MagnitudeKernels<T>::fold, (&none_done<const T*, std::size_t, bool, T*>));
  for (std::size_t i = kernel(values, count, finite_only, maxima); i < count; ++i) {
    maxima[i] = larger_magnitude(maxima[i], values[i], finite_only);
  }
}

template <class T>
void block_magnitudes(const T* values, std::size_t blocks, std::size_t length, T* maxima) {
  const auto kernel = FEWBITS_DISPATCH(MagnitudeKernels<T>::of_blocks,
                                       (&none_done<const T*, std::size_t, std::size_t, T*>));
  for (std::size_t block = kernel(values, blocks, length, maxima); block < blocks; ++block) {
    maxima[block] = 0;
    for (std::size_t i = block * length; i < (block + 1) * length; ++i) {
      maxima[block] = larger_magnitude(maxima[block], values[i], false);
    }
  }
}

template float largest_finite(const float*, std::size_t);
template double largest_finite(const double*, std::size_t);
template void fold_magnitudes(const float*, std::size_t, bool, float*);
template void fold_magnitudes(const double*, std::size_t, bool, double*);
template void block_magnitudes(const float*, std::size_t, std::size_t, float*);
template void block_magnitudes(const double*, std::size_t, std::size_t, double*);

double largest_finite_magnitude(const TensorView& values, std::size_t first, std::size_t count) {
  const auto in_range =
      exact_in_float32(values.type) ? &largest_in_range<float> : &largest_in_range<double>;
  std::mutex mutex;
  double largest = 0;
  parallel_for(count, 128 * kRunLength, [&](std::size_t begin, std::size_t end) {
    const double found = in_range(values, first + begin, first + end);
    const std::scoped_lock lock(mutex);
    largest = std::max(largest, found);
  });
  return largest;
}

double largest_finite_magnitude(const TensorView& values) {
  return largest_finite_magnitude(values, 0, values.size());
}

}  // namespace fewbits::detail
#endif
