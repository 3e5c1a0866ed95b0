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

  struct Every {
    HWY_INLINE Bits operator()(const T* values) const {
      return L::bits_of(hn::Abs(hn::LoadU(D{}, values)));
    }
  };
  /// A value on the wrong side ends up with its top bit set, and so above the limit.
  struct Some {
    HWY_INLINE explicit Some(Counted counted)
        : flip(counted.side == Counted::Side::below_zero ? L::sign_mask() : L::word(0)),
          drop(counted.side == Counted::Side::both ? L::sign_mask() : L::word(0)),
          limit(counted.finite_only ? L::infinity() : L::sign_mask()) {}
    HWY_INLINE Bits operator()(const T* values) const {
      const Bits bits = hn::AndNot(drop, L::bits_of(hn::LoadU(D{}, values)) ^ flip);
      return hn::IfThenElseZero(bits < limit, bits);
    }
    Bits flip;
    Bits drop;
    Bits limit;
  };

  static HWY_INLINE T largest_lane(Bits bits) {
    const typename L::DI di;
    return std::bit_cast<T>(hn::GetLane(hn::MaxOfLanes(di, hn::BitCast(di, bits))));
  }

  static std::size_t of_run(const T* values, std::size_t count, Counted counted, T& largest) {
    const Some load(counted);
    const std::size_t whole = count - count % (2 * kLanes);
    Bits even = L::word(0);
    Bits odd = L::word(0);
    for (std::size_t i = 0; i < whole; i += 2 * kLanes) {
      even = L::max(even, load(values + i));
      odd = L::max(odd, load(values + i + kLanes));
    }
    largest = largest_lane(L::max(even, odd));
    return whole;
  }

  static std::size_t fold(const T* values, std::size_t count, Counted counted, T* maxima) {
    const Some load(counted);
    const std::size_t whole = count - count % kLanes;
    for (std::size_t i = 0; i < whole; i += kLanes) {
      hn::StoreU(L::values_of(L::max(load(values + i), Every{}(maxima + i))), D{}, maxima + i);
    }
    return whole;
  }

  /// `Blocks` blocks in one vector: each has kLanes / Blocks lanes that hold its maximum among
  /// them.
  template <std::size_t Blocks, class Load>
  static HWY_INLINE Bits merged(const Load& load, const T* values, std::size_t length) {
    if constexpr (Blocks == 1) {
      Bits bits = load(values);
      for (std::size_t i = kLanes; i < length; i += kLanes) bits = L::max(bits, load(values + i));
      return bits;
    } else {
      const typename L::DU du;
      const Bits low = merged<Blocks / 2>(load, values, length);
      const Bits high = merged<Blocks / 2>(load, values + Blocks / 2 * length, length);
      return L::max(hn::ConcatEven(du, high, low), hn::ConcatOdd(du, high, low));
    }
  }

  static std::size_t of_blocks(const T* values, std::size_t blocks, std::size_t length,
                               Counted counted, T* maxima) {
    const Some load(counted);
    if (blocks < kLanes) {
      for (std::size_t i = 0; i < blocks; ++i) {
        maxima[i] = largest_lane(merged<1>(load, values + i * length, length));
      }
      return blocks;
    }
    // The blocks of MX and NVFP4 get loops of their own.
    const bool every = !counted.finite_only && counted.side == Counted::Side::both;
    for (std::size_t done = 0; done < blocks; done += kLanes) {
      const std::size_t i = std::min(done, blocks - kLanes);  // The last group may overlap.
      const T* first = values + i * length;
      const Bits bits = !every || length > 32 ? merged<kLanes>(load, first, length)
                        : length == 32        ? merged<kLanes>(Every{}, first, 32)
                                              : merged<kLanes>(Every{}, first, 16);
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
T larger_magnitude(T largest, T value, Counted counted) {
  using Bits = hwy::MakeUnsigned<T>;
  const auto side = std::signbit(value) ? Counted::Side::below_zero : Counted::Side::above_zero;
  if (counted.side != Counted::Side::both && counted.side != side) return largest;
  if (counted.finite_only && !std::isfinite(value)) return largest;
  return std::bit_cast<T>(
      std::max(std::bit_cast<Bits>(largest), std::bit_cast<Bits>(std::fabs(value))));
}

/// Stands in for a kernel where there are no vectors.
template <class... Arguments>
std::size_t none_done(Arguments... /*arguments*/) {
  return 0;
}

template <class T>
double largest_in_range(const TensorView& values, std::size_t begin, std::size_t end,
                        Counted counted) {
  constexpr std::size_t kStep = 4 * kRunLength;
  alignas(64) std::array<T, kStep> buffer;
  T largest = 0;
  for (std::size_t first = begin; first < end; first += kStep) {
    const std::size_t count = std::min(kStep, end - first);
    const T* run = read_run(values, first, count, buffer.data());
    largest = larger_magnitude(largest, largest_in_run(run, count, counted), {});
  }
  return largest;
}

}  // namespace

template <class T>
T largest_in_run(const T* values, std::size_t count, Counted counted) {
  const auto kernel = FEWBITS_DISPATCH(MagnitudeKernels<T>::of_run,
                                       (&none_done<const T*, std::size_t, Counted, T&>));
  T largest = 0;
  for (std::size_t i = kernel(values, count, counted, largest); i < count; ++i) {
    largest = larger_magnitude(largest, values[i], counted);
  }
  return largest;
}

template <class T>
void fold_magnitudes(const T* values, std::size_t count, Counted counted, T* maxima) {
  const auto kernel =
      FEWBITS_DISPATCH(MagnitudeKernels<T>::fold, (&none_done<const T*, std::size_t, Counted, T*>));
  for (std::size_t i = kernel(values, count, counted, maxima); i < count; ++i) {
    maxima[i] = larger_magnitude(maxima[i], values[i], counted);
  }
}

template <class T>
void block_magnitudes(const T* values, std::size_t blocks, std::size_t length, Counted counted,
                      T* maxima) {
  const auto kernel =
      FEWBITS_DISPATCH(MagnitudeKernels<T>::of_blocks,
                       (&none_done<const T*, std::size_t, std::size_t, Counted, T*>));
  for (std::size_t block = kernel(values, blocks, length, counted, maxima); block < blocks;
       ++block) {
    maxima[block] = largest_in_run(values + block * length, length, counted);
  }
}

template float largest_in_run(const float*, std::size_t, Counted);
template double largest_in_run(const double*, std::size_t, Counted);
template void fold_magnitudes(const float*, std::size_t, Counted, float*);
template void fold_magnitudes(const double*, std::size_t, Counted, double*);
template void block_magnitudes(const float*, std::size_t, std::size_t, Counted, float*);
template void block_magnitudes(const double*, std::size_t, std::size_t, Counted, double*);

double largest_magnitude(const TensorView& values, std::size_t first, std::size_t count,
                         Counted counted) {
  const auto in_range =
      exact_in_float32(values.type) ? &largest_in_range<float> : &largest_in_range<double>;
  std::mutex mutex;
  double largest = 0;
  parallel_for(count, 128 * kRunLength, [&](std::size_t begin, std::size_t end) {
    const double found = in_range(values, first + begin, first + end, counted);
    const std::scoped_lock lock(mutex);
    largest = larger_magnitude(largest, found, {});
  });
  return largest;
}

double largest_magnitude(const TensorView& values, Counted counted) {
  return largest_magnitude(values, 0, values.size(), counted);
}

}  // namespace fewbits::detail
#endif
