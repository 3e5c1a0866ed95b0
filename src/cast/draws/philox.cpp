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

constexpr hn::ScalableTag<std::uint32_t> kPhiloxWords;
constexpr hn::ScalableTag<std::uint64_t> kPhiloxPairs;
/// Each word lies in the low half of a 64-bit lane, where MulEven reads it.
using Words = hn::Vec<decltype(kPhiloxWords)>;

constexpr std::size_t kCounters = hn::MaxLanes(kPhiloxPairs);
// A round waits for the one before it, so several vectors of counters run side by side.
constexpr std::size_t kChains = HWY_TARGET == HWY_AVX2 ? 3 : 4;
constexpr std::size_t kBatch = 4 * kCounters * kChains;
// A product's high half meets this round's key, and its low half the next round's. So one XOR of
// the whole product applies two keys, which pays where there is no XOR of three.
constexpr bool kKeysInPairs = HWY_TARGET != HWY_AVX3;

HWY_INLINE Words broadcast(std::uint32_t word) { return hn::Set(kPhiloxWords, word); }

HWY_INLINE Words swap_halves(Words words) { return hn::Shuffle2301(words); }

HWY_INLINE Words times(Words word, std::uint32_t multiplier) {
  return hn::BitCast(kPhiloxWords, hn::MulEven(word, broadcast(multiplier)));
}

/// The counters share their high word, which makes parts of the first rounds constant. The last
/// batch goes to `last`.
HWY_NOINLINE void draw_batches(std::uint64_t seed, std::uint64_t counter, std::size_t batches,
                               std::uint32_t* out, std::uint32_t* last) {
  std::array<std::array<Words, 2>, kPhiloxRounds> keys;
  const std::array<Words, 2> steps{broadcast(kPhiloxKeyStep0), broadcast(kPhiloxKeyStep1)};
  keys[0] = {broadcast(low_word(seed)), broadcast(high_word(seed))};
  HWY_UNROLL(18)
  for (std::size_t i = 2; i < 2 * kPhiloxRounds; ++i) {
    keys[i / 2][i % 2] = keys[i / 2 - 1][i % 2] + steps[i % 2];
  }
  const std::uint64_t constant =
      std::uint64_t{kPhiloxMultiplier0} * (high_word(counter) ^ low_word(seed));
  keys[1][1] ^= broadcast(high_word(constant));
  keys[2][1] ^= broadcast(low_word(constant));
  HWY_UNROLL(8)
  for (std::size_t i = 4; kKeysInPairs && i < 2 * kPhiloxRounds; i += i % 2 == 0 ? 1 : 3) {
    keys[i / 2][i % 2] = hn::OddEven(keys[i / 2][i % 2], keys[i / 2 + 1][i % 2]);
  }
  // Even lanes take the first half of the counters, so that the draws interleave within blocks.
  HWY_ALIGN std::array<std::uint32_t, 2 * kCounters> order{};
  for (std::uint32_t i = 0; i < kCounters; ++i) order[2 * i] = i / 2 + i % 2 * (kCounters / 2);
  Words next = hn::Load(kPhiloxWords, order.data()) + broadcast(low_word(counter));
  for (; batches > 0; --batches) {
    std::array<std::array<Words, 4>, kChains> states;
    asm volatile("" : "+m"(keys));  // The registers are for the states.
    if (batches == 1) out = last;
    HWY_UNROLL(4)
    for (auto& [w0, w1, w2, w3] : states) {
      const Words first = times(next, kPhiloxMultiplier0);
      w1 = times(hn::Xor(swap_halves(first), keys[0][1]), kPhiloxMultiplier1);
      w0 = hn::Xor(swap_halves(w1), keys[1][0]);
      w2 = hn::Xor(first, keys[1][1]);
      w3 = hn::Zero(kPhiloxWords);
      next += broadcast(kCounters);
    }
    HWY_UNROLL(8)
    for (std::size_t round = 2; round < kPhiloxRounds; ++round) {
      HWY_UNROLL(4)
      for (auto& [w0, w1, w2, w3] : states) {
        Words product0 = times(w0, kPhiloxMultiplier0);
        Words product1 = times(w2, kPhiloxMultiplier1);
        if constexpr (kKeysInPairs) {
          if (round % 2 == 0) {
            product1 = hn::Xor(product1, keys[round][0]);
            product0 = hn::Xor(product0, keys[round][1]);
          }
          w0 = hn::Xor(w1, swap_halves(product1));
          w2 = hn::Xor(w3, swap_halves(product0));
        } else {
          w0 = hn::Xor3(w1, keys[round][0], swap_halves(product1));
          w2 = hn::Xor3(w3, keys[round][1], swap_halves(product0));
        }
        w1 = product1;
        w3 = product0;
#if HWY_ARCH_X86
        // Or GCC reorders the chains, and runs out of registers.
        asm volatile("" : "+v"(w0.raw), "+v"(w2.raw), "+v"(w1.raw), "+v"(w3.raw));
#endif
      }
    }
    HWY_UNROLL(4)
    for (const auto& [w0, w1, w2, w3] : states) {
      const auto front = hn::BitCast(kPhiloxPairs, hn::OddEven(swap_halves(w1), w0));
      const auto back = hn::BitCast(kPhiloxPairs, hn::OddEven(swap_halves(w3), w2));
      const auto lower = hn::InterleaveLower(kPhiloxPairs, front, back);
      const auto upper = hn::InterleaveUpper(kPhiloxPairs, front, back);
      hn::StoreU(hn::BitCast(kPhiloxWords, lower), kPhiloxWords, out);
      hn::StoreU(hn::BitCast(kPhiloxWords, upper), kPhiloxWords, out + 2 * kCounters);
      out += 4 * kCounters;
    }
  }
}

}  // namespace

void fill_draws_kernel(std::uint64_t seed, std::uint64_t first, std::size_t count,
                       std::uint32_t* words) {
  constexpr std::uint64_t kUntilCarry = std::uint64_t{4} << 32;
  std::array<std::uint32_t, kBatch> spare;
  while (count > 0) {
    const std::size_t skipped = first % 4;
    std::size_t length = std::min<std::uint64_t>(count, kUntilCarry - first % kUntilCarry);
    if (skipped != 0) length = std::min(length, kBatch - skipped);
    const std::size_t before_last = (length - 1) / kBatch * kBatch;
    const bool whole = length % kBatch == 0;
    draw_batches(seed, first / 4, before_last / kBatch + 1, words,
                 whole ? words + before_last : spare.data());
    if (!whole) std::copy_n(spare.data() + skipped, length - before_last, words + before_last);
    first += length;
    count -= length;
    words += length;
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
