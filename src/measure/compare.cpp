#include "fewbits/compare.hpp"

#include <cmath>
#include <vector>

#include "cast/codes.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/serial.hpp"
#include "measure/error_figures.hpp"
#include "measure/pattern.hpp"
#include "measure/ulp_distance.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kGrain = std::size_t{1} << 16;

/// The view as a plain array of T, in `storage` unless it is one already.
template <class T>
std::span<const T> plain_values(const TensorView& view, Tensor& storage) {
  if (view.type == ElementType::of<T>() && is_dense(view)) {
    return {reinterpret_cast<const T*>(view.data), view.size()};
  }
  storage = Tensor(ElementType::of<T>(), view.shape);
  const std::span<T> values = storage.values<T>();
  parallel_for(values.size(), kGrain, [&](std::size_t begin, std::size_t end) {
    if constexpr (std::is_same_v<T, float>) {
      load_floats(view, begin, end - begin, &values[begin]);
    } else {
      load_doubles(view, begin, end - begin, &values[begin]);
    }
  });
  return values;
}

template <class T>
void fit_factor(std::span<const T> actual, std::span<const T> reference, Comparison& result) {
  double unit = 1;
  if constexpr (std::is_same_v<T, double>) unit = unit_for_squares(actual, reference);
  // In order, so that the thread count cannot change a bit. Sums that lived across the check would
  // be kept in memory, so each block is a function of its own.
  using PairSums = std::array<double, 3>;
  const auto sum_finite_pairs = [&](const auto& terms) {
    const auto add_block = [&](PairSums sums, std::size_t begin) __attribute__((noinline)) {
      for (std::size_t i = begin; i < std::min(begin + kGrain, actual.size()); ++i) {
        if (!std::isfinite(actual[i]) || !std::isfinite(reference[i])) continue;
        const PairSums added = terms(actual[i] * unit, reference[i] * unit);
        sums = {sums[0] + added[0], sums[1] + added[1], sums[2] + added[2]};
      }
      return sums;
    };
    PairSums sums{};
    for (std::size_t begin = 0; begin < actual.size(); begin += kGrain) {
      check_interrupt();
      sums = add_block(sums, begin);
    }
    return sums;
  };
  const auto [products, squares, count] =
      sum_finite_pairs([](double a, double r) { return PairSums{a * r, r * r, 1}; });
  const double factor = squares > 0 ? products / squares : 1;
  const double left = sum_finite_pairs(
      [factor](double a, double r) { return PairSums{(a - factor * r) * (a - factor * r)}; })[0];
  result.factor = factor;
  result.rms_after_factor = count > 0 ? std::sqrt(left / count) / unit : 0;
}

template <class T>
Comparison compare_as(const TensorView& actual_view, const TensorView& reference_view,
                      const CompareOptions& options) {
  Tensor actual_storage;
  Tensor reference_storage;
  const auto actual = plain_values<T>(actual_view, actual_storage);
  const auto reference = plain_values<T>(reference_view, reference_storage);
  const Shape& shape = actual_view.shape;
  const std::size_t columns = shape.empty() ? 1 : shape.back();

  Comparison result{.shape = shape, .tolerance = options.tolerance};
  result.figures = error_figures(actual, reference, columns, options.tolerance);
  const Format& stored = actual_view.type.format;
  Format format = options.format.value_or(stored);
  if (!options.format && stored == Format::fp32()) format = narrowest_format(actual);
  result.ulp = ulp_distance(actual, reference, format);
  fit_factor(actual, reference, result);

  const bool any_outside = result.figures.outside_tolerance > 0;
  std::vector<std::uint8_t> marked(actual.size());
  serial_for(actual.size(), [&](std::size_t i) {
    const T a = actual[i];
    const T r = reference[i];
    const bool differs = a != r && !(std::isnan(a) && std::isnan(r));
    result.different += differs ? 1 : 0;
    marked[i] = (any_outside ? outside_tolerance(a, r, options.tolerance) : differs) ? 1 : 0;
  });
  result.pattern = find_pattern(marked, columns);
  return result;
}

}  // namespace
}  // namespace detail

Comparison compare(const TensorView& actual, const TensorView& reference,
                   const CompareOptions& options) {
  const detail::DefaultFloatFlags flags;
  detail::check_tolerance(options.tolerance);
  if (actual.shape != reference.shape) {
    detail::fail("the shapes differ: the actual is {} and the reference {}",
                 detail::shape_text(actual.shape), detail::shape_text(reference.shape));
  }
  const auto declared = [&](const TensorView& view) {
    return options.format ? detail::as_declared(view, *options.format) : view;
  };
  const TensorView ours = declared(actual);
  const TensorView theirs = declared(reference);
  const bool narrow = detail::exact_in_float32(ours.type) && detail::exact_in_float32(theirs.type);
  return narrow ? detail::compare_as<float>(ours, theirs, options)
                : detail::compare_as<double>(ours, theirs, options);
}

}  // namespace fewbits
