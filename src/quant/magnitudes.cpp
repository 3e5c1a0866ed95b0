// Magnitudes are compared as integers, since a floating-point maximum drops NaN.
#include "quant/magnitudes.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <mutex>

#include "cast/definition.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/magnitudes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_decoder-inl.hpp"
#include "quant/lane_maxima-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// `of_run` and `fold` do the whole vectors, and return how many elements that was.
template <class T>
struct MagnitudeKernels {
  using D = hn::ScalableTag<T>;
  using L = LaneBits<D>;
  using Bits = typename L::Bits;
  using DI = typename L::DI;
  using DU = typename L::DU;
  static constexpr std::size_t kLanes = hn::MaxLanes(D{});

  struct Every {
    HWY_INLINE Bits operator()(const T* values) const {
      return L::bits_of(hn::Abs(hn::LoadU(D{}, values)));
    }
  };
  /// Gives a magnitude's bits plus `zero`. Those that do not count wrap around, to less than
  /// `zero`.
  struct Some {
    HWY_INLINE explicit Some(Counted counted)
        : kept(counted.side == Counted::Side::both ? hn::Not(L::sign_mask()) : L::word(-1)),
          zero(counted.finite_only ? L::sign_mask() - L::infinity() : L::word(0)),
          added(counted.side == Counted::Side::below_zero ? zero + L::sign_mask() : zero) {}
    HWY_INLINE Bits operator()(const T* values) const {
      return (L::bits_of(hn::LoadU(D{}, values)) & kept) + added;
    }
    [[nodiscard]] HWY_INLINE Bits magnitude(Bits bits) const { return L::max(bits, zero) - zero; }
    Bits kept;
    Bits zero;
    Bits added;
  };

  static std::size_t of_run(const T* values, std::size_t count, Counted counted, T& largest) {
    const Some load(counted);
    const std::size_t whole = count - count % (2 * kLanes);
    Bits even = L::word(0);
    Bits odd = L::word(0);
    for (std::size_t i = 0; i < whole; i += 2 * kLanes) {
      even = L::max(even, load(values + i));
      odd = L::max(odd, load(values + i + kLanes));
    }
    const auto most = hn::BitCast(DI{}, load.magnitude(L::max(even, odd)));
    largest = std::bit_cast<T>(hn::GetLane(hn::MaxOfLanes(DI{}, most)));
    return whole;
  }

  static std::size_t fold(const T* values, std::size_t count, Counted counted, T* maxima) {
    const Some load(counted);
    const std::size_t whole = count - count % kLanes;
    for (std::size_t i = 0; i < whole; i += kLanes) {
      const Bits most = L::max(load.magnitude(load(values + i)), Every{}(maxima + i));
      hn::StoreU(L::values_of(most), D{}, maxima + i);
    }
    return whole;
  }

  /// For each block, a vector whose largest lane is the block's. A `Block` other than 0 is its
  /// length.
  template <std::size_t Block, class Load>
  static HWY_INLINE void narrow_blocks(const Load& load, const T* values, const BlockRows& rows,
                                       Bits* narrowed) {
    constexpr std::size_t kPiece = Block != 0 ? Block : BlockRows::kBlockMultiple;
    const std::size_t block = Block != 0 ? Block : rows.block;
    const std::size_t whole = rows.length / block;
    const std::size_t rest = rows.length % block;
    // Where the last piece of a short block begins, and which of its lanes are in the row.
    const std::size_t last = Block != 0 ? 0 : (rest - 1) / kPiece * kPiece;
    std::array<Bits, kPiece / kLanes> in_row;
    HWY_UNROLL(8)
    for (std::size_t k = 0; k < in_row.size(); ++k) {
      const auto count = static_cast<hn::TFromD<DI>>(rest - last - k * kLanes);
      in_row[k] =
          hn::BitCast(DU{}, hn::VecFromMask(DI{}, hn::Iota(DI{}, 0) < hn::Set(DI{}, count)));
    }
    const auto piece = [&](const T* from, bool is_short) HWY_ATTR {
      Bits most;
      HWY_UNROLL(8)
      for (std::size_t k = 0; k < in_row.size(); ++k) {
        const Bits bits = is_short ? load(from + k * kLanes) & in_row[k] : load(from + k * kLanes);
        most = k == 0 ? bits : L::max(most, bits);
      }
      return most;
    };
    for (std::size_t row = rows.rows; row > 0; --row, values += rest) {
      for (const Bits* end = narrowed + whole; narrowed < end; values += block) {
        Bits bits = piece(values, false);
        for (std::size_t i = kPiece; i < block; i += kPiece) {
          bits = L::max(bits, piece(values + i, false));
        }
        *narrowed++ = bits;
      }
      if (rest == 0) continue;
      Bits bits = piece(values + last, true);
      for (std::size_t i = 0; i < last; i += kPiece) bits = L::max(bits, piece(values + i, false));
      *narrowed++ = bits;
    }
  }

