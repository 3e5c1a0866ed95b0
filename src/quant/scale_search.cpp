#include "quant/scale_search.hpp"

#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <utility>
#include <vector>

#include "cast/definition.hpp"
#include "cast/runs.hpp"
#include "quant/error_bounds.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

/// A finer grid is tried around this many scales.
constexpr std::size_t kRefined = 4;
/// Five octaves and the finer grids.
constexpr std::size_t kUsualPoints = 700;

struct Ranked {
  double rank;
  float scale;

  bool operator<(const Ranked& other) const {
    return rank != other.rank ? rank < other.rank : scale < other.scale;
  }
};

/// The `most` scales of the lowest rank, ascending.
[[gnu::noinline]] std::vector<float> leading_scales(std::vector<Ranked> all, std::size_t most) {
  if (all.size() > most) std::sort(all.begin(), all.end());
  all.resize(std::min(all.size(), most));
  for (Ranked& kept : all) kept.rank = 0;
  std::sort(all.begin(), all.end());
  std::vector<float> scales(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) scales[i] = all[i].scale;
  return scales;
}

/// The scale with the least error among those tried; of equal ones, the first.
///
/// Scales are compared by bounds on their errors, and by the errors themselves only where the
/// bounds leave a choice open. So every choice is the one that the exact errors give. Of a long
/// grid only some points get bounds at first, which often rule out the stretches between them.
class Search {
 public:
  Search(const ElementRange& range, const Format& format, const ErrorBounds& bounds, double largest)
      : range_(range),
        format_(format),
        bounds_(bounds),
        largest_(largest),
        reach_(std::max(format.max(), -format.lowest())) {
    least_highs_.fill(INFINITY);
  }

  [[nodiscard]] float best() { return best_trial().scale; }

