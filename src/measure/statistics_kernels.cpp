#include "measure/statistics_kernels.hpp"

#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "measure/statistics_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// These take a multiple of kSumLanes elements.

void tally_values_kernel(const double* values, std::size_t count, ValueTally& tally) {
  const hn::CappedTag<double, kSumLanes> d;
  const auto infinity = hn::Set(d, std::numeric_limits<double>::infinity());
  std::size_t numbers = 0;
  std::size_t finites = 0;
  std::size_t zeros = 0;
  for (std::size_t lane = 0; lane < kSumLanes; lane += hn::Lanes(d)) {
    auto min = infinity;
    auto max = hn::Neg(infinity);
    auto sum = hn::Zero(d);
    auto squares = hn::Zero(d);
    for (std::size_t i = lane; i < count; i += kSumLanes) {
      const auto value = hn::LoadU(d, values + i);
      const auto finite = hn::Lt(hn::Abs(value), infinity);
      const auto term = hn::IfThenElseZero(finite, value);
      numbers += hn::CountTrue(d, hn::Eq(value, value));
      finites += hn::CountTrue(d, finite);
      zeros += hn::CountTrue(d, hn::Eq(value, hn::Zero(d)));
      min = hn::IfThenElse(hn::And(finite, hn::Lt(value, min)), value, min);
      max = hn::IfThenElse(hn::And(finite, hn::Gt(value, max)), value, max);
      sum = hn::Add(sum, term);
      squares = hn::Add(squares, hn::Mul(term, term));
    }
    hn::StoreU(min, d, &tally.min[lane]);
    hn::StoreU(max, d, &tally.max[lane]);
    hn::StoreU(sum, d, &tally.sum[lane]);
    hn::StoreU(squares, d, &tally.squares[lane]);
  }
  tally.nans = count - numbers;
  tally.non_finite = count - finites;
  tally.zeros = zeros;
}

template <class D, class T>
HWY_INLINE hn::Vec<D> load_as(D d, const T* values) {
  if constexpr (sizeof(T) == sizeof(hn::TFromD<D>)) {
    return hn::LoadU(d, values);
  } else {
    return hn::PromoteTo(d, hn::LoadU(hn::Rebind<T, D>{}, values));
  }
}

template <class T>
void tally_damage_kernel(const DamageRun<T>& run, std::size_t count, DamageTally& tally) {
  const hn::CappedTag<T, kSumLanes> d;
  const auto zero = hn::Zero(d);
  const auto slack = hn::Set(d, static_cast<T>(kClipSlack));
  const auto top = hn::Set(d, run.top);
  std::size_t underflows = 0;
  std::size_t clips = 0;
  for (std::size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto before = hn::Abs(hn::LoadU(d, run.before + i));
    const auto after = hn::Abs(hn::LoadU(d, run.after + i));
    const auto shrunk = hn::Gt(hn::Mul(before, slack), after);
    const auto clipped = hn::And(hn::Ge(hn::Abs(load_as(d, run.stored + i)), top), shrunk);
    underflows += hn::CountTrue(d, hn::AndNot(hn::Eq(before, zero), hn::Eq(after, zero)));
    clips += hn::CountTrue(d, hn::Or(clipped, hn::Not(hn::IsFinite(after))));
  }
  tally.underflows = underflows;
  tally.clips = clips;

  const hn::CappedTag<double, kSumLanes> wide;
  for (std::size_t lane = 0; lane < kSumLanes; lane += hn::Lanes(wide)) {
    auto signal = hn::Zero(wide);
    auto squares = hn::Zero(wide);
    for (std::size_t i = lane; i < count; i += kSumLanes) {
      const auto before = load_as(wide, run.before + i);
      const auto error = hn::Sub(load_as(wide, run.after + i), before);
      signal = hn::Add(signal, hn::Mul(before, before));
      squares = hn::Add(squares, hn::Mul(error, error));
    }
    hn::StoreU(signal, wide, &tally.signal[lane]);
    hn::StoreU(squares, wide, &tally.squares[lane]);
  }
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void tally_values_definition(const double* values, std::size_t count, ValueTally& tally) {
  for (std::size_t i = 0; i < count; ++i) {
    const double value = values[i];
    const std::size_t lane = i % kSumLanes;
    if (std::isnan(value)) ++tally.nans;
    if (value == 0) ++tally.zeros;
    if (!std::isfinite(value)) {
      ++tally.non_finite;
      continue;
    }
    if (value < tally.min[lane]) tally.min[lane] = value;
    if (value > tally.max[lane]) tally.max[lane] = value;
    tally.sum[lane] += value;
    tally.squares[lane] += value * value;
  }
}

template <class T>
void tally_damage_definition(const DamageRun<T>& run, std::size_t count, DamageTally& tally) {
  for (std::size_t i = 0; i < count; ++i) {
    const double before = run.before[i];
    const double after = run.after[i];
    tally.squares[i % kSumLanes] += (after - before) * (after - before);
    tally.signal[i % kSumLanes] += before * before;
    const bool shrunk =
        std::abs(run.before[i]) * static_cast<T>(kClipSlack) > std::abs(run.after[i]);
    if (after == 0 && before != 0) ++tally.underflows;
    if (!std::isfinite(after) || (std::abs(run.stored[i]) >= run.top && shrunk)) ++tally.clips;
  }
}

}  // namespace

ValueTally tally_values(const double* values, std::size_t count) {
  ValueTally tally;
  tally.min.fill(std::numeric_limits<double>::infinity());
  tally.max.fill(-std::numeric_limits<double>::infinity());
  const std::size_t whole = count - count % kSumLanes;
  FEWBITS_DISPATCH(tally_values_kernel, &tally_values_definition)(values, whole, tally);
  tally_values_definition(values + whole, count - whole, tally);
  return tally;
}

template <class T>
DamageTally tally_damage(const DamageRun<T>& run, std::size_t count) {
  DamageTally tally;
  const std::size_t whole = count - count % kSumLanes;
  FEWBITS_DISPATCH(tally_damage_kernel<T>, &tally_damage_definition<T>)(run, whole, tally);
  const DamageRun<T> rest{run.before + whole, run.after + whole, run.stored + whole, run.top};
  tally_damage_definition(rest, count - whole, tally);
  return tally;
}

template DamageTally tally_damage(const DamageRun<float>&, std::size_t);
template DamageTally tally_damage(const DamageRun<double>&, std::size_t);

}  // namespace fewbits::detail
#endif
