#include "matmul/chain/stochastic_sums.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cast/draws/philox.hpp"
#include "matmul/chain/chain.hpp"
#include "matmul/chain/chain_definition.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/chain/stochastic_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace stochastic {
namespace {

constexpr hn::ScalableTag<std::uint32_t> kWords;
constexpr hn::ScalableTag<std::uint64_t> kPairs;
constexpr hn::ScalableTag<float> kFloats;
using Words = hn::Vec<decltype(kWords)>;
constexpr std::size_t kLanes = hn::MaxLanes(kWords);
// A round waits for the one before it, so several vectors of counters run side by side.
constexpr std::size_t kChains = HWY_TARGET == HWY_AVX2 ? 2 : 4;
constexpr std::size_t kBatch = 2 * kLanes * kChains;

/// Of magnitudes, among which NaN is the largest.
struct Extremes {
  float least;
  float most;
};

template <bool kCountsZeros>
HWY_INLINE Extremes extremes_of(const float* values, std::size_t count) {
  constexpr std::uint32_t kShift = kCountsZeros ? 0 : 1;  // It makes a zero the largest.
  Words least = hn::Set(kWords, ~0U);
  Words most = hn::Zero(kWords);
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Words magnitude = hn::BitCast(kWords, hn::Abs(hn::LoadU(kFloats, values + i)));
    least = hn::Min(least, hn::Sub(magnitude, hn::Set(kWords, kShift)));
    most = hn::Max(most, magnitude);
  }
  const std::uint32_t below = std::min(hn::GetLane(hn::MinOfLanes(kWords, least)), 0x7F7FFFFFU);
  return {std::bit_cast<float>(below + kShift),
          std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, most)))};
}

/// `philox` for counters that share their high word, which makes parts of the first rounds
/// constant. Each word lies in the low half of a 64-bit lane.
HWY_INLINE void draw_run(std::uint64_t seed, std::uint64_t counter, std::size_t count,
                         std::uint32_t* out) {
  std::array<std::array<Words, 2>, kPhiloxRounds> keys;
  const std::uint64_t constant =
      std::uint64_t{kPhiloxMultiplier0} * (high_word(counter) ^ low_word(seed));
  FEWBITS_UNROLL
  for (std::uint32_t round = 0; round < kPhiloxRounds; ++round) {
    const std::uint32_t joined = round == 1   ? high_word(constant)
                                 : round == 2 ? low_word(constant)
                                              : 0;
    keys[round] = {hn::Set(kWords, low_word(seed) + round * kPhiloxKeyStep0),
                   hn::Set(kWords, (high_word(seed) + round * kPhiloxKeyStep1) ^ joined)};
  }
  const auto times = [](Words word, std::uint32_t multiplier) HWY_ATTR {
    return hn::BitCast(kWords, hn::MulEven(word, hn::Set(kWords, multiplier)));
  };
  const auto swapped = [](Words pair) HWY_ATTR { return hn::Shuffle2301(pair); };
  // Even lanes take the first half of the counters, so that the draws interleave within blocks.
  const auto lane = hn::Iota(kPairs, 0);
  const auto order = hn::Add(
      hn::ShiftRight<1>(lane),
      hn::IfThenElseZero(hn::TestBit(lane, hn::Set(kPairs, 1)), hn::Set(kPairs, kLanes / 4)));
  Words next = hn::Add(hn::BitCast(kWords, order), hn::Set(kWords, low_word(counter)));
  for (const std::uint32_t* const end = out + count; out < end;) {
    std::array<std::array<Words, 4>, kChains> states;
    FEWBITS_UNROLL
    for (auto& [w0, w1, w2, w3] : states) {
      const Words first = times(next, kPhiloxMultiplier0);
      const Words second = times(hn::Xor(swapped(first), keys[0][1]), kPhiloxMultiplier1);
      w0 = hn::Xor(swapped(second), keys[1][0]);
      w1 = second;
      w2 = hn::Xor(first, keys[1][1]);
      w3 = hn::Zero(kWords);
      next = hn::Add(next, hn::Set(kWords, kLanes / 2));
    }
    FEWBITS_UNROLL
    for (std::size_t round = 2; round < kPhiloxRounds; ++round) {
      FEWBITS_UNROLL
      for (auto& [w0, w1, w2, w3] : states) {
        const Words product0 = times(w0, kPhiloxMultiplier0);
        const Words product1 = times(w2, kPhiloxMultiplier1);
        w0 = hn::Xor3(w1, keys[round][0], swapped(product1));
        w2 = hn::Xor3(w3, keys[round][1], swapped(product0));
        w1 = product1;
        w3 = product0;
      }
    }
    FEWBITS_UNROLL
    for (const auto& [w0, w1, w2, w3] : states) {
      const auto front = hn::BitCast(kPairs, hn::OddEven(swapped(w1), w0));
      const auto back = hn::BitCast(kPairs, hn::OddEven(swapped(w3), w2));
      hn::Store(hn::BitCast(kWords, hn::InterleaveLower(kPairs, front, back)), kWords, out);
      hn::Store(hn::BitCast(kWords, hn::InterleaveUpper(kPairs, front, back)), kWords,
                out + kLanes);
      out += 2 * kLanes;
    }
  }
}

}  // namespace
}  // namespace stochastic

