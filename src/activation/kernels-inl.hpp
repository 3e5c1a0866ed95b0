// definition.hpp, step for step, on vectors. Include this after highway.h, where
// FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_ACTIVATION_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_ACTIVATION_KERNELS_INL
#undef FEWBITS_ACTIVATION_KERNELS_INL
#else
#define FEWBITS_ACTIVATION_KERNELS_INL
#endif

#include <hwy/highway.h>

#include "activation/definition.hpp"
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE::activation {

using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;
using DU = hn::RebindToUnsigned<D>;
inline constexpr std::size_t kLanes = hn::MaxLanes(D());

HWY_INLINE V all(float value) { return hn::Set(D(), value); }

template <std::size_t N>
HWY_INLINE V horner(const std::array<float, N>& coefficients, V x) {
  V sum = all(coefficients[N - 1]);
  HWY_UNROLL(8)
  for (std::size_t i = 2; i <= N; ++i) sum = hn::MulAdd(sum, x, all(coefficients[N - i]));
  return sum;
}

HWY_INLINE V power_from_shifted(V shifted_n) {
  return hn::BitCast(D(), hn::ShiftLeft<23>(hn::BitCast(DU(), shifted_n)));
}

/// An argument after its reduction: a small rest, and the integer that was taken out of it.
struct Reduced {
  V shifted_n;
  V rest;
};

HWY_INLINE Reduced reduce(V high, float rate, V small, float small_rate) {
  const V shifted_n = hn::MulAdd(high, all(rate), all(kExponentShift));
  const V rest = hn::MulAdd(high, all(rate), all(kExponentShift) - shifted_n);
  return {shifted_n, hn::MulAdd(small, all(small_rate), rest)};
}

template <Activation A>
HWY_INLINE Reduced reduce_sigmoid(V x) {
  if constexpr (A == Activation::gelu_tanh) {
    const V sum = hn::MulAdd(x, x, all(kTanhOffset.high));
    const V sum_error = hn::MulAdd(x, x, all(kTanhOffset.high) - sum) +
                        hn::MulAdd(sum, all(kTanhRate.low / kTanhRate.high), all(kTanhOffset.low));
    const V cubic = x * sum;
    const V cubic_error = hn::MulAdd(x, sum_error, hn::MulSub(x, sum, cubic));
    return reduce(cubic, kTanhRate.high, cubic_error, kTanhRate.high);
  } else {
    constexpr TwoFloats kRate = A == Activation::silu ? kSiluRate : kQuickRate;
    return reduce(x, kRate.high, x, kRate.low);
  }
}

#if HWY_TARGET == HWY_AVX3
/// Each lane's own polynomial. Two registers hold one coefficient of all 32 pieces.
HWY_INLINE V phi_piece(hn::Vec<DU> piece, V d) {
  alignas(64) static constexpr auto kColumns = [] {
    std::array<float, 7 * kPhiPieces.size()> columns{};
    for (std::size_t i = 0; i < columns.size(); ++i) columns[i] = kPhiPieces[i % 32][i / 32];
    return columns;
  }();
  V sum = hn::Zero(D());
  HWY_UNROLL(8)
  for (std::size_t i = 0; i <= 6; ++i) {
    const float* column = &kColumns[32 * (6 - i)];
    const V coefficient{_mm512_permutex2var_ps(hn::Load(D(), column).raw, piece.raw,
                                               hn::Load(D(), column + 16).raw)};
    sum = i == 0 ? coefficient : hn::MulAdd(sum, d, coefficient);
  }
  return sum;
}
#else
/// Fills each group of four lanes from `table`, at the offset of that group's first lane.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* table, const std::uint32_t* offsets) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::Load(tag, table + offsets[0]);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_quads(half, table, offsets + hn::MaxLanes(half)),
                       load_quads(half, table, offsets));
  }
}

/// Four neighbouring columns of the table, for each lane's row. Much faster than four gathers.
HWY_INLINE std::array<V, 4> load_columns(const float* table, const std::uint32_t* offsets) {
  const V row0 = load_quads(D(), table, offsets);
  const V row1 = load_quads(D(), table, offsets + 1);
  const V row2 = load_quads(D(), table, offsets + 2);
  const V row3 = load_quads(D(), table, offsets + 3);
  const V low02 = hn::InterleaveLower(D(), row0, row2);
  const V low13 = hn::InterleaveLower(D(), row1, row3);
  const V high02 = hn::InterleaveUpper(D(), row0, row2);
  const V high13 = hn::InterleaveUpper(D(), row1, row3);
  return {hn::InterleaveLower(D(), low02, low13), hn::InterleaveUpper(D(), low02, low13),
          hn::InterleaveLower(D(), high02, high13), hn::InterleaveUpper(D(), high02, high13)};
}