  template <std::size_t Blocks>
  static HWY_INLINE hn::Vec<DI> merged(const Bits* narrowed) {
    if constexpr (Blocks == 1) {
      return hn::BitCast(DI{}, *narrowed);
    } else {
      return folded_maxima<Blocks>(merged<Blocks / 2>(narrowed),
                                   merged<Blocks / 2>(narrowed + Blocks / 2));
    }
  }

  static void of_blocks(const T* values, const BlockRows& rows, Counted counted, T* maxima) {
    std::array<Bits, BlockRows::kMostBlocks> narrowed;
    const Some some(counted);
    // The blocks of MX and NVFP4 get loops of their own.
    if (!std::is_same_v<T, float> || counted.finite_only || counted.side != Counted::Side::both ||
        rows.block > 32) {
      narrow_blocks<0>(some, values, rows, narrowed.data());
    } else if (rows.block == 16) {
      narrow_blocks<16>(Every{}, values, rows, narrowed.data());
    } else {
      narrow_blocks<32>(Every{}, values, rows, narrowed.data());
    }
    const std::size_t blocks = rows.blocks();
    for (std::size_t i = blocks; i % kLanes != 0; ++i) narrowed[i] = L::word(0);
    for (std::size_t i = 0; i < blocks; i += kLanes) {
      const Bits most = some.magnitude(hn::BitCast(DU{}, merged<kLanes>(&narrowed[i])));
      hn::StoreU(L::values_of(most), D{}, maxima + i);
    }
  }
};

/// The same for the codes of fp16 or bf16, which have the order of their magnitudes. Those above
/// `last` do not count.
std::size_t largest_half_kernel(std::span<const std::uint16_t> codes, Counted::Side side,
                                std::int16_t last, std::int16_t& largest) {
  const hn::ScalableTag<std::int16_t> d;
  // A code that does not count ends up negative.
  const auto flip = hn::Set(d, side == Counted::Side::below_zero ? INT16_MIN : 0);
  const auto kept = hn::Set(d, side == Counted::Side::both ? INT16_MAX : -1);
  const std::size_t whole = codes.size() - codes.size() % hn::Lanes(d);
  auto most = hn::Zero(d);
  for (std::size_t i = 0; i < whole; i += hn::Lanes(d)) {
    const auto bits =
        (hn::LoadU(d, reinterpret_cast<const std::int16_t*>(&codes[i])) ^ flip) & kept;
    most = hn::Max(most, hn::IfThenZeroElse(bits > hn::Set(d, last), bits));
  }
  const hn::ScalableTag<std::int32_t> wide;
  const auto pairs = hn::BitCast(wide, most);
  const auto larger = hn::Max(hn::ShiftRight<16>(pairs), pairs & hn::Set(wide, 0xFFFF));
  largest = static_cast<std::int16_t>(hn::GetLane(hn::MaxOfLanes(wide, larger)));
  return whole;
}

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

/// For a plain array of fp16 or bf16, without decoding it.
double largest_in_halves(const TensorView& values, std::size_t begin, std::size_t end,
                         Counted counted) {
  const Format& format = values.type.format;
  const std::span codes(reinterpret_cast<const std::uint16_t*>(values.data) + begin, end - begin);
  const auto last = static_cast<std::int16_t>(counted.finite_only ? format.max_code() : INT16_MAX);
  const auto kernel = FEWBITS_DISPATCH(
      largest_half_kernel,
      (&none_done<std::span<const std::uint16_t>, Counted::Side, std::int16_t, std::int16_t&>));
  std::int16_t code = 0;
  const std::size_t done = kernel(codes, counted.side, last, code);
  return larger_magnitude<double>(decode_value(format, static_cast<std::uint32_t>(code)),
                                  largest_in_range<float>(values, begin + done, end, counted), {});
}

template <class T>
void block_magnitudes_definition(const T* values, const BlockRows& rows, Counted counted,
                                 T* maxima) {
  rows.for_each_block([&](std::size_t block, std::size_t first, std::size_t count) {
    maxima[block] = largest_in_run(values + first, count, counted);
  });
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
void block_magnitudes(const T* values, const BlockRows& rows, Counted counted, T* maxima) {
  FEWBITS_DISPATCH(MagnitudeKernels<T>::of_blocks, &block_magnitudes_definition<T>)
  (values, rows, counted, maxima);
}

template float largest_in_run(const float*, std::size_t, Counted);
template double largest_in_run(const double*, std::size_t, Counted);
template void fold_magnitudes(const float*, std::size_t, Counted, float*);
template void fold_magnitudes(const double*, std::size_t, Counted, double*);
template void block_magnitudes(const float*, const BlockRows&, Counted, float*);
template void block_magnitudes(const double*, const BlockRows&, Counted, double*);

double largest_magnitude(const TensorView& values, std::size_t first, std::size_t count,
                         Counted counted) {
  auto in_range =
      exact_in_float32(values.type) ? &largest_in_range<float> : &largest_in_range<double>;
  const bool holds_halves = values.type == ElementType::coded(Format::bf16()) ||
                            values.type == ElementType::coded(Format::fp16());
  if (holds_halves && is_dense(values)) in_range = &largest_in_halves;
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