  /// Tries a finer grid, `reach` to either side, around each of the `count` best scales so far.
  void refine(std::size_t count, double reach) {
    settle(count);
    std::vector<Ranked> all(trials_.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = {trials_[i].low(), trials_[i].scale};
    for (const float centre : leading_scales(std::move(all), count)) {
      add_between(centre * (1 - reach), centre * (1 + reach), 9);
    }
  }

  /// Forgets each scale whose half clips nothing, and so offers all of its values and more. With a
  /// wide format the two differ in only a few tiny elements, by less than any bounds can tell.
  void forget_doubles() {
    if (!format_.is_floating() || !bounds_.has_histogram()) return;
    bound_all();
    std::vector<float> beaten;
    for (const Trial& trial : trials_) {
      if (trial.scale * reach_ >= largest_) beaten.push_back(2 * trial.scale);
    }
    std::erase_if(trials_,
                  [&](const Trial& trial) { return std::ranges::count(beaten, trial.scale) > 0; });
  }

  /// Adds `steps` evenly spaced scales, from `high` down to just above `low`.
  [[gnu::noinline]] void add_between(double low, double high, int steps) {
    // The finer a format's steps, the less one scale tells of its neighbours.
    const std::size_t first_points = format_.bits() <= 6 ? 16 : 64;
    const std::size_t first = points_.size();
    if (steps > 1) {
      points_.reserve(kUsualPoints);
      untried_.reserve(first_points);
      stretches_.reserve(first_points);
    }
    for (int i = 0; i < steps; ++i) {
      const double wide = high - (high - low) * i / steps;
      const auto scale = static_cast<float>(std::clamp<double>(wide, FLT_TRUE_MIN, FLT_MAX));
      // The largest value alone may cost too much. The margin is for the rounding of its cast.
      const double clipped = largest_ - scale * reach_ * (1 + FLT_EPSILON) - FLT_TRUE_MIN;
      if (clipped > 0 && clipped * clipped > least_highs_.back()) break;
      points_.push_back({scale, 0});
    }
    const std::size_t count = points_.size() - first;
    for (std::size_t i = 0; i < std::min(count, first_points); ++i) {
      const std::size_t at =
          first + (count > first_points ? i * (count - 1) / (first_points - 1) : i);
      if (i > 0) add_stretch(untried_.back(), at);
      untried_.push_back(at);
    }
  }

  /// False once clipping alone costs as much as the best scale does: smaller ones clip even more.
  [[nodiscard, gnu::noinline]] bool can_improve_below(double scale) {
    bound_untried();
    if (scale < FLT_TRUE_MIN) return false;
    double least = std::ranges::min(trials_, {}, &Trial::low).low();
    for (const Stretch& stretch : stretches_) least = std::min(least, least_in(stretch));
    Interval clipped = bounds_.excess(scale * reach_);
    if (clipped.low < least_highs_[0] && clipped.high >= least && clipped.low != clipped.high) {
      const auto exact =
          exact_in_float32(range_.values.type) ? &squared_excess<float> : &squared_excess<double>;
      clipped.low = clipped.high = exact(range_, scale * reach_);
    }
    if (clipped.low >= least_highs_[0]) return false;
    if (clipped.high < least) return true;
    const Trial& best = best_trial();
    if (clipped.low >= best.error.low && !best.is_exact()) evaluate({best.scale});
    return clipped.low < best.error.low;
  }

 private:
  struct Point {
    float scale;
    double low;  ///< Of its error, or 0 before that has bounds.
  };

  /// The points between two of a grid, which have no bounds of their own.
  struct Stretch {
    std::size_t first;
    std::size_t last;
  };

  struct Trial {
    std::size_t point;
    float scale;
    Interval error;

    [[nodiscard]] double low() const { return error.low; }
    [[nodiscard]] bool is_exact() const { return error.low == error.high; }
  };

  /// Keeps the least few values that it is given, ascending.
  template <std::size_t N>
  static void keep_least(std::array<double, N>& least, double value) {
    if (value >= least.back()) return;
    for (double& kept : least) {
      if (value < kept) std::swap(value, kept);
    }
  }

  void add_stretch(std::size_t first, std::size_t last) {
    if (last > first + 1) stretches_.push_back({first, last});
  }

  [[nodiscard]] double least_in(const Stretch& stretch) const {
    const Point& larger = points_[stretch.first];
    const Point& smaller = points_[stretch.last];
    return bounds_.least_between(smaller.scale, larger.scale, std::min(smaller.low, larger.low));
  }

  void bound_untried() {
    if (untried_.empty()) return;
    std::vector<float> scales(untried_.size());
    for (std::size_t i = 0; i < scales.size(); ++i) scales[i] = points_[untried_[i]].scale;
    const std::vector<Interval> errors = bounds_.errors(scales);
    for (const Interval& error : errors) keep_least(least_highs_, error.high);
    std::erase_if(trials_, [&](const Trial& trial) { return trial.low() > least_highs_.back(); });
    for (std::size_t i = 0; i < errors.size(); ++i) {
      points_[untried_[i]].low = errors[i].low;
      if (errors[i].low <= least_highs_.back())
        trials_.push_back({untried_[i], scales[i], errors[i]});
    }
    untried_.clear();
  }

  /// Halves each stretch that may hold one of the best, until none is left.
  void bound_all() {
    for (bound_untried(); !stretches_.empty(); bound_untried()) {
      const std::size_t count = stretches_.size();
      for (std::size_t i = 0; i < count; ++i) {
        const Stretch stretch = stretches_[i];
        if (least_in(stretch) > least_highs_.back()) continue;
        const std::size_t middle = untried_.emplace_back((stretch.first + stretch.last) / 2);
        add_stretch(stretch.first, middle);
        add_stretch(middle, stretch.last);
      }
      stretches_.erase(stretches_.begin(), stretches_.begin() + static_cast<std::ptrdiff_t>(count));
    }
  }

  void evaluate(const std::vector<float>& scales) {
    const std::vector<double> errors = squared_errors(range_, format_, scales);
    least_highs_.fill(INFINITY);
    for (Trial& trial : trials_) {
      const auto found = std::ranges::lower_bound(scales, trial.scale);
      if (found != scales.end() && *found == trial.scale) {
        trial.error.low = trial.error.high = errors[found - scales.begin()];
      }
      keep_least(least_highs_, trial.error.high);
    }
  }

  /// Evaluates scales until the `count` with the least lower bounds are the `count` best.
  void settle(std::size_t count) {
    // With this many elements it pays to begin with the likeliest, which may rule the others out.
    constexpr std::size_t kManyElements = 16 * kRunLength;
    bound_all();
    for (std::size_t most = range_.count < kManyElements ? trials_.size() : 1;; most *= 2) {
      std::array<double, kRefined + 1> least_lows;
      least_lows.fill(INFINITY);
      for (const Trial& trial : trials_) keep_least(least_lows, trial.low());
      std::vector<Ranked> open;
      for (const Trial& trial : trials_) {
        const bool is_in = trial.error.high < least_lows[count];
        const bool is_out = trial.low() > least_highs_[count - 1];
        if (!is_in && !is_out && !trial.is_exact()) open.push_back({trial.low(), trial.scale});
      }
      if (open.empty()) return;
      evaluate(leading_scales(std::move(open), most));
    }
  }

  const Trial& best_trial() {
    settle(1);
    return *std::ranges::min_element(
        trials_, {}, [](const Trial& trial) { return std::pair(trial.low(), trial.point); });
  }

  const ElementRange& range_;
  const Format& format_;
  const ErrorBounds& bounds_;
  double largest_;
  double reach_;
  std::vector<Point> points_;         ///< Every scale that was added, in order.
  std::vector<std::size_t> untried_;  ///< Points whose bounds are due.
  std::vector<Stretch> stretches_;
  std::vector<Trial> trials_;  ///< Points with bounds that may be among the kRefined best.
  std::array<double, kRefined> least_highs_;
};

float searched_scale(const ElementRange& range, const Format& format, const SearchStart& start) {
  const ErrorBounds bounds(range, format, start.largest);
  // A larger power has only coarser steps to offer, so the search goes down.
  Search powers(range, format, bounds, start.largest);
  int down = 0;
  do {
    powers.add_between(0, start.power * two_to_the(-down), 1);
  } while (powers.can_improve_below(start.power * two_to_the(-++down)));
  if (!start.fitting) return powers.best();

  // The error is jagged in the scale, the more so the fewer the values. So each octave gets a
  // grid, and the best points finer ones.
  const int steps = range.count <= 4096 ? 128 : 64;
  Search search(range, format, bounds, start.largest);
  search.add_between(0, *start.fitting, 1);
  search.add_between(0, powers.best(), 1);
  for (int octave = 1; search.can_improve_below(*start.fitting * two_to_the(octave)); --octave) {
    const double high = *start.fitting * two_to_the(octave);
    search.add_between(high / 2, high, steps);
  }
  search.refine(kRefined, 1.0 / steps);
  search.forget_doubles();
  search.refine(1, 0.2 / steps);
  return search.best();
}

template <class T>
float searched_in_copy(const ElementRange& range, const Format& format, const SearchStart& start) {
  const Buffer<T> buffer(range.count);
  const TensorView copy(read_run(range.values, range.first, range.count, buffer.data()),
                        ElementType::of<T>(), {range.count});
  return searched_scale({copy, 0, range.count}, format, start);
}

}  // namespace

float least_error_scale(const ElementRange& range, const Format& format, const SearchStart& start) {
  // The search reads the values several times, so it gathers or widens a few only once.
  if (range.count > kTaskElements) return searched_scale(range, format, start);
  return exact_in_float32(range.values.type) ? searched_in_copy<float>(range, format, start)
                                             : searched_in_copy<double>(range, format, start);
}

}  // namespace fewbits::detail
