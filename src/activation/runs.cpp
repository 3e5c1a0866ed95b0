#include "activation/runs.hpp"

#include <algorithm>

#include "activation/definition.hpp"
#include "cast/lanes/read_ahead.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "activation/runs.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "activation/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace activation {
namespace {

/// `count` is a positive multiple of the lanes.
template <Activation A>
HWY_NOINLINE void whole_vectors(const float* x, const float* other, float* out, std::size_t count) {
  // Offsets are stored a batch ahead, since reading single lanes of a fresh store stalls.
  constexpr std::size_t kBatch = 512;
  HWY_ALIGN std::uint32_t offsets[kBatch];
  V current = hn::LoadU(D(), x);
  Reduced reduced = begin_main<A>(current);
  for (std::size_t first = 0; first < count; first += kBatch) {
    const std::size_t end = std::min(first + kBatch, count);
    if constexpr (A == Activation::gelu && kLoadsRows) {
      for (std::size_t at = first; at < end; at += kLanes) {
        hn::Store(row_offsets(hn::LoadU(D(), x + at)), DU(), offsets + (at - first));
      }
    }
    for (std::size_t at = first; at < end; at += kLanes) {
      read_ahead(x + at, kLanes);
      const V next = hn::LoadU(D(), x + std::min(at + kLanes, count - kLanes));
      const Reduced next_reduced = begin_main<A>(next);
      V result = finish<A>(current, reduced, offsets + (at - first));
      if (other != nullptr) {
        result = result * hn::LoadU(D(), other + at);
        result = quiet_where_nan(result, result);
      }
      hn::StoreU(result, D(), out + at);
      current = next;
      reduced = next_reduced;
    }
  }
}

}  // namespace
}  // namespace activation

void activation_kernel(Activation which, const float* x, const float* other, float* out,
                       std::size_t count) {
  using activation::kLanes;
  using activation::whole_vectors;
  constexpr std::array kLoops{&whole_vectors<Activation::gelu>,
                              &whole_vectors<Activation::gelu_tanh>,
                              &whole_vectors<Activation::gelu_quick>,
                              &whole_vectors<Activation::silu>, &whole_vectors<Activation::relu>};
  const auto loop = kLoops.at(static_cast<std::size_t>(which));
  const std::size_t rest = count % kLanes;
  const std::size_t whole = count - rest;
  if (whole > 0) loop(x, other, out, whole);
  if (rest == 0) return;

  float padded[kLanes] = {};
  float padded_other[kLanes] = {};
  std::copy_n(x + whole, rest, padded);
  if (other != nullptr) std::copy_n(other + whole, rest, padded_other);
  loop(padded, other != nullptr ? padded_other : nullptr, padded, kLanes);
  std::copy_n(padded, rest, out + whole);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void each_by_definition(Activation activation, const float* x, const float* other, float* out,
                        std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    out[i] = other != nullptr ? gated_definition(activation, x[i], other[i])
                              : activation_definition(activation, x[i]);
  }
}

}  // namespace

void activate_run(Activation activation, const float* x, float* out, std::size_t count) {
  activate_gated_run(activation, x, nullptr, out, count);
}

void activate_gated_run(Activation activation, const float* x, const float* other, float* out,
                        std::size_t count) {
  FEWBITS_DISPATCH(activation_kernel, &each_by_definition)(activation, x, other, out, count);
}

}  // namespace fewbits::detail
#endif
