#include "cast/draws/philox.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cast/draws/philox.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

using D64 = hn::ScalableTag<std::uint64_t>;
using D32 = hn::ScalableTag<std::uint32_t>;
using Words = hn::Vec<D32>;

constexpr std::size_t kCounters = hn::MaxLanes(D64{});
// A round waits for the one before it, so several vectors of counters run side by side.
constexpr std::size_t kChains = HWY_TARGET == HWY_AVX2 ? 3 : 4;
constexpr std::size_t kBatch = 4 * kCounters * kChains;

/// Each word lies in the low half of a 64-bit lane, where MulEven reads it. High halves are junk.
struct State {
  Words word0, word1, word2, word3;
};

HWY_INLINE Words swap_halves(Words words) { return hn::Shuffle2301(words); }

HWY_INLINE void draw_batch(std::uint64_t seed, std::uint64_t counter, std::uint32_t* words) {
  const D64 d64;
  const D32 d32;
  const auto counter_mask = hn::Set(d64, UINT64_MAX / 4);  // Indices wrap at 2^64.
  std::array<State, kChains> states;
  for (std::size_t chain = 0; chain < kChains; ++chain) {
    const auto counters = hn::Iota(d64, 0) + hn::Set(d64, counter + chain * kCounters);
    const Words halves = hn::BitCast(d32, hn::And(counters, counter_mask));
    states[chain] = {halves, swap_halves(halves), hn::Zero(d32), hn::Zero(d32)};
  }
  Words key0 = hn::Set(d32, low_word(seed));
  Words key1 = hn::Set(d32, high_word(seed));
  HWY_UNROLL(10)
  for (int round = 0; round < kPhiloxRounds; ++round) {
    for (State& state : states) {
      const Words product0 =
          hn::BitCast(d32, hn::MulEven(state.word0, hn::Set(d32, kPhiloxMultiplier0)));
      const Words product1 =
          hn::BitCast(d32, hn::MulEven(state.word2, hn::Set(d32, kPhiloxMultiplier1)));
      state = {hn::Xor3(swap_halves(product1), state.word1, key0), product1,
               hn::Xor3(swap_halves(product0), state.word3, key1), product0};
    }
    key0 += hn::Set(d32, kPhiloxKeyStep0);
    key1 += hn::Set(d32, kPhiloxKeyStep1);
  }
  for (const State& state : states) {
    const auto front = hn::BitCast(d64, hn::OddEven(swap_halves(state.word1), state.word0));
    const auto back = hn::BitCast(d64, hn::OddEven(swap_halves(state.word3), state.word2));
    HWY_ALIGN std::uint64_t pairs[2 * kCounters];
    hn::StoreInterleaved2(front, back, d64, pairs);
    hwy::CopyBytes<sizeof(pairs)>(pairs, words);
    words += 4 * kCounters;
  }
}

}  // namespace

void fill_draws_kernel(std::uint64_t seed, std::uint64_t first, std::size_t count,
                       std::uint32_t* words) {
  std::array<std::uint32_t, kBatch> spare;
  for (std::size_t done = 0; done < count;) {
    const std::size_t skipped = (first + done) % 4;
    const std::size_t length = std::min(kBatch - skipped, count - done);
    draw_batch(seed, (first + done) / 4, length == kBatch ? words + done : spare.data());
    if (length != kBatch) std::copy_n(spare.data() + skipped, length, words + done);
    done += length;
  }
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void fill_draws_definition(std::uint64_t seed, std::uint64_t first, std::size_t count,
                           std::uint32_t* words) {
  for (std::size_t i = 0; i < count; ++i) words[i] = draw(seed, first + i);
}

}  // namespace

void fill_draws(std::uint64_t seed, std::uint64_t first, std::size_t count, std::uint32_t* words) {
  FEWBITS_DISPATCH(fill_draws_kernel, &fill_draws_definition)(seed, first, count, words);
}

}  // namespace fewbits::detail
#endif
