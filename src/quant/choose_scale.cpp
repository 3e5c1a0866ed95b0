#include "fewbits/choose_scale.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <limits>
#include <utility>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/serial.hpp"
#include "format/names.hpp"
#include "quant/cast_errors.hpp"
#include "quant/magnitudes.hpp"
#include "quant/scale_rules.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

using namespace detail;

/// The least power of two under which nothing is clipped, within float32's range.
float power_to_fit(double largest, double target) {
  if (largest == 0) return 1;
  int exponent = std::clamp(std::ilogb(largest) - std::ilogb(target), -149, 127);
  if (exponent < 127 && two_to_the(exponent) * target < largest) ++exponent;
  return static_cast<float>(two_to_the(exponent));
}

/// The scale with the least error among those tried; of equal ones, the first.
class Search {
 public:
  Search(const ElementRange& range, const Format& format, float start)
      : range_(range), format_(format), best_(start) {
    try_between(start, start, 1);
  }

  [[nodiscard]] float best() const { return best_; }

  /// Tries a finer grid, `reach` to either side, around each of the `count` best scales so far.
  void refine(std::size_t count, double reach) {
    std::ranges::sort(tried_);
    for (std::size_t i = 0; i < std::min(count, tried_.size()); ++i) {
      try_between(tried_[i].second * (1 - reach), tried_[i].second * (1 + reach), 9);
    }
  }

  /// Tries `steps` evenly spaced scales, from `high` down to just above `low`.
  void try_between(double low, double high, int steps) {
    std::vector<float> scales;
    for (int i = 0; i < steps; ++i) {
      const double scale = high - (high - low) * i / steps;
      scales.push_back(static_cast<float>(std::clamp<double>(scale, FLT_TRUE_MIN, FLT_MAX)));
    }
    const std::vector<double> errors = squared_errors(range_, format_, scales);
    for (std::size_t i = 0; i < scales.size(); ++i) {
      tried_.emplace_back(errors[i], scales[i]);
      if (errors[i] < least_error_) {
        least_error_ = errors[i];
        best_ = scales[i];
      }
    }
  }

  /// False once clipping alone costs as much as the best scale does: smaller ones clip even more.
  [[nodiscard]] bool can_improve_below(double scale) const {
    const double limit = scale * std::max(format_.max(), -format_.lowest());
    double clipped = 0;
    const auto exceeds = [&](double value) {
      const double excess = std::fabs(value) - limit;
      if (excess > 0 && std::isfinite(excess)) clipped += excess * excess;
      return clipped >= least_error_;
    };
    std::array<double, kRunLength> buffer;
    for (std::size_t done = 0; done < range_.count; done += kRunLength) {
      const std::size_t count = std::min(kRunLength, range_.count - done);
      const double* run = read_run(range_.values, range_.first + done, count, buffer.data());
      if (std::any_of(run, run + count, exceeds)) return false;
    }
    return scale >= FLT_TRUE_MIN;
  }

 private:
  const ElementRange& range_;
  const Format& format_;
  std::vector<std::pair<double, float>> tried_;  ///< Error and scale.
  float best_;
  double least_error_ = std::numeric_limits<double>::infinity();
};

/// A scale above `fitting` has only coarser steps to offer, so the search goes down from there.
float least_error_power(const ElementRange& range, const Format& format, float fitting) {
  Search search(range, format, fitting);
  for (int down = 1; search.can_improve_below(fitting * two_to_the(-down)); ++down) {
    search.try_between(0, fitting * two_to_the(-down), 1);
  }
  return search.best();
}

/// The error is jagged in the scale, the more so the fewer the values. So each octave gets a grid,
/// and the best points finer ones.
float least_error_scale(const ElementRange& range, const Format& format, float fitting,
                        float power) {
  const int steps = range.count <= 4096 ? 128 : 64;
  Search search(range, format, fitting);
  search.try_between(power, power, 1);
  for (int down = -1; search.can_improve_below(fitting * two_to_the(-down)); ++down) {
    const double high = fitting * two_to_the(-down);
    search.try_between(high / 2, high, steps);
  }
  search.refine(4, 1.0 / steps);
  search.refine(1, 0.2 / steps);
  return search.best();
}

float fitting_scale(double largest, const CastPlan& plan, bool power_of_two) {
  return power_of_two ? power_to_fit(largest, plan.format.reach())
                      : scale_to_fit(largest, plan.format.reach(), needs_strict_scale(plan));
}

