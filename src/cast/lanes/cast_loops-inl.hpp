// The loops of the cast kernel. Each starts at element `i` of a run, and returns where it stopped.

#if defined(FEWBITS_CAST_CAST_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_CAST_LOOPS_INL
#undef FEWBITS_CAST_CAST_LOOPS_INL
#else
#define FEWBITS_CAST_CAST_LOOPS_INL
#endif

#include <hwy/highway.h>

#include <array>

#include "cast/kernels.hpp"
#include "cast/lanes/cast_rules-inl.hpp"
#include "cast/lanes/lane_bytes-inl.hpp"
#include "cast/lanes/read_ahead.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// Compiled once, rather than into each loop.
template <class D>
HWY_NOINLINE LaneCast<D> lane_cast_for(const CastPlan& plan) {
  return LaneCast<D>(plan);
}

/// Reads a run's values and scales, N vectors at a time.
template <class D>
class Quotients {
  using T = hn::TFromD<D>;
  template <std::size_t N>
  using Vectors = std::array<hn::Vec<D>, N>;

 public:
  /// `keeps_infinities` is false for a loop that stops at an infinite quotient anyway.
  HWY_INLINE Quotients(const CastPlan& plan, const CastRun<T>& run, bool keeps_infinities)
      : values_(run.values),
        scales_(run.scales),
        scaled_(run.scales != nullptr || run.scale != 1),
        multiplies_(scaled_ && run.scales == nullptr && has_exact_inverse(run.scale)),
        careful_(needs_exact_quotients(plan) ||
                 (keeps_infinities && plan.overflow_code[0] != plan.infinity_code)),
        gives_real_values_(scaled_ && run.output == CastOutput::real_values),
        scale_(hn::Set(D{}, run.scale)),
        inverse_(hn::Set(D{}, 1 / run.scale)) {}

  template <std::size_t N>
  HWY_INLINE void read(std::size_t i, Vectors<N>& values) const {
    for (std::size_t k = 0; k < N; ++k) values[k] = vector(values_ + i, k);
  }

  template <std::size_t N>
  HWY_INLINE void divide(std::size_t i, Vectors<N>& quotients) const {
    if (multiplies_) {
      for (std::size_t k = 0; k < N; ++k) quotients[k] = vector(values_ + i, k) * inverse_;
    } else {
      for (std::size_t k = 0; k < N; ++k) quotients[k] = vector(values_ + i, k) / scale_at(i, k);
    }
  }

  /// Whichever of these the run needs. False if a quotient needs the definition.
  template <std::size_t N>
  HWY_INLINE bool load(std::size_t i, Vectors<N>& quotients) const {
    if (!scaled_) {
      read(i, quotients);
      return true;
    }
    divide(i, quotients);
    if (!careful_) return true;
    const auto smallest = hn::Set(D{}, std::numeric_limits<T>::min());
    auto left_range = hn::FirstN(D{}, 0);
    for (std::size_t k = 0; k < N; ++k) {
      const auto value = vector(values_ + i, k);
      const auto under = hn::AndNot(value == hn::Zero(D{}), hn::Abs(quotients[k]) <= smallest);
      const auto over = hn::AndNot(hn::IsInf(value), hn::IsInf(quotients[k]));
      left_range = hn::Or(left_range, hn::Or(under, over));
    }
    return hn::AllFalse(D{}, left_range);
  }

  /// Writes stored values, or the real ones if the run asks for those.
  template <std::size_t N>
  HWY_INLINE void store(Vectors<N>& stored, void* out, std::size_t i) const {
    if (gives_real_values_) {
      for (std::size_t k = 0; k < N; ++k) stored[k] *= scale_at(i, k);
    }
    for (std::size_t k = 0; k < N; ++k) {
      hn::StoreU(stored[k], D{}, static_cast<T*>(out) + i + k * hn::Lanes(D{}));
    }
  }

 private:
  static HWY_NOINLINE bool has_exact_inverse(T scale) {
    return std::isnormal(scale) && std::isnormal(1 / scale) && is_power_of_two(scale);
  }

  static HWY_INLINE hn::Vec<D> vector(const T* from, std::size_t k) {
    return hn::LoadU(D{}, from + k * hn::Lanes(D{}));
  }
  [[nodiscard]] HWY_INLINE hn::Vec<D> scale_at(std::size_t i, std::size_t k) const {
    if (scales_ == nullptr) return scale_;
    return vector(scales_ + i, k);
  }

