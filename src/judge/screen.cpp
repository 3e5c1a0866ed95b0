#include "judge/screen.hpp"

#include <numeric>

#include "noise/ensemble/ensemble.hpp"
#include "noise/lone_product.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// In nanoseconds. Below this, all devices together take a tenth of a second.
constexpr double kCheapReplay = 1.5e6;
// Screening costs two replays and more, so the sample must be well below the whole.
constexpr double kSampleShare = 0.6;
// One device tells little of a short row, so no row counts as far quieter than the median one.
constexpr double kQuietestLine = 0.25;
// Rough noise is set to exceed the true one in this share of the sample.
constexpr double kCoveredShare = 0.75;
// No element counts for more in the pool, lest another choice or crossing hide its neighbours.
constexpr double kPooledCap = 100;
constexpr std::size_t kBatchElements = 8192;
constexpr std::size_t kBatchRows = 16;

/// The noise of an element may follow its own size, that of its row, or a mixture.
class Sizes {
 public:
  Sizes(const Doubles& value, const Examined& sample, const Indices& rows)
      : value_(value), row_squares_(value.rows) {
    for_each_row(value, [&](std::size_t row) {
      double sum = 0;
      for (const double x : std::span(&value(row, 0), value.columns))
        sum += std::isfinite(x) ? x * x : 0;
      row_squares_[row] = sum / static_cast<double>(value.columns) + 1e-290;
    });
    double least = kInfinity;
    double best = 1;
    for (const double mixture : {1e3, 1.0, 1e-2, 1e-4, 1e-8}) {
      mixture_ = mixture;
      if (const double found = scatter(sample, rows); found < least)
        std::tie(least, best) = std::pair(found, mixture);
    }
    mixture_ = best;
  }

  [[nodiscard]] double square(std::size_t row, std::size_t column) const {
    const double x = value_(row, column);
    return (std::isfinite(x) ? x * x : 0) + mixture_ * row_squares_[row];
  }

 private:
  /// How unevenly the true variances stand to the sizes: the log of their mean over its typical.
  [[nodiscard]] double scatter(const Examined& sample, const Indices& rows) const {
    double sum = 0;
    double logs = 0;
    double count = 0;
    for (const std::size_t i : spread_indices(sample.actual.size(), 4099)) {
      const Noise& noise = sample.expected.noise[i];
      if (!noise.bounded()) continue;
      const double size = square(rows[i / value_.columns], i % value_.columns);
      sum += double{noise.sd} * noise.sd / size;
      logs += std::log(size);
      ++count;
    }
    return count * std::log(sum + 1e-300) + logs;
  }

  const Doubles& value_;
  std::vector<double> row_squares_;
  double mixture_ = 1;
};

double floor_lines(std::vector<double>& lines) {
  std::vector<double> copy = lines;
  const double typical = median(copy);
  for (double& line : lines) line = std::max(line, kQuietestLine * typical);
  return typical;
}

/// One device's errors, pooled over each row and each column.
Doubles rough_deviations(const Doubles& value, const Doubles& device, const Sizes& sizes) {
  const Doubles relative =
      tabulate<double>(value.rows, value.columns, [&](std::size_t i, std::size_t j) {
        const double error = device(i, j) - value(i, j);
        return std::isfinite(error) ? error * error / sizes.square(i, j) : 0;
      });
  std::vector<double> rows(value.rows);
  for_each_row(value, [&](std::size_t row) {
    rows[row] = std::reduce(&relative(row, 0), &relative(row, 0) + value.columns) /
                static_cast<double>(value.columns);
  });
  std::vector<double> columns(value.columns);
  const double typical = floor_lines(rows);
  for (std::size_t row = 0; row < value.rows; ++row) {
    if (typical > 0) rows[row] = std::min(rows[row], kPooledCap * typical);
    const double inverse = rows[row] > 0 ? 1 / (rows[row] * static_cast<double>(value.rows)) : 0;
    for (std::size_t column = 0; column < value.columns; ++column)
      columns[column] += std::min(relative(row, column) * inverse, kPooledCap);
  }
  floor_lines(columns);
  for_each_row(value, [&](std::size_t row) {
    for (std::size_t column = 0; column < value.columns; ++column)
      relative(row, column) = std::sqrt(rows[row] * columns[column] * sizes.square(row, column));
  });
  return relative;
}

/// The factors that turn rough deviations into noise.
Noise calibration(const Doubles& rough, const Examined& sample, const Indices& rows) {
  const auto factor = [&](float Noise::* part) {
    std::vector<double> ratios;
    for (const std::size_t i : spread_indices(sample.actual.size(), 4099)) {
      const double own = rough(rows[i / rough.columns], i % rough.columns);
      const Noise& noise = sample.expected.noise[i];
      if (own > 0 && noise.bounded() && noise.sd > 0) ratios.push_back(noise.*part / own);
    }
    if (ratios.empty()) return 0.0F;
    const auto place = ratios.begin() + static_cast<std::ptrdiff_t>(
                                            kCoveredShare * static_cast<double>(ratios.size()));
    std::ranges::nth_element(ratios, place);
    return static_cast<float>(*place);
  };
  return {factor(&Noise::sd), factor(&Noise::reach), factor(&Noise::slack)};
}

