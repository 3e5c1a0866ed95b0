#include "measure/statistics.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "measure/statistics_kernels.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Run = std::array<double, kRunLength>;

double total(const SumLanes& lanes) { return std::accumulate(lanes.begin(), lanes.end(), 0.0); }

/// Adds up `of_run(first, count)` in an order that does not depend on the threads.
template <class Figures, class OfRun>
Figures gather_figures(std::size_t size, const OfRun& of_run) {
  constexpr std::size_t kPart = 32 * kRunLength;
  std::vector<Figures> parts(ceil_div(size, kPart));
  parallel_for(size, kPart, [&](std::size_t begin, std::size_t end) {
    for (std::size_t first = begin; first < end; first += kRunLength) {
      parts[first / kPart].add(of_run(first, std::min(kRunLength, end - first)));
    }
  });
  Figures all;
  for (const Figures& part : parts) all.add(part);
  return all;
}

template <class T>
void zero_non_finite_as(const Tensor& values) {
  std::ranges::replace_if(values.values<T>(), [](T value) { return !std::isfinite(value); }, T{0});
}

template <class T>
CastDamage damage_as(const TensorView& values, const Quantized& cast) {
  const Tensor real(ElementType::of<T>(), values.shape);
  cast.dequantize(real);
  const T* const after = real.values<T>().data();
  const auto top = static_cast<float>(cast.format().reach());
  return gather_figures<CastDamage>(values.size(), [&](std::size_t first, std::size_t count) {
    alignas(64) std::array<T, kRunLength> before;
    alignas(64) std::array<float, kRunLength> stored;
    load_stored(cast, first, count, stored.data());
    const DamageRun<T> run{read_run(values, first, count, before.data()), after + first,
                           stored.data(), top};
    const DamageTally tally = tally_damage(run, count);
    return CastDamage{total(tally.squares), tally.underflows, tally.clips, total(tally.signal)};
  });
}

}  // namespace

ValueStatistics ValueStatistics::of(const TensorView& values) {
  return gather_figures<ValueStatistics>(values.size(), [&](std::size_t first, std::size_t size) {
    Run run;
    const ValueTally tally = tally_values(read_run(values, first, size, run.data()), size);
    return ValueStatistics{.count = size,
                           .nan_count = tally.nans,
                           .inf_count = tally.non_finite - tally.nans,
                           .zero_count = tally.zeros,
                           .min = std::ranges::min(tally.min),
                           .max = std::ranges::max(tally.max),
                           .sum = total(tally.sum),
                           .sum_of_squares = total(tally.squares)};
  });
}

void ValueStatistics::add(const ValueStatistics& other) {
  count += other.count;
  nan_count += other.nan_count;
  inf_count += other.inf_count;
  zero_count += other.zero_count;
  min = std::min(min, other.min);
  max = std::max(max, other.max);
  sum += other.sum;
  sum_of_squares += other.sum_of_squares;
}

double ValueStatistics::largest_magnitude() const { return std::max({0.0, -min, max}); }
double ValueStatistics::mean() const { return sum / static_cast<double>(finite_count()); }
double ValueStatistics::rms() const {
  return std::sqrt(sum_of_squares / static_cast<double>(finite_count()));
}

CastDamage CastDamage::of(const TensorView& values, const Quantized& cast) {
  return exact_in_float32(values.type) ? damage_as<float>(values, cast)
                                       : damage_as<double>(values, cast);
}

void CastDamage::add(const CastDamage& other) {
  squared_error += other.squared_error;
  underflow_count += other.underflow_count;
  clip_count += other.clip_count;
  squared_values += other.squared_values;
}

double CastDamage::snr_db(const ValueStatistics& values) const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (squared_error == 0) return kInfinity;
  if (!std::isfinite(squared_error)) return -kInfinity;
  return 10 * std::log10(values.sum_of_squares / squared_error);
}

void zero_non_finite(const Tensor& values) {
  if (values.type == ElementType::of<float>()) return zero_non_finite_as<float>(values);
  zero_non_finite_as<double>(values);
}

}  // namespace fewbits::detail