  const T* values_;
  const T* scales_;
  bool scaled_;
  bool multiplies_;
  bool careful_;
  bool gives_real_values_;
  hn::Vec<D> scale_;
  hn::Vec<D> inverse_;
};

/// One vector at a time, up to the tail or a vector that needs the definition.
/// Sets `met_nan` if the format cannot hold one.
template <class Rule, class T>
std::size_t cast_vectors(const CastPlan& plan, const CastRun<T>& run, std::size_t i,
                         std::size_t end, bool& met_nan) {
  using D = typename Rule::D;
  const LaneCast<D> cast = lane_cast_for<D>(plan);
  const Quotients<D> quotients(plan, run, true);
  const Rule rule(run);
  void* const out = run.out;
  const bool encodes = run.output == CastOutput::codes;
  auto nans = hn::FirstN(D{}, 0);
  for (std::array<hn::Vec<D>, 1> x; i + hn::Lanes(D{}) <= end; i += hn::Lanes(D{})) {
    if (!quotients.load(i, x)) break;
    nans = hn::Or(nans, hn::IsNaN(x[0]));
    const auto codes = rule.encode(cast, x[0], i);
    if (encodes) {
      cast.store(codes, out, i);
    } else {
      x[0] = cast.value_of(codes, x[0]);
      quotients.store(x, out, i);
    }
  }
  met_nan = met_nan || (!plan.format.has_nan() && !hn::AllFalse(D{}, nans));
  return i;
}

/// Four vectors at a time, for as long as rounding and a sign are all that they need.
template <class Rule, bool Encodes, class T>
std::size_t cast_ordinary(const CastPlan& plan, const CastRun<T>& run, std::size_t i) {
  using D = typename Rule::D;
  constexpr std::size_t kLanes = hn::MaxLanes(D{});
  // A shortcut needs little of it, and short runs would feel the rest.
  const LaneCast<D> cast =
      Rule::kMethod == LaneMethod::general ? lane_cast_for<D>(plan) : LaneCast<D>(plan);
  const Quotients<D> quotients(plan, run, Rule::kMethod == LaneMethod::half);
  const Rule rule(run);
  const T* const values = run.values;
  void* const out = run.out;
  const std::size_t end = run.count;
  for (std::array<hn::Vec<D>, 4> x; i + 4 * kLanes <= end; i += 4 * kLanes) {
    // fp16 does too little arithmetic to hide the reads behind.
    if (Rule::kMethod != LaneMethod::half) read_ahead(values + i, 4 * kLanes);
    if (!quotients.load(i, x) || !cast.template are_ordinary<Rule::kMethod>(x)) break;
    if constexpr (Encodes && Rule::kMethod == LaneMethod::half) {
      for (std::size_t k = 0; k < 4; ++k) {
        cast.store_ordinary_half(x[k], out, i + k * kLanes);
      }
    } else if constexpr (Encodes) {
      std::array<typename LaneCast<D>::Bits, 4> codes;
      HWY_UNROLL(4)
      for (std::size_t k = 0; k < 4; ++k) codes[k] = rule.ordinary_code(cast, x[k], i + k * kLanes);
      cast.store_ordinary(codes, out, i);
    } else {
      HWY_UNROLL(4)
      for (std::size_t k = 0; k < 4; ++k) x[k] = rule.ordinary_value(cast, x[k], i + k * kLanes);
      quotients.store(x, out, i);
    }
  }
  return i;
}

/// The nearest-even bf16 codes of two vectors without NaN.
HWY_INLINE hn::Vec<bytes::Halves> bf16_codes(hn::Vec<bytes::Floats> front,
                                             hn::Vec<bytes::Floats> back) {
  using namespace bytes;
  alignas(16) static constexpr std::array<std::uint8_t, 16> kLowsFirst{0, 1, 4, 5, 8,  9,  12, 13,
                                                                       2, 3, 6, 7, 10, 11, 14, 15};
  const hn::ScalableTag<std::uint64_t> quads;
  const auto order = hn::LoadDup128(Bytes{}, kLowsFirst.data());
  const auto a = hn::BitCast(quads, hn::TableLookupBytes(hn::BitCast(Bytes{}, front), order));
  const auto b = hn::BitCast(quads, hn::TableLookupBytes(hn::BitCast(Bytes{}, back), order));
  const auto low = hn::BitCast(Halves{}, hn::InterleaveLower(quads, a, b));
  const auto high = hn::BitCast(Halves{}, hn::InterleaveUpper(quads, a, b));
  // Negated, a low half is positive just where it is above 0x8000. An odd code tips a tie over.
  const auto goes_away = hn::Neg(hn::OrAnd(low, high, hn::Set(Halves{}, 1))) > hn::Zero(Halves{});
  return in_order(high - hn::VecFromMask(Halves{}, goes_away));
}

