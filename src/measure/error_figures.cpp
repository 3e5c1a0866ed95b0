#include "measure/error_figures.hpp"

#include <algorithm>
#include <limits>
#include <vector>

#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "core/serial.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

// Blocks have a fixed size and are merged in order, so the thread count cannot change a bit.
constexpr std::size_t kBlockElements = std::size_t{1} << 15;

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

template <class Actual, class Reference>
void add_row(const Actual* actual, const Reference* reference, std::size_t columns, std::size_t row,
             const Tolerance tolerance, double unit, Block& block) {
  ErrorFigures& figures = block.figures;
  Sums sums;
  double largest = figures.max_abs;
  std::size_t outside = 0;
  serial_for(columns, [&](std::size_t column) {
    const double a = actual[column];
    const double r = reference[column];
    const double error = std::abs(a - r);
    largest = error > largest ? error : largest;
    if (std::isfinite(error)) [[likely]] {
      outside += error > tolerance.absolute + tolerance.relative * std::abs(r) ? 1 : 0;
      sums.add({.error_squares = (error * unit) * (error * unit),
                .actual_squares = (a * unit) * (a * unit),
                .reference_squares = (r * unit) * (r * unit),
                .products = (a * unit) * (r * unit)});
    } else {
      outside += a != r ? 1 : 0;
      ++block.not_finite;
      figures.nan_count += std::isnan(a) ? 1 : 0;
      figures.inf_count += std::isinf(a) ? 1 : 0;
      block.lone_nan = block.lone_nan || std::isnan(a) != std::isnan(r);
    }
  });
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
  double largest = 0;
  for (const auto values : {actual, reference}) {
    serial_for(values.size(), [&](std::size_t i) {
      const double size = std::abs(values[i]);
      if (size > largest && std::isfinite(size)) largest = size;
    });
  }
  return largest > 0 ? std::ldexp(1.0, std::clamp(-std::ilogb(largest), -1000, 1000)) : 1;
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
