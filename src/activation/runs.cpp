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

HWY_INLINE void store_gated(V result, const float* other, float* out, std::size_t at) {
  if (other != nullptr) {
    result = result * hn::LoadU(D(), other + at);
    result = quiet_where_nan(result, result);
  }
  hn::StoreU(result, D(), out + at);
}

/// `count` is a positive multiple of the lanes.
template <Activation A>
HWY_NOINLINE void whole_vectors(const float* x, const float* other, float* out, std::size_t count) {
  V current = hn::LoadU(D(), x);
  Reduced reduced = begin_main<A>(current);
  for (std::size_t at = 0; at < count; at += kLanes) {
    read_ahead(x + at, kLanes);
    const V next = hn::LoadU(D(), x + std::min(at + kLanes, count - kLanes));
    const Reduced next_reduced = begin_main<A>(next);
    store_gated(with_tail<A>(current, finish_main<A>(current, reduced)), other, out, at);
    current = next;
    reduced = next_reduced;
  }
}

#if HWY_TARGET != HWY_AVX3
/// Arguments are reduced a batch ahead, since reading single lanes of a fresh store stalls.
template <>
HWY_NOINLINE void whole_vectors<Activation::gelu>(const float* x, const float* other, float* out,
                                                  std::size_t count) {
  constexpr std::size_t kBatch = 512;
  HWY_ALIGN std::uint32_t offsets[kBatch + kLanes];
  HWY_ALIGN float rests[kBatch + kLanes];
  for (std::size_t first = 0; first < count; first += kBatch) {
    const std::size_t length = std::min(kBatch, count - first);
    for (std::size_t i = 0; i < length; i += kLanes) {
      const Reduced reduced = begin_main<Activation::gelu>(hn::LoadU(D(), x + first + i));
      const auto piece =
          hn::BitCast(DU(), reduced.shifted_n) & hn::Set(DU(), kPhiPieces.size() - 1);
      hn::Store(hn::ShiftLeft<3>(piece), DU(), offsets + i);
      hn::Store(reduced.rest, D(), rests + i);
    }
    hn::Store(hn::Zero(DU()), DU(), offsets + length);
    hn::Store(hn::Zero(D()), D(), rests + length);
    V phi = phi_piece(offsets, hn::Load(D(), rests));
    for (std::size_t i = 0; i < length; i += kLanes) {
      read_ahead(x + first + i, kLanes);
      const V next_phi = phi_piece(offsets + i + kLanes, hn::Load(D(), rests + i + kLanes));
      const V current = hn::LoadU(D(), x + first + i);
      store_gated(with_tail<Activation::gelu>(current, gelu_from_phi(current, phi)), other, out,
                  first + i);
      phi = next_phi;
    }
  }
}
#endif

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