bool round_sums_kernel(const StochasticSums& rounding, float* sums, const float* scales,
                       std::size_t count, std::uint64_t first) {
  using stochastic::kFloats;
  using stochastic::kWords;
  const std::size_t skipped = first % 4;
  const auto [least, most] = stochastic::extremes_of<false>(sums, count);
  double lower = rounding.least_normal;
  double upper = rounding.largest;
  if (scales != nullptr) {
    const auto [smallest, largest] = stochastic::extremes_of<true>(scales, count);
    lower *= inverse_power_of(smallest);
    upper *= inverse_power_of(largest);
  }
  const bool carries = low_word(first / 4) > UINT32_MAX - kChainColumns;
  if (carries || !(least >= std::max(lower, 0x1p-126) && most <= std::min(upper, 0x1p126)))
    return false;

  HWY_ALIGN std::array<std::uint32_t, kChainColumns + 2 * stochastic::kBatch> draws;
  stochastic::draw_run(rounding.seed, first / 4, skipped + round_up(count, stochastic::kLanes),
                       draws.data());
  const int unused = 32 - rounding.dropped_bits;
  const auto kept = hn::Set(kWords, ~0U << rounding.dropped_bits);
  for (std::size_t i = 0; i < count; i += stochastic::kLanes) {
    const auto added = hn::ShiftRightSame(hn::LoadU(kWords, &draws[skipped + i]), unused);
    const auto bits = hn::Add(hn::BitCast(kWords, hn::LoadU(kFloats, sums + i)), added);
    hn::StoreU(hn::BitCast(kFloats, hn::And(bits, kept)), kFloats, sums + i);
  }
  return true;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {

std::optional<StochasticSums> StochasticSums::of(const NumberType& partials) {
  const Format& format = partials.format;
  const auto* draws = std::get_if<Stochastic>(&partials.rounding);
  const int dropped_bits = Format::fp32().man() - format.man();
  if (draws == nullptr || !draws->seed || draws->density != Density::uniform || draws->bits != 32 ||
      !format.is_floating() || !format.has_negative_zero() || dropped_bits < 1) {
    return std::nullopt;
  }
  return StochasticSums{*draws->seed, draws->offset, dropped_bits,
                        std::ldexp(1, format.min_exponent()), format.max()};
}

bool StochasticSums::round(float* sums, const float* scales, std::size_t count,
                           std::uint64_t first) const {
  using Kernel = bool (*)(const StochasticSums&, float*, const float*, std::size_t, std::uint64_t);
  const Kernel kernel = FEWBITS_DISPATCH(round_sums_kernel, Kernel{});
  return kernel != nullptr && kernel(*this, sums, scales, count, offset + first);
}

}  // namespace fewbits::detail
#endif