/// Each lane's own polynomial, whose row starts at its offset.
HWY_INLINE V phi_piece(const std::uint32_t* offsets, V d) {
  const auto* table = reinterpret_cast<const float*>(&kPhiPieces);
  const std::array<V, 4> high = load_columns(table + 4, offsets);
  V sum = hn::MulAdd(hn::MulAdd(high[2], d, high[1]), d, high[0]);
  const std::array<V, 4> low = load_columns(table, offsets);
  sum = hn::MulAdd(hn::MulAdd(sum, d, low[3]), d, low[2]);
  return hn::MulAdd(hn::MulAdd(sum, d, low[1]), d, low[0]);
}
#endif

/// The first half of the main path.
template <Activation A>
HWY_INLINE Reduced begin_main(V x) {
  const V saturates = all(ranges_of(A).saturates);
  if constexpr (A == Activation::relu) {
    return {x, x};
  } else if constexpr (A == Activation::gelu) {
    const V a = hn::Min(hn::Abs(x), saturates);
    const V shifted = hn::MulAdd(a, all(1 / kPhiPieceWidth), all(kIntegerShift));
    return {shifted, hn::MulAdd(all(kIntegerShift) - shifted, all(kPhiPieceWidth), a)};
  } else {
    return reduce_sigmoid<A>(hn::Min(x, saturates));
  }
}

HWY_INLINE V gelu_from_phi(V x, V phi) {
  return x * hn::IfThenElse(x > hn::Zero(D()), all(1) - phi, phi);
}

/// The second half. A loop that begins the next vector before it finishes this one has two short
/// chains of dependent steps instead of one long one.
template <Activation A, class R>
HWY_INLINE V finish_main(V x, R reduced) {
  if constexpr (A == Activation::relu) {
    return hn::IfThenElseZero(x > hn::Zero(D()), x);
  } else if constexpr (A == Activation::gelu) {
    return gelu_from_phi(x, phi_piece(hn::BitCast(DU(), reduced.shifted_n), reduced.rest));
  } else {
    const V power = power_from_shifted(reduced.shifted_n);
    return x / hn::MulAdd(horner(kExp2, reduced.rest), power, all(1));
  }
}

template <Activation A>
HWY_INLINE V tail(V x) {
  if constexpr (A == Activation::gelu) {
    const V square = x * x;
    const V error =
        hn::MulAdd(square, all(kGaussRate.low / kGaussRate.high), hn::MulSub(x, x, square));
    const Reduced e = reduce(square, kGaussRate.high, error, kGaussRate.high);
    const V product = horner(kExp2, e.rest) * horner(kGeluTail, all(1) / square);
    return product * power_from_shifted(e.shifted_n + all(kTailBinades)) * all(-kTailScale);
  } else {
    const Reduced e = reduce_sigmoid<A>(x);
    const V power = power_from_shifted(e.shifted_n - all(kTailBinades));
    return x / (horner(kExp2, e.rest) * power) * all(kTailScale);
  }
}

HWY_INLINE V quiet_where_nan(V x, V result) {
  return hn::IfThenElse(x == x, result, all(kQuietNan));  // NOLINT(misc-redundant-expression)
}

/// The activation of `x`, given the result of the main path.
template <Activation A>
HWY_INLINE V with_tail(V x, V main) {
  if constexpr (A == Activation::relu) {
    return quiet_where_nan(x, main);
  } else {
    constexpr Ranges kRanges = ranges_of(A);
    const auto in_main = x >= all(kRanges.tail);
    if (HWY_LIKELY(hn::AllTrue(D(), in_main))) return main;
    const V clamped = hn::Min(hn::Max(x, all(kRanges.vanishes)), all(kRanges.tail));
    return quiet_where_nan(x, hn::IfThenElse(in_main, main, tail<A>(clamped)));
  }
}

}  // namespace fewbits::detail::HWY_NAMESPACE::activation
HWY_AFTER_NAMESPACE();

#endif