class Screen {
 public:
  Screen(const Graph& graph, const Value& actual, Memo& memo)
      : graph_(graph), actual_(actual), memo_(memo), shape_(graph.root->shape) {}

  Screened run() {
    whole_.region = whole_region(shape_);
    whole_.actual = to_doubles(actual_);
    Expectation& expected = whole_.expected;
    expected.output = graph_.output;
    expected.value =
        to_doubles(evaluate(graph_.root, whole_.region, {.known = &memo_, .record = &memo_}));
    Examined sample = examine_well(graph_, sample_of(shape_), actual_, memo_);
    spread_noise(sample);
    adopt(sample);
    whole_.judgement = judge(expected, whole_.actual, {.only_rows = true});
    const bool passed = sample.passed() && suspects_pass();
    if (is_stale_) whole_.judgement = judge(expected, whole_.actual, {.only_rows = true});
    Judgement& judgement = whole_.judgement;
    judgement.passed = passed;
    if (passed) {
      std::fill_n(judgement.marked.values, judgement.marked.size(), 0);
      judgement.beyond = 0;
    }
    return {std::move(whole_), std::move(sample)};
  }

 private:
  void spread_noise(const Examined& sample) {
    Expectation& expected = whole_.expected;
    const Indices rows = rows_of(sample.region, shape_);
    const Doubles rough = rough_deviations(expected.value, one_device(graph_, memo_),
                                           Sizes(expected.value, sample, rows));
    const Noise factors = calibration(rough, sample, rows);
    expected.noise = tabulate<Noise>(rough, [&](std::size_t i) {
      const auto size = static_cast<float>(rough[i]);
      return Noise{factors.sd * size, factors.reach * size, factors.slack * size};
    });
    std::vector<double> spreads = sample.expected.spread->rows;
    expected.spread = Spread{.rows = std::vector(rough.rows, median(spreads))};
    is_examined_.resize(rough.rows);
  }

  /// Puts the true noise of some rows in place of the rough one.
  void adopt(const Examined& part) {
    const Indices rows = rows_of(part.region, shape_);
    const std::size_t width = part.actual.columns;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const Noise* noise = &part.expected.noise(i, 0);
      std::copy_n(noise, width, &whole_.expected.noise(rows[i], 0));
      whole_.expected.spread->rows[rows[i]] = part.expected.spread->rows[i];
      if (!is_examined_[rows[i]] && part.expected.near_ties > 0)
        whole_.expected.near_ties +=
            width - std::count_if(noise, noise + width, std::mem_fn(&Noise::bounded));
      is_examined_[rows[i]] = true;
    }
  }

  /// Examines the rows that fail against the rough noise, the worst first, until one really fails.
  bool suspects_pass() {
    const Mask marked = whole_.judgement.marked;
    const std::vector<double>& badness = whole_.judgement.row_badness;
    Indices suspects = worst_and_spread(marked.rows, marked.rows, badness, marked.rows);
    std::erase_if(suspects, [&](std::size_t row) {
      return std::none_of(&marked(row, 0), &marked(row, 0) + marked.columns, std::identity{});
    });
    for (std::size_t batch = std::max(kBatchRows, kBatchElements / marked.columns);;
         batch += batch / 2) {
      std::erase_if(suspects, [&](std::size_t row) { return is_examined_[row]; });
      if (suspects.empty()) return true;
      const Examined part = examine_well(graph_, region_with_rows(shape_, suspects, batch), actual_,
                                         memo_, {.only_rows = true});
      adopt(part);
      is_stale_ = true;
      if (!part.passed()) return false;
      batch = std::min(batch, marked.rows / kMembers + kBatchRows);
    }
  }

  const Graph& graph_;
  const Value& actual_;
  Memo& memo_;
  const Shape& shape_;
  Examined whole_;
  std::vector<bool> is_examined_;
  bool is_stale_ = false;
};

}  // namespace

bool needs_screening(const Graph& graph) {
  if (lone_product(graph)) return false;
  const Shape& shape = graph.root->shape;
  const double whole = cost_of(graph.root, whole_region(shape));
  return whole > kCheapReplay && cost_of(graph.root, sample_of(shape)) < kSampleShare * whole;
}

Screened screen(const Graph& graph, const Value& actual, Memo& memo) {
  return Screen(graph, actual, memo).run();
}

}  // namespace fewbits::detail::diagnosis
