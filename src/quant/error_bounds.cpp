#include "quant/error_bounds.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cast/definition.hpp"
#include "cast/runs.hpp"

namespace fewbits::detail {
namespace {

/// Formats and values within these many binades of 1, under scales that are at most that far from
/// fitting, stay clear of float32's subnormals and of its infinity at every step.
constexpr double kSafeRange = 0x1p40;
constexpr double kSafeQuotient = 0x1p56;

/// Covers a few roundings to float32.
constexpr double kFloatRoundings = 0x1p-22;

bool is_safe(double magnitude) { return magnitude >= 1 / kSafeRange && magnitude <= kSafeRange; }

/// Only a table can lack a zero.
double nearest_to_zero(const Format& format) {
  if (!format.is_table()) return 0;
  return std::fabs(std::ranges::min(format.table(), {}, [](float x) { return std::fabs(x); }));
}

std::array<std::vector<double>, 2> levels_of(const Format& format) {
  std::array<std::vector<double>, 2> levels;
  for (std::uint32_t code = 0; code <= code_mask(format); ++code) {
    const double value = decode_value(format, code);
    const bool is_cast_to = format != Format::ocp_int8() || value >= -format.max();
    if (std::isfinite(value) && value != 0 && is_cast_to) {
      levels[value < 0 ? 1 : 0].push_back(std::fabs(value));
    }
  }
  if (format.is_floating()) return levels;
  for (std::vector<double>& side : levels) std::ranges::sort(side);
  return levels;
}

}  // namespace

ErrorBounds::ErrorBounds(const ElementRange& range, const Format& format, double largest)
    : range_(range),
      format_(format),
      largest_(largest),
      in_floats_(exact_in_float32(range.values.type)),
      // Without subnormals a cast does not give the nearest value. With many fraction bits its
      // error is no larger than float32's own.
      is_bounded_(format.subnormals() && (format.is_table() || format.man() <= 16) &&
                  is_safe(largest) && is_safe(format.max()) &&
                  is_safe(format.smallest_subnormal())) {
  if (!is_bounded_) return;
  squares_ = squared_excess<float>(range, 0);
  length_ = std::sqrt(squares_);
  // Squares below float32's range are lost.
  length_per_scale_ = std::sqrt(static_cast<double>(range.count + kSums)) *
                      (nearest_to_zero(format) * kRoughError + 0x1p-74);
  make_histogram();
}

void ErrorBounds::make_histogram() {
  // A histogram takes a while to make, and then a look for each scale and value of the format. In
  // `rough_errors` that would pay for this many elements.
  const std::size_t fewest = format_.is_table() ? 384 : 768 + (std::size_t{48} << format_.bits());
  // More would not stay in the cache.
  constexpr std::size_t kMostBins = 1 << 17;
  // Wider bins, beside the format's steps, would leave too many scales in doubt.
  constexpr int kBitsBelowStep = 6;
  if (range_.count < fewest || nearest_to_zero(format_) != 0) return;

  // A bin's doubt grows with the square of its width, so finer ones would not help small values.
  const double rms = std::sqrt(squares_ / static_cast<double>(range_.count));
  const MagnitudeHistogram::Layout layout{
      .knee = static_cast<float>(two_to_the(std::ilogb(rms))),
      .largest = static_cast<float>(largest_),
      .most_bins = std::min(kMostBins, range_.count),
      .two_sides = !format_.is_floating() && format_ != Format::ocp_int8()};
  // Evenly spaced values have about a quarter of their range below the knee.
  const int step_bits =
      format_.is_floating() && format_.exp() > 0 ? format_.man() : format_.bits() - 4;
  if (layout.bits() < std::max(step_bits, 0) + kBitsBelowStep) return;
  histogram_.emplace(range_, layout);
  // A magnitude that counts as smaller changes its error by at most this.
  const double step = histogram_->least_step();
  slack_ = 16 * histogram_->rounding() * squares_ +
           static_cast<double>(range_.count) * 4 * step * step * 0x1p23;
  levels_ = levels_of(format_);
}

bool ErrorBounds::vouches_for(double scale) const {
  return is_bounded_ && scale * kSafeQuotient > largest_ && scale < kSafeRange * kSafeRange * 4;
}

double ErrorBounds::rounding_length(double scale) const {
  return length_ * kRoughError + length_per_scale_ * scale;
}

Interval ErrorBounds::widened(Interval squares, double length) {
  // (root ± length)^2, with one square root for both.
  const double root = std::sqrt(squares.high);
  return {std::max(squares.low - 2 * root * length, 0.0),
          squares.high + (2 * root + length) * length};
}

/// A magnitude x that is rounded to zero costs x^2. Each midpoint m that it lies beyond, between
/// values a step apart, takes 2 step (x - m) off that.
Interval ErrorBounds::error_from_histogram(double scale) const {
  Interval saved;
  double misrounded = 0;
  for (std::size_t side = 0; side < histogram_->sides(); ++side) {
    double below = 0;
    for (const double level : levels_[side]) {
      const double above = in_floats_ ? static_cast<float>(level * scale) : level * scale;
      const double step = above - below;
      const double middle = (below + above) / 2;
      const auto [excess, nearby] = histogram_->beyond(middle, side);
      saved.low += 2 * step * excess.low;
      saved.high += 2 * step * excess.high;
      // The quotient is rounded, so a value next to a midpoint may go to the farther side.
      misrounded += 2 * step * middle * kFloatRoundings * nearby;
      if (middle > largest_) break;
      below = above;
    }
  }
  return {squares_ - saved.high - slack_, squares_ - saved.low + misrounded + slack_};
}

std::vector<Interval> ErrorBounds::errors(std::span<const float> scales) const {
  std::vector<Interval> bounds(scales.size(), {0, INFINITY});
  if (!std::ranges::all_of(scales, [&](float scale) { return vouches_for(scale); })) return bounds;
  if (histogram_) {
    for (std::size_t i = 0; i < scales.size(); ++i) {
      bounds[i] = widened(error_from_histogram(scales[i]), in_floats_ ? 0 : length_ * 0x1p-24);
    }
    return bounds;
  }
  const std::vector<double> rough = rough_errors(range_, format_, scales);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const double error = rough[i] * scales[i] * scales[i];
    bounds[i] =
        widened({error * (1 - kRoughSum), error * (1 + kRoughSum)}, rounding_length(scales[i]));
  }
  return bounds;
}

