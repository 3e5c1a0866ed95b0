#include "quant/cast_errors.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "cast/kernels.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/cast_errors.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_decoder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

using Doubles = hn::ScalableTag<double>;
using DF = hn::ScalableTag<float>;
using L = LaneBits<DF>;

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_finite(Tag tag, const hn::TFromD<Tag>* values) {
  const auto x = hn::LoadU(tag, values);
  return hn::IfThenElseZero(hn::Abs(x) < hn::Set(tag, INFINITY), x);
}

/// As many elements as a vector has floats.
using WideLanes = std::array<hn::Vec<Doubles>, 2>;

HWY_INLINE WideLanes as_doubles(L::Values x) {
  const hn::Half<DF> half;
  return {hn::PromoteTo(Doubles{}, hn::LowerHalf(half, x)),
          hn::PromoteTo(Doubles{}, hn::UpperHalf(half, x))};
}
HWY_INLINE WideLanes finite_doubles(const float* values) {
  return as_doubles(load_finite(DF{}, values));
}
HWY_INLINE WideLanes finite_doubles(const double* values) {
  return {load_finite(Doubles{}, values), load_finite(Doubles{}, values + hn::Lanes(Doubles{}))};
}

HWY_INLINE WideLanes differences(const WideLanes& a, const WideLanes& b) {
  return {a[0] - b[0], a[1] - b[1]};
}

/// Of `terms(i)`, the WideLanes of the elements from i on.
template <class Terms>
HWY_INLINE void sum_squares(std::size_t count, Sums& sums, const Terms& terms) {
  constexpr std::size_t kLanes = hn::MaxLanes(Doubles{});
  std::array<hn::Vec<Doubles>, kSums / kLanes> totals;
  totals.fill(hn::Zero(Doubles{}));
  for (std::size_t i = 0; i < count; i += kSums) {
    HWY_UNROLL(4)
    for (std::size_t j = 0; j < totals.size(); j += 2) {
      const WideLanes values = terms(i + j * kLanes);
      totals[j] = totals[j] + values[0] * values[0];
      totals[j + 1] = totals[j + 1] + values[1] * values[1];
    }
  }
  for (std::size_t j = 0; j < totals.size(); ++j) {
    hn::StoreU(totals[j], Doubles{}, &sums[j * kLanes]);
  }
}

// Each of these gives the format's nearest value. If it is symmetric, it takes magnitudes.

class NearestFloat {
 public:
  static constexpr bool kSymmetric = true;

  HWY_INLINE explicit NearestFloat(const Format& format)
      : most_(hn::Set(DF{}, decode_value(format, format.max_code()))),
        first_normal_(L::power(format.min_exponent())),
        to_addend_(L::values_of(L::power(L::kMan - format.man()))) {}

  HWY_INLINE L::Values operator()(L::Values x) const {
    x = hn::Min(x, most_);
    const auto binade = L::values_of(L::max(L::bits_of(x) & L::infinity(), first_normal_));
    return hn::NegMulAdd(binade, to_addend_, hn::MulAdd(binade, to_addend_, x));
  }

 private:
  L::Values most_;
  L::Bits first_normal_;
  L::Values to_addend_;
};

class NearestInteger {
 public:
  static constexpr bool kSymmetric = false;

  HWY_INLINE explicit NearestInteger(const Format& format)
      : step_(L::values_of(L::power(format.min_exponent() - format.man()))),
        least_(step_ * hn::Set(DF{}, static_cast<float>(cast_range(format).least))),
        most_(step_ * hn::Set(DF{}, static_cast<float>(cast_range(format).most))),
        addend_(step_ * hn::Set(DF{}, 0x1.8p23F)) {}

  HWY_INLINE L::Values operator()(L::Values x) const {
    return (hn::Min(hn::Max(x, least_), most_) + addend_) - addend_;
  }

 private:
  L::Values step_;
  L::Values least_;
  L::Values most_;
  L::Values addend_;
};

class NearestInTable {
 public:
  static constexpr bool kSymmetric = false;

  HWY_INLINE explicit NearestInTable(const Format& format) : table_(format.table().data()) {
    for (std::size_t i = 1; i < middles_.size(); ++i) middles_[i] = (table_[i - 1] + table_[i]) / 2;
  }

  HWY_INLINE L::Values operator()(L::Values x) const {
    L::Values nearest = hn::Set(DF{}, table_[0]);
    HWY_UNROLL(15)
    for (std::size_t i = 1; i < Format::kTableSize; ++i) {
      nearest = hn::IfThenElse(x > hn::Set(DF{}, middles_[i]), hn::Set(DF{}, table_[i]), nearest);
    }
    return nearest;
  }

 private:
  const float* table_;
  std::array<float, Format::kTableSize> middles_{};
};

template <class Nearest>
HWY_INLINE L::Values load_for(const float* values) {
  const L::Values x = load_finite(DF{}, values);
  return Nearest::kSymmetric ? hn::Abs(x) : x;
}