float scale_of(const ElementRange& range, const CastPlan& plan, const ScaleOptions& options) {
  const double largest = largest_magnitude(range.values, range.first, range.count, kFiniteValues);
  const float fitting = fitting_scale(largest, plan, options.power_of_two);
  if (options.method == ScaleMethod::max || largest == 0) return fitting;
  const float power = least_error_power(range, plan.format, fitting_scale(largest, plan, true));
  return options.power_of_two ? power : least_error_scale(range, plan.format, fitting, power);
}

/// One scale per column of a matrix, which is read row by row, as it lies.
template <class T>
void fit_columns(const TensorView& values, const CastPlan& plan, bool power_of_two,
                 std::span<float> scales) {
  const std::size_t size = values.size();
  parallel_for(scales.size(), kRunLength, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<T, kRunLength> buffer;
    for (std::size_t column = begin; column < end; column += kRunLength) {
      const std::size_t width = std::min(kRunLength, end - column);
      alignas(64) std::array<T, kRunLength> maxima{};
      serial_for(size / scales.size(), [&](std::size_t row) {
        const std::size_t first = row * scales.size() + column;
        fold_magnitudes(read_run(values, first, width, buffer.data()), width, kFiniteValues,
                        maxima.data());
      });
      for (std::size_t i = 0; i < width; ++i) {
        scales[column + i] = fitting_scale(maxima[i], plan, power_of_two);
      }
    }
  });
}

std::vector<bool> shared_axes(std::size_t rank, const std::optional<std::vector<int>>& axes) {
  std::vector<bool> shared(rank, !axes);
  for (const int axis : axes.value_or(std::vector<int>{})) {
    const std::size_t resolved = resolve_axis(axis, rank);
    if (shared[resolved]) fail("axis {} is given twice", resolved);
    shared[resolved] = true;
  }
  return shared;
}

/// The same elements with the shared axes last, so that each scale's elements follow each other.
TensorView grouped(const TensorView& values, const std::vector<bool>& shared) {
  TensorView result = values;
  result.shape.clear();
  result.strides.clear();
  for (const bool last : {false, true}) {
    for (std::size_t axis = 0; axis < values.rank(); ++axis) {
      if (shared[axis] != last) continue;
      result.shape.push_back(values.shape[axis]);
      result.strides.push_back(values.stride(axis));
    }
  }
  return result;
}

}  // namespace

Tensor choose_scale(const TensorView& values, const NumberType& type, const ScaleOptions& options) {
  const DefaultFloatFlags flags;
  require_unrotated(type);
  if (!type.is_unscaled()) {
    fail("{} has its scales already; give a plain format, such as {}", type.to_string(),
         type.format.to_string());
  }
  if (type.format.is_integer() && !(type.format.lowest() < 0 && type.format.max() > 0)) {
    fail(
        "a scale alone cannot fit values of both signs to {}; block_quantize chooses zero points "
        "too",
        type.format.to_string());
  }
  if (options.method == ScaleMethod::mse && type.format == Format::e8m0()) {
    fail("e8m0 has no sign and no zero, so no scale has the least error; use the method max");
  }
  const std::vector<bool> shared = shared_axes(values.rank(), options.axes);
  const TensorView rows = grouped(values, shared);
  Shape shape;
  for (std::size_t axis = 0; options.axes && axis < values.rank(); ++axis) {
    shape.push_back(shared[axis] ? 1 : values.shape[axis]);
  }
  Tensor scales(ElementType::of<float>(), shape);
  const std::span<float> out = scales.values<float>();
  const std::size_t length = out.empty() ? 0 : values.size() / out.size();
  const CastPlan plan = Caster(type).plan();
  // Whether the shared axes come first.
  const bool by_columns = std::is_sorted(shared.rbegin(), shared.rend()) && out.size() >= 16;
  if (options.method == ScaleMethod::max && by_columns) {
    const auto fit = exact_in_float32(values.type) ? &fit_columns<float> : &fit_columns<double>;
    fit(values, plan, options.power_of_two, out);
    return scales;
  }
  const std::size_t work = options.method == ScaleMethod::max ? 1 << 16 : 1 << 10;
  parallel_for(out.size(), ceil_div(work, length + 1), [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      out[i] = scale_of({rows, i * length, length}, plan, options);
    }
  });
  return scales;
}

}  // namespace fewbits