/// In units of the scale, an error is the least of (x u - value)^2, where u is 1 / scale. Less
/// (x u)^2, that is the least of some lines in u, and so concave. Between two scales the error can
/// therefore dip no more than that parabola does.
double ErrorBounds::least_between(double smaller, double larger, double least) const {
  const double apart = (larger - smaller) / smaller;
  const double dip = squares_ * apart * apart / 4 * (1 + kRoughError);
  return std::max(least - dip - 4 * std::sqrt(least) * rounding_length(larger), 0.0);
}

Interval ErrorBounds::excess(double limit) const {
  if (limit >= largest_) return {};
  const double of_largest = (largest_ - limit) * (largest_ - limit);
  if (!histogram_ || limit * kSafeRange < largest_) return {of_largest, INFINITY};
  // The sum is twice the integral, from the limit on, of the plain excess, which only falls.
  // Its steps are finer where the exact sum, which settles any doubt, costs more.
  const double step = range_.count < kTaskElements ? 1.0 / 16 : 1.0 / 128;
  Interval sum;
  for (std::size_t side = 0; side < histogram_->sides(); ++side) {
    Interval here = histogram_->beyond(limit, side).excess;
    double point = limit;
    while (point < largest_ * (1 + step)) {
      const Interval next = histogram_->beyond(point + point * step, side).excess;
      sum.low += 2 * point * step * next.low;
      sum.high += 2 * point * step * here.high;
      here = next;
      point += point * step;
    }
  }
  return widened({sum.low - slack_, sum.high + slack_}, in_floats_ ? 0 : length_ * 0x1p-24);
}

}  // namespace fewbits::detail