template <class Nearest>
void sum_errors(const Format& format, std::span<const float> run, float scale, Sums& sums) {
  const Nearest nearest(format);
  const L::Values scales = hn::Set(DF{}, scale);
  sum_squares(run.size(), sums, [&](std::size_t i) HWY_ATTR {
    const L::Values x = load_for<Nearest>(&run[i]);
    return differences(as_doubles(x), as_doubles(nearest(x / scales) * scales));
  });
}

/// Each scale has a lane, so a short run costs no more for each element than a long one.
template <class Nearest>
void add_rough_errors(const Format& format, std::span<const float> run,
                      std::span<const float> scales, double* errors) {
  constexpr std::size_t kLanes = hn::MaxLanes(DF{});
  HWY_ALIGN std::array<float, kRunLength> values;
  const std::size_t count = run.size();
  for (std::size_t i = 0; i < count; i += kLanes) {
    hn::Store(load_for<Nearest>(&run[i]), DF{}, &values[i]);
  }
  const Nearest nearest(format);
  for (std::size_t first = 0; first < scales.size(); first += kLanes) {
    const std::size_t used = std::min(kLanes, scales.size() - first);
    HWY_ALIGN std::array<float, kLanes> lanes;
    HWY_UNROLL(1)
    for (std::size_t i = 0; i < kLanes; ++i) lanes[i] = scales[first + std::min(i, used - 1)];
    const L::Values inverse = hn::Set(DF{}, 1) / hn::Load(DF{}, lanes.data());
    // Eight sums hide the wait for each, and keep it within kRoughSum.
    std::array<L::Values, 8> sums;
    sums.fill(hn::Zero(DF{}));
    for (std::size_t i = 0; i < count; i += sums.size()) {
      HWY_UNROLL(8)
      for (std::size_t k = 0; k < sums.size(); ++k) {
        const L::Values quotient = hn::Set(DF{}, values[i + k]) * inverse;
        const L::Values error = quotient - nearest(quotient);
        sums[k] = hn::MulAdd(error, error, sums[k]);
      }
    }
    for (std::size_t k = 1; k < sums.size(); ++k) sums[0] += sums[k];
    hn::Store(sums[0], DF{}, lanes.data());
    HWY_UNROLL(1)
    for (std::size_t i = 0; i < used; ++i) errors[first + i] += lanes[i];
  }
}

}  // namespace

void rough_errors_kernel(const Format& format, std::span<const float> run,
                         std::span<const float> scales, double* errors) {
  if (format.is_table()) return add_rough_errors<NearestInTable>(format, run, scales, errors);
  if (format.is_integer()) return add_rough_errors<NearestInteger>(format, run, scales, errors);
  add_rough_errors<NearestFloat>(format, run, scales, errors);
}

/// Casts and sums in one pass. False for a format whose cast takes more than an addition.
bool errors_kernel(const CastPlan& plan, std::span<const float> run, float scale, Sums& sums) {
  if (plan.format.is_integer()) {
    sum_errors<NearestInteger>(plan.format, run, scale, sums);
    return true;
  }
  const bool adds = plan.format.is_floating() && lanes_can_cast<float>(plan) &&
                    best_casting_method<float>(plan) == LaneMethod::by_addition &&
                    !needs_exact_quotients(plan);
  if (adds) sum_errors<NearestFloat>(plan.format, run, scale, sums);
  return adds;
}

template <class T>
void distance_kernel(const T* a, const T* b, std::size_t count, Sums& sums) {
  const hn::Rebind<T, Doubles> narrow;
  sum_squares(count, sums, [&](std::size_t i) HWY_ATTR {
    // A cast may have overflowed, and that counts.
    const WideLanes cast{widened(Doubles{}, hn::LoadU(narrow, b + i)),
                         widened(Doubles{}, hn::LoadU(narrow, b + i + hn::Lanes(narrow)))};
    return differences(finite_doubles(a + i), cast);
  });
}

template <class T>
void keep_finite_kernel(std::span<const T> run, T* out) {
  const hn::ScalableTag<T> d;
  for (std::size_t i = 0; i < run.size(); i += hn::Lanes(d)) {
    hn::StoreU(load_finite(d, &run[i]), d, out + i);
  }
}

