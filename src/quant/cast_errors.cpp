#include "quant/cast_errors.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/cast_errors.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

template <class T>
void add_squares_kernel(const T* a, const T* b, std::size_t count, Sums& sums) {
  constexpr hn::ScalableTag<double> kD;
  constexpr std::size_t kLanes = hn::MaxLanes(kD);
  const auto load = [&](const T* values) HWY_ATTR {
    if constexpr (sizeof(T) == sizeof(double)) {
      return hn::LoadU(kD, values);
    } else {
      return hn::PromoteTo(kD, hn::LoadU(hn::Rebind<T, hn::ScalableTag<double>>{}, values));
    }
  };
  std::array<hn::Vec<hn::ScalableTag<double>>, kSums / kLanes> totals;
  totals.fill(hn::Zero(kD));
  for (std::size_t i = 0; i < count; i += kSums) {
    HWY_UNROLL(8)
    for (std::size_t j = 0; j < totals.size(); ++j) {
      const auto difference = load(a + i + j * kLanes) - load(b + i + j * kLanes);
      totals[j] = totals[j] + difference * difference;
    }
  }
  for (std::size_t j = 0; j < totals.size(); ++j) hn::StoreU(totals[j], kD, &sums[j * kLanes]);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class T>
void add_squares_definition(const T* a, const T* b, std::size_t count, Sums& sums) {
  for (std::size_t i = 0; i < count; ++i) {
    const double difference = double{a[i]} - double{b[i]};
    sums[i % kSums] += difference * difference;
  }
}

/// `count` is a multiple of kSums.
template <class T>
double squared_distance(const T* a, const T* b, std::size_t count) {
  Sums sums{};
  FEWBITS_DISPATCH(add_squares_kernel<T>, &add_squares_definition<T>)(a, b, count, sums);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

template <class T>
void add_errors(const ElementRange& range, const Format& format, std::span<const float> scales,
                double* errors) {
  const CastPlan plan = make_plan(format, Round::nearest_even, Overflow::saturate);
  alignas(64) std::array<T, kRunLength> values;
  alignas(64) std::array<T, kRunLength> rounded;
  for (std::size_t done = 0; done < range.count; done += kRunLength) {
    check_interrupt();
    const std::size_t count = std::min(kRunLength, range.count - done);
    const std::size_t padded = round_up(count, kSums);
    const T* run = read_run(range.values, range.first + done, count, values.data());
    std::transform(run, run + count, values.data(), [](T x) { return std::isfinite(x) ? x : 0; });
    std::fill(values.data() + count, values.data() + padded, T{0});
    for (std::size_t i = 0; i < scales.size(); ++i) {
      cast_run(plan, CastRun<T>{values.data(), padded, CastOutput::real_values, rounded.data(),
                                scales[i], nullptr});
      errors[i] += squared_distance(values.data(), rounded.data(), padded);
    }
  }
}

}  // namespace

std::vector<double> squared_errors(const ElementRange& range, const Format& format,
                                   std::span<const float> scales) {
  constexpr std::size_t kMostParts = 256;
  const auto add = exact_in_float32(range.values.type) ? &add_errors<float> : &add_errors<double>;
  const std::size_t part = round_up(range.count / kMostParts + 1, 8 * kRunLength);
  const std::size_t parts = ceil_div(range.count, part);
  std::vector<double> errors(std::max<std::size_t>(parts, 1) * scales.size());
  parallel_for(parts, 1, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      add({range.values, range.first + i * part, std::min(part, range.count - i * part)}, format,
          scales, &errors[i * scales.size()]);
    }
  });
  for (std::size_t i = scales.size(); i < errors.size(); ++i)
    errors[i % scales.size()] += errors[i];
  errors.resize(scales.size());
  return errors;
}

}  // namespace fewbits::detail
#endif
