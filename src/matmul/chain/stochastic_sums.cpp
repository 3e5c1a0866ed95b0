#include "matmul/chain/stochastic_sums.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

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
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace stochastic {
namespace {

constexpr hn::ScalableTag<std::uint32_t> kWords;
constexpr hn::ScalableTag<float> kFloats;
using Words = hn::Vec<decltype(kWords)>;
constexpr std::size_t kLanes = hn::MaxLanes(kWords);

HWY_INLINE Words magnitudes_at(const float* values) {
  return hn::BitCast(kWords, hn::Abs(hn::LoadU(kFloats, values)));
}

HWY_INLINE Words bits_of(double value) {
  return hn::BitCast(kWords, hn::Set(kFloats, static_cast<float>(value)));
}

}  // namespace
}  // namespace stochastic

bool round_sums_kernel(const StochasticSums& rounding, float* sums, const float* scales,
                       std::size_t count, std::uint64_t first) {
  using namespace stochastic;  // NOLINT(*-using-namespace)
  double lower = rounding.least_normal;
  double upper = rounding.largest;
  // Among the bits of magnitudes, NaN is the largest.
  Words least = hn::Set(kWords, ~0U);
  Words most = hn::Zero(kWords);
  if (scales != nullptr) {
    for (std::size_t i = 0; i < count; i += kLanes) {
      least = hn::Min(least, magnitudes_at(scales + i));
      most = hn::Max(most, magnitudes_at(scales + i));
    }
    lower *= inverse_power_of(std::bit_cast<float>(hn::GetLane(hn::MinOfLanes(kWords, least))));
    upper *= inverse_power_of(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kWords, most))));
    least = hn::Set(kWords, ~0U);
    most = hn::Zero(kWords);
  }

  // Each draw gives way to the sum that it rounded, in case that has to be put back.
  HWY_ALIGN std::array<std::uint32_t, kChainColumns + 4> spare;
  const std::size_t skipped = first % 4;
  fill_draws(rounding.seed, first - skipped, skipped + round_up(count, kLanes), spare.data());
  std::uint32_t* const draws = &spare[skipped];
  const Words unused = hn::Set(kWords, 32 - rounding.dropped_bits);
  const Words kept = hn::Set(kWords, ~0U << rounding.dropped_bits);
  const Words one = hn::Set(kWords, 1);  // Taking it away makes a zero the largest.
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Words magnitude = magnitudes_at(sums + i);
    least = hn::Min(least, hn::Sub(magnitude, one));
    most = hn::Max(most, magnitude);
    const Words bits = hn::BitCast(kWords, hn::LoadU(kFloats, sums + i));
    const Words added = hn::Add(bits, hn::Shr(hn::LoadU(kWords, draws + i), unused));
    hn::StoreU(bits, kWords, draws + i);
    hn::StoreU(hn::BitCast(kFloats, hn::And(added, kept)), kFloats, sums + i);
  }
  const Words below = hn::Sub(bits_of(std::clamp(lower, 0x1p-126, 0x1p127)), one);
  const Words above = bits_of(upper < 0x1p-126 ? 0 : std::min(upper, 0x1p126));
  if (hn::AllFalse(kWords, hn::Or(hn::Lt(least, below), hn::Gt(most, above)))) return true;
  std::memcpy(sums, draws, round_up(count, kLanes) * sizeof(float));
  return false;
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
