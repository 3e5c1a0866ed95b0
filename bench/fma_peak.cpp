// Prints how many float32 multiply-adds a second one core can do: the limit for every product.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Returns the multiply-adds done. The chains are independent, and enough to hide the latency.
std::size_t spin(std::size_t steps, volatile float& sink) {
  constexpr std::size_t kChains = HWY_TARGET == HWY_AVX2 ? 12 : 24;
  const hn::ScalableTag<float> d;
  const auto factor = hn::Set(d, sink);
  std::array<hn::Vec<decltype(d)>, kChains> sums;
  for (auto& sum : sums) sum = hn::Set(d, sink);
  for (std::size_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (auto& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  for (const auto& sum : sums) sink = hn::GetLane(hn::SumOfLanes(d, sum));
  return steps * kChains * hn::Lanes(d);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {

std::size_t spin_scalar(std::size_t steps, volatile float& sink) {
  for (std::size_t step = 0; step < steps; ++step) sink = std::fma(sink, 0.5F, 1.0F);
  return steps;
}

double multiply_adds_per_second() {
  constexpr std::size_t kSteps = 500'000;
  volatile float sink = 1;
  const auto start = std::chrono::steady_clock::now();
  const std::size_t done = FEWBITS_DISPATCH(spin, &spin_scalar)(kSteps, sink);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  return static_cast<double>(done) / taken.count();
}

}  // namespace fewbits::detail

int main() {
  double best = 0;
  for (int turn = 0; turn < 50; ++turn) {
    best = std::max(best, fewbits::detail::multiply_adds_per_second());
  }
  fmt::print("{}\n", best);
}
#endif