template <class T>
void excess_kernel(std::span<const T> run, double limit, Sums& sums) {
  sum_squares(run.size(), sums, [&](std::size_t i) HWY_ATTR {
    WideLanes values = finite_doubles(&run[i]);
    for (auto& x : values) x = hn::Max(hn::Abs(x) - hn::Set(Doubles{}, limit), hn::Zero(Doubles{}));
    return values;
  });
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class T>
void keep_finite_definition(std::span<const T> run, T* out) {
  std::ranges::transform(run, out, [](T x) { return std::isfinite(x) ? x : 0; });
}

template <class T>
void distance_definition(const T* a, const T* b, std::size_t count, Sums& sums) {
  for (std::size_t i = 0; i < count; ++i) {
    const double difference = double{a[i]} - double{b[i]};
    sums[i % kSums] += difference * difference;
  }
}

template <class T>
void excess_definition(std::span<const T> run, double limit, Sums& sums) {
  for (std::size_t i = 0; i < run.size(); ++i) {
    const double excess = std::isfinite(run[i]) ? std::max(std::fabs(run[i]) - limit, 0.0) : 0;
    sums[i % kSums] += excess * excess;
  }
}

template <class T>
double squared_error_of(const Format& format, std::span<const T> run, float scale) {
  const CastPlan plan = make_plan(format, Round::nearest_even, Overflow::saturate);
  Sums sums{};
  if constexpr (std::is_same_v<T, float>) {
    using Kernel = bool (*)(const CastPlan&, std::span<const float>, float, Sums&);
    const Kernel kernel = FEWBITS_DISPATCH(errors_kernel, Kernel{});
    if (kernel != nullptr && kernel(plan, run, scale, sums)) {
      return std::accumulate(sums.begin(), sums.end(), 0.0);
    }
  }
  alignas(64) std::array<T, kRunLength> values;
  alignas(64) std::array<T, kRunLength> cast;
  FEWBITS_DISPATCH(keep_finite_kernel<T>, &keep_finite_definition<T>)(run, values.data());
  cast_run(plan, CastRun<T>{values.data(), run.size(), CastOutput::real_values, cast.data(), scale,
                            nullptr});
  FEWBITS_DISPATCH(distance_kernel<T>, &distance_definition<T>)
  (values.data(), cast.data(), run.size(), sums);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

/// Without vectors there is no quicker way than the exact one.
void rough_errors_definition(const Format& format, std::span<const float> run,
                             std::span<const float> scales, double* errors) {
  for (const float scale : scales)
    *errors++ += squared_error_of(format, run, scale) / scale / scale;
}

/// Has `add(run, totals)` add each `padded_run`'s part to `width` totals, on every thread.
template <class T>
std::vector<double> summed_over_runs(const ElementRange& range, std::size_t width,
                                     FunctionRef<void(std::span<const T>, double*)> add) {
  constexpr std::size_t kMostParts = 256;
  const std::size_t part = round_up(range.count / kMostParts + 1, 8 * kRunLength);
  const std::size_t parts = ceil_div(range.count, part);
  std::vector<double> totals(std::max<std::size_t>(parts, 1) * width);
  parallel_for(parts, 1, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<T, kRunLength> buffer;
    for (std::size_t done = begin * part; done < std::min(end * part, range.count);
         done += kRunLength) {
      check_interrupt();
      add(padded_run(range, done, buffer.data()), &totals[done / part * width]);
    }
  });
  for (std::size_t i = width; i < totals.size(); ++i) totals[i % width] += totals[i];
  totals.resize(width);
  return totals;
}

template <class T>
std::vector<double> squared_errors_as(const ElementRange& range, const Format& format,
                                      std::span<const float> scales) {
  const auto add = [&](std::span<const T> run, double* errors) {
    for (const float scale : scales) *errors++ += squared_error_of(format, run, scale);
  };
  return summed_over_runs<T>(range, scales.size(), add);
}

}  // namespace

template <class T>
std::span<const T> padded_run(const ElementRange& range, std::size_t done, T* buffer) {
  const std::size_t count = std::min(kRunLength, range.count - done);
  const std::size_t padded = round_up(count, kSums);
  const T* run = read_run(range.values, range.first + done, count, buffer);
  if (padded == count) return {run, count};
  if (run != buffer) std::copy_n(run, count, buffer);
  std::fill(buffer + count, buffer + padded, T{0});
  return {buffer, padded};
}

template std::span<const float> padded_run(const ElementRange&, std::size_t, float*);

std::vector<double> squared_errors(const ElementRange& range, const Format& format,
                                   std::span<const float> scales) {
  return exact_in_float32(range.values.type) ? squared_errors_as<float>(range, format, scales)
                                             : squared_errors_as<double>(range, format, scales);
}

template <class T>
double squared_excess(const ElementRange& range, double limit) {
  const auto add = [&](std::span<const T> run, double* total) {
    Sums sums{};
    FEWBITS_DISPATCH(excess_kernel<T>, &excess_definition<T>)(run, limit, sums);
    *total += std::accumulate(sums.begin(), sums.end(), 0.0);
  };
  return summed_over_runs<T>(range, 1, add)[0];
}

template double squared_excess<float>(const ElementRange&, double);
template double squared_excess<double>(const ElementRange&, double);

std::vector<double> rough_errors(const ElementRange& range, const Format& format,
                                 std::span<const float> scales) {
  const auto add = [&](std::span<const float> run, double* errors) {
    FEWBITS_DISPATCH(rough_errors_kernel, &rough_errors_definition)
    (format, run, scales, errors);
  };
  return summed_over_runs<float>(range, scales.size(), add);
}

}  // namespace fewbits::detail
#endif
