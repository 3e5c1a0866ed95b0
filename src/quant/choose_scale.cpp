#include "fewbits/choose_scale.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/serial.hpp"
#include "format/names.hpp"
#include "quant/magnitudes.hpp"
#include "quant/scale_rules.hpp"
#include "quant/scale_search.hpp"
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

float fitting_scale(double largest, const CastPlan& plan, bool power_of_two) {
  return power_of_two ? power_to_fit(largest, plan.format.reach())
                      : scale_to_fit(largest, plan.format.reach(), needs_strict_scale(plan));
}

float scale_of(const ElementRange& range, const CastPlan& plan, const ScaleOptions& options) {
  const double largest = largest_magnitude(range.values, range.first, range.count, kFiniteValues);
  const float fitting = fitting_scale(largest, plan, options.power_of_two);
  if (options.method == ScaleMethod::max || largest == 0) return fitting;
  return least_error_scale(range, plan.format,
                           {largest, fitting_scale(largest, plan, true),
                            options.power_of_two ? std::nullopt : std::optional(fitting)});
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

[[gnu::cold]] std::vector<bool> shared_axes(std::size_t rank,
                                            const std::optional<std::vector<int>>& axes) {
  std::vector<bool> shared(rank, !axes);
  for (const int axis : axes.value_or(std::vector<int>{})) {
    const std::size_t resolved = resolve_axis(axis, rank);
    if (shared[resolved]) fail("axis {} is given twice", resolved);
    shared[resolved] = true;
  }
  return shared;
}

/// The same elements with the shared axes last, so that each scale's elements follow each other.
[[gnu::cold]] TensorView grouped(const TensorView& values, const std::vector<bool>& shared) {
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
