#include "measure/error_figures.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/fail.hpp"
#include "core/interrupt.hpp"
#include "core/parallel.hpp"
#include "core/wide_loops.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

// Blocks have a fixed size and are merged in order, so the thread count cannot change a bit.
constexpr std::size_t kBlockElements = std::size_t{1} << 15;
constexpr std::size_t kRun = 1024;

struct Sums {
  double error_squares = 0;
  double actual_squares = 0;
  double reference_squares = 0;
  double products = 0;

  void add(const Sums& other) {
    error_squares += other.error_squares;
    actual_squares += other.actual_squares;
    reference_squares += other.reference_squares;
    products += other.products;
  }

  [[nodiscard]] double cosine() const {
    if (error_squares == 0) return 1;
    if (actual_squares == 0 || reference_squares == 0) return 0;
    const double lengths = std::sqrt(actual_squares) * std::sqrt(reference_squares);
    return std::clamp(products / lengths, -1.0, 1.0);
  }
};

struct Block {
  Sums sums;
  ErrorFigures figures;
  std::size_t not_finite = 0;
  bool lone_nan = false;
};

/// The largest error and the count outside the tolerance, where all errors are finite.
template <class Actual, class Reference>
FEWBITS_WIDE_LOOPS std::pair<double, std::size_t> extremes_of(const Actual* actual,
                                                              const Reference* reference,
                                                              std::size_t count,
                                                              const Tolerance tolerance) {
  std::int64_t largest = 0;  // Magnitudes are ordered as their bits are, with NaN above all.
  std::size_t outside = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double r = reference[i];
    const double error = std::abs(actual[i] - r);
    largest = std::max(largest, std::bit_cast<std::int64_t>(error));
    outside += error > tolerance.absolute + tolerance.relative * std::abs(r) ? 1 : 0;
  }
  return {std::bit_cast<double>(largest), outside};
}

FEWBITS_WIDE_LOOPS std::int32_t largest_finite_exponent(std::span<const double> values) {
  std::int32_t largest = 0;
  for (const double value : values) {
    const auto field = static_cast<std::int32_t>(std::bit_cast<std::uint64_t>(value) << 1 >> 53);
    largest = std::max(largest, field == 0x7FF ? 0 : field);
  }
  return largest - 1023;
}

template <class Actual, class Reference>
void add_row(const Actual* actual, const Reference* reference, std::size_t columns, std::size_t row,
             const Tolerance tolerance, double unit, Block& block) {
  ErrorFigures& figures = block.figures;
  Sums sums;
  double largest = figures.max_abs;
  std::size_t outside = 0;
  const auto add_finite = [&](double a, double r) {
    const double error = (a - r) * unit;
    sums.add({.error_squares = error * error,
              .actual_squares = (a * unit) * (a * unit),
              .reference_squares = (r * unit) * (r * unit),
              .products = (a * unit) * (r * unit)});
  };
  for (std::size_t first = 0; first < columns; first += kRun) {
    if (first > 0 && first % kBlockElements == 0) check_interrupt();
    const std::size_t end = std::min(first + kRun, columns);
    const auto [most, count] =
        extremes_of(actual + first, reference + first, end - first, tolerance);
    if (std::isfinite(most)) [[likely]] {
      largest = std::max(largest, most);
      outside += count;
      for (std::size_t i = first; i < end; ++i) add_finite(actual[i], reference[i]);
      continue;
    }
    for (std::size_t i = first; i < end; ++i) {
      const double a = actual[i];
      const double r = reference[i];
      const double error = std::abs(a - r);
      largest = error > largest ? error : largest;
      outside += outside_tolerance(a, r, tolerance) ? 1 : 0;
      if (std::isfinite(error)) {
        add_finite(a, r);
        continue;
      }
      ++block.not_finite;
      figures.nan_count += std::isnan(a) ? 1 : 0;
      figures.inf_count += std::isinf(a) ? 1 : 0;
      block.lone_nan = block.lone_nan || std::isnan(a) != std::isnan(r);
    }
  }
  block.sums.add(sums);
  figures.max_abs = largest;
  figures.min_row_cosine = std::min(figures.min_row_cosine, sums.cosine());
  figures.outside_tolerance += outside;
  if (outside > 0) figures.mismatch_rows.push_back(row);
}

template <class Actual, class Reference>
ErrorFigures measure(std::span<const Actual> actual, std::span<const Reference> reference,
                     std::size_t columns, const Tolerance& tolerance, double unit) {
  check_tolerance(tolerance);
  if (actual.empty()) return {};
  const DefaultFloatFlags flags;
  const std::size_t rows = actual.size() / columns;
  const std::size_t block_rows = ceil_div(kBlockElements, columns);
  std::vector<Block> blocks(ceil_div(rows, block_rows));
  parallel_for(rows, block_rows, [&](std::size_t begin, std::size_t end) {
    for (std::size_t row = begin; row < end; ++row) {
      add_row(&actual[row * columns], &reference[row * columns], columns, row, tolerance, unit,
              blocks[row / block_rows]);
    }
  });

  ErrorFigures total;
  Sums sums;
  std::size_t finite = actual.size();
  for (const Block& block : blocks) {
    const ErrorFigures& part = block.figures;
    sums.add(block.sums);
    finite -= block.not_finite;
    total.max_abs = std::max(total.max_abs, part.max_abs);
    total.min_row_cosine = std::min(total.min_row_cosine, part.min_row_cosine);
    total.outside_tolerance += part.outside_tolerance;
    total.nan_count += part.nan_count;
    total.inf_count += part.inf_count;
    total.mismatch_rows.insert(total.mismatch_rows.end(), part.mismatch_rows.begin(),
                               part.mismatch_rows.end());
  }
  if (std::ranges::any_of(blocks, &Block::lone_nan)) {
    total.max_abs = std::numeric_limits<double>::quiet_NaN();
  }
  if (finite > 0) total.rms = std::sqrt(sums.error_squares / static_cast<double>(finite)) / unit;
  total.cosine = sums.cosine();
  return total;
}

}  // namespace

void check_tolerance(const Tolerance& tolerance) {
  for (const double part : {tolerance.absolute, tolerance.relative}) {
    if (!std::isfinite(part) || part < 0) {
      fail("a tolerance must be finite and not negative, but is {}", part);
    }
  }
}

double unit_for_squares(std::span<const double> actual, std::span<const double> reference) {
  int largest = -1000;
  for (const auto values : {actual, reference}) {
    for (std::size_t first = 0; first < values.size(); first += kBlockElements) {
      check_interrupt();
      const std::size_t count = std::min(kBlockElements, values.size() - first);
      largest = std::max(largest, largest_finite_exponent(values.subspan(first, count)));
    }
  }
  return std::ldexp(1.0, std::max(-largest, -1000));
}

ErrorFigures error_figures(std::span<const float> actual, std::span<const float> reference,
                           std::size_t columns, const Tolerance& tolerance) {
  return measure(actual, reference, columns, tolerance, 1);
}

ErrorFigures error_figures(std::span<const float> actual, std::span<const double> reference,
                           std::size_t columns, const Tolerance& tolerance) {
  return measure(actual, reference, columns, tolerance, 1);
}

ErrorFigures error_figures(std::span<const double> actual, std::span<const double> reference,
                           std::size_t columns, const Tolerance& tolerance) {
  return measure(actual, reference, columns, tolerance, unit_for_squares(actual, reference));
}

}  // namespace fewbits::detail