/// `cast_ordinary` for bf16's own rounding and overflow, without a scale. It does so little that
/// any branch would show.
inline std::size_t encode_ordinary_bf16(const CastPlan& /*plan*/, const CastRun<float>& run,
                                        std::size_t i) {
  const float* const values = run.values;
  auto* const out = static_cast<std::int16_t*>(run.out);
  for (const std::size_t end = run.count; i + bytes::kGroup <= end; i += bytes::kGroup) {
    bytes::FourVectors x;
    HWY_UNROLL(4)
    for (std::size_t k = 0; k < x.size(); ++k) {
      x[k] = hn::LoadU(bytes::Floats{}, values + i + k * bytes::kLanes);
    }
    if (!surely_hold_no_nan(x)) break;
    hn::StoreU(bf16_codes(x[0], x[1]), bytes::Halves{}, out + i);
    hn::StoreU(bf16_codes(x[2], x[3]), bytes::Halves{}, out + i + 2 * bytes::kLanes);
  }
  return i;
}

/// Doubles as floats that round to a byte as they do. Bits that would be lost leave a mark.
HWY_INLINE hn::Vec<bytes::Floats> rounded_to_odd(hn::Vec<hn::ScalableTag<double>> front,
                                                 hn::Vec<hn::ScalableTag<double>> back) {
  using L = LaneBits<hn::ScalableTag<double>>;
  const auto narrow = [](L::Values x) HWY_ATTR {
    const L::Bits lost = L::word((1 << (L::kMan - LaneLayout<float>::kMan)) - 1);
    const L::Bits bits = L::bits_of(x);
    return hn::DemoteTo(hn::Half<bytes::Floats>{},
                        L::values_of(hn::AndNot(lost, bits | ((bits & lost) + lost))));
  };
  return hn::Combine(bytes::Floats{}, narrow(back), narrow(front));
}

/// `cast_ordinary` for a plan that `lanes_encode_bytes`, and that needs no exact quotients. `Usual`
/// is for one that `saturates_infinities`, of a format that `ByteEncoder::is_usual`.
template <bool Scaled, class T, bool Usual = false>
std::size_t encode_ordinary_bytes(const CastPlan& plan, const CastRun<T>& run, std::size_t i) {
  using D = hn::ScalableTag<T>;
  ByteEncoder encoder(plan.format);
  const Quotients<D> quotients(plan, run, false);
  const auto limit = encoder.limit_for(plan);
  const bool saturates_all = Usual || saturates_infinities(plan);
  const T* const values = run.values;
  auto* const out = static_cast<std::uint8_t*>(run.out);
  const std::size_t end = run.count - (run.count - i) % bytes::kGroup;
  bool ordinary = true;
  for (; ordinary && i != end; i += bytes::kGroup) {
    read_ahead(values + i, bytes::kGroup);
    std::array<hn::Vec<D>, bytes::kGroup / hn::MaxLanes(D{})> read;
    if constexpr (Scaled) {
      quotients.divide(i, read);
    } else {
      quotients.read(i, read);
    }
    bytes::FourVectors x;
    HWY_UNROLL(4)
    for (std::size_t k = 0; k < x.size(); ++k) {
      if constexpr (std::is_same_v<T, float>) {
        x[k] = read[k];
      } else {
        x[k] = rounded_to_odd(read[2 * k], read[2 * k + 1]);
      }
    }
    ordinary = encoder.push<Usual>(x, out + i) &&
               (HWY_LIKELY(saturates_all) || !encoder.last_is_beyond(limit));
  }
  if (!ordinary) {
    encoder.drop_last();
    i -= bytes::kGroup;
  }
  encoder.flush();
  return i;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
