#include "judge/judge.hpp"

#include <numbers>
#include <numeric>

#include "judge/direction.hpp"
#include "judge/output_steps.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// A mean square of errors with heavy tails has no known distribution, so independent errors are
// tested by a bet. If each r = error^2 / variance has a mean of at most 1, so has the product of
// all (1 - w + w r), and it reaches e^x with a chance of at most e^-x. Its logarithm is the
// evidence. Errors that move together are held against the spread that simulated devices show.

// No single element or row counts for more than this in a bet.
constexpr double kElementCap = 36;
constexpr double kRowCap = 10;
// The share of its stake that a bet on a row risks.
constexpr double kRowStake = 0.9;
// An unlucky path of a running sum has up to this many times the deviation of a typical one.
constexpr double kUnluckyPath = 1.5;
// A wild pair makes every crossing that is within reach. If it has this share of the errors'
// energy, a few crossings made them: those of single rows, with their random signs, would have next
// to none.
constexpr double kSharedCrossing = 0.25;
constexpr std::size_t kTile = 16;
constexpr std::size_t kRun = 64;

/// log((1 + r) / 2), within 0.0054.
float evidence_of(double r) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(1 + std::min(r, kElementCap)));
  const float fraction = static_cast<float>(bits & 0x7FFFFF) * 0x1p-23F;
  const auto exponent = static_cast<float>(static_cast<int>(bits >> 23) - 128);
  return std::numbers::ln2_v<float> * (exponent + fraction * (1.3466F - 0.3466F * fraction));
}

/// What adds up over a group of elements. Independent errors fill the first two as evidence.
/// Others fill all three as energy, weighted by what the last rounding lets through.
struct Sums {
  double whole = 0;     ///< Evidence against a typical path; or the energy of the excesses.
  double local = 0;     ///< Evidence against an unlucky path; or the energy that the noise allows.
  double expected = 0;  ///< The energy that the noise allows without rare crossings.

  void operator+=(const Sums& other) {
    whole += other.whole;
    local += other.local;
    expected += other.expected;
  }
};

struct ElementTally {
  double ratio;
  double past_reach;
  Sums sums;
};

/// An array for each field, which vectors can fill.
struct RunTally {
  std::array<double, kRun> ratio, past_reach, whole, local, expected;

  void set(std::size_t i, const ElementTally& element) {
    ratio[i] = element.ratio;
    past_reach[i] = element.past_reach;
    whole[i] = element.sums.whole;
    local[i] = element.sums.local;
    expected[i] = element.sums.expected;
  }
};

/// The totals of a row so far, for each place in a run.
struct Lanes {
  std::array<double, kRun> squared_ratio, max_ratio, beyond, whole, local, expected;
};

template <bool kShared>
ElementTally tally_element(const Residual& residual, const Noise& noise) {
  const double excess2 = residual.excess * residual.excess;
  const double variance = double{noise.sd} * noise.sd;
  ElementTally tally{.ratio = residual.error > 0 ? residual.error / residual.expected : 0,
                     .past_reach = residual.excess - noise.reach,
                     .sums = {}};
  if constexpr (kShared) {
    const double wide = noise.wide_variance();
    const double rounding = residual.expected - noise.sd - noise.slack;
    const double weight = wide > 0 ? 1 / (wide + rounding * rounding / 3) : 0;
    tally.sums = {wide > 0 ? weight * excess2 : 0, weight * wide, weight * variance};
  } else {
    const double local = std::max(kUnluckyPath * noise.sd, 1 / kReach * noise.reach);
    tally.sums.whole = variance != 0 ? evidence_of(excess2 / (kModelMargin * variance)) : 0;
    tally.sums.local = variance != 0 ? evidence_of(excess2 / (local * local)) : 0;
  }
  return tally;
}

/// Returns whether all are ordinary.
template <bool kShared>
FEWBITS_WIDE_LOOPS bool tally_as_ordinary(const OutputSteps steps, const double* actual,
                                          const double* values, const Noise* noises,
                                          std::size_t count, RunTally& __restrict out) {
  std::uint64_t others = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Noise noise{noises[i].sd, noises[i].reach, noises[i].slack};
    out.set(i, tally_element<kShared>(steps.ordinary_residual(actual[i], values[i], noise), noise));
    others += steps.is_ordinary(actual[i], values[i], noise) ? 0 : 1;
  }
  return others == 0;
}

FEWBITS_WIDE_LOOPS void add_run(const RunTally& __restrict run, std::size_t count, bool is_first,
                                Lanes& __restrict lanes, Sums* __restrict strip,
                                float* __restrict ratios, std::uint8_t* __restrict marked) {
  if (is_first) {
    for (auto* lane : {&lanes.squared_ratio, &lanes.max_ratio, &lanes.beyond, &lanes.whole,
                       &lanes.local, &lanes.expected})
      std::fill_n(lane->begin(), count, 0);
  }
  for (std::size_t i = 0; i < count; ++i) {
    const double ratio = run.ratio[i];
    const double finite = ratio < kInfinity ? ratio : 0;
    lanes.squared_ratio[i] += finite * finite;
    lanes.max_ratio[i] = ratio > lanes.max_ratio[i] ? ratio : lanes.max_ratio[i];
    lanes.beyond[i] += run.past_reach[i] > 0 ? 1 : 0;
    lanes.whole[i] += run.whole[i];
    lanes.local[i] += run.local[i];
    lanes.expected[i] += run.expected[i];
    ratios[i] = static_cast<float>(ratio);
  }
  for (std::size_t i = 0; i < count; ++i) strip[i] += {run.whole[i], run.local[i], run.expected[i]};
  for (std::size_t i = 0; i < count; ++i) marked[i] = run.past_reach[i] > 0 ? 1 : 0;
}

struct RowTally {
  Sums sums;
  double squared_ratios = 0;
  double max_ratio = 0;
  std::size_t beyond = 0;
  std::size_t judged = 0;
};

class Judge {
 public:
  Judge(const Expectation& expected, const Doubles& actual, const JudgeOptions& options)
      : expected_(expected),
        actual_(actual),
        options_(options),
        steps_(expected),
        rows_(actual.rows),
        strips_(Grid<Sums>::uninitialised(ceil_div(actual.rows, kTile), actual.columns)) {
    result_.marked = Mask::uninitialised(actual.rows, actual.columns);
    result_.ratios = Floats::uninitialised(actual.rows, actual.columns);
  }

  Judgement run() {
    parallel_for(strips_.rows, 1 + kGridGrain / (kTile * actual_.columns),
                 [&](std::size_t begin, std::size_t end) {
                   std::fill_n(&strips_(begin, 0), (end - begin) * strips_.columns, Sums{});
                   for (std::size_t row = begin * kTile; row < std::min(end * kTile, actual_.rows);
                        ++row)
                     rows_[row] = expected_.spread ? tally<true>(row) : tally<false>(row);
                 });
    double squares = 0;
    for (const RowTally& row : rows_) {
      result_.beyond += row.beyond;
      result_.judged += row.judged;
      result_.max_ratio = std::max(result_.max_ratio, row.max_ratio);
      result_.row_badness.push_back(static_cast<double>(row.beyond) * 1e3 +
                                    std::min(row.max_ratio, 1e3));
      squares += row.squared_ratios;
    }
    result_.rms_ratio = std::sqrt(squares / std::max<double>(result_.judged, 1));
    if (options_.only_rows) {
      result_.passed = rows_pass() && result_.beyond == 0;
    } else {
      result_.passed =
          result_.beyond == 0 && rows_pass() && columns_pass() && tiles_pass() && whole_passes();
    }
    return result_;
  }

 private:
  template <bool kShared>
  RowTally tally(std::size_t row) {
    RowTally tallied{.sums = {}, .judged = actual_.columns};
    RunTally run;
    Lanes lanes;
    for (std::size_t first = 0; first < actual_.columns; first += kRun) {
      const std::size_t start = row * actual_.columns + first;
      const std::size_t count = std::min(kRun, actual_.columns - first);
      if (!tally_as_ordinary<kShared>(steps_, &actual_[start], &expected_.value[start],
                                      &expected_.noise[start], count, run) ||
          !options_.ignored.empty()) {
        tallied.judged -= mend_exceptions<kShared>(start, count, run);
      }
      add_run(run, count, first == 0, lanes, &strips_(row / kTile, first), &result_.ratios[start],
              &result_.marked[start]);
    }
    for (std::size_t i = 0; i < std::min(kRun, actual_.columns); ++i) {
      tallied.sums += {lanes.whole[i], lanes.local[i], lanes.expected[i]};
      tallied.squared_ratios += lanes.squared_ratio[i];
      tallied.max_ratio = std::max(tallied.max_ratio, lanes.max_ratio[i]);
      tallied.beyond += static_cast<std::size_t>(lanes.beyond[i]);
    }
    return tallied;
  }

  /// Tallies again what is not ordinary, and clears what is not judged. Returns how many those are.
  template <bool kShared>
  std::size_t mend_exceptions(std::size_t start, std::size_t count, RunTally& run) const {
    std::size_t cleared = 0;
    for (std::size_t i = start; i < start + count; ++i) {
      bool judged = options_.ignored.empty() || options_.ignored[i] == 0;
      const Noise& noise = expected_.noise[i];
      if (!steps_.is_ordinary(actual_[i], expected_.value[i], noise)) {
        const Residual residual = steps_.residual(actual_[i], expected_.value[i], noise);
        ElementTally element = tally_element<kShared>(residual, noise);
        if (std::isinf(residual.excess)) element.past_reach = kInfinity;
        run.set(i - start, element);
        judged = judged && residual.judged;
      }
      if (judged) continue;
      run.set(i - start, {});
      ++cleared;
    }
    return cleared;
  }

  /// Whether the evidence of one of `tests` groups suffices.
  bool significant(double evidence, std::size_t tests, bool spans_rows, bool spans_columns) {
    const double enough = kEnoughEvidence + std::log(static_cast<double>(tests));
    if (evidence <= enough) return false;
    if (!shares_)
      shares_ = {distinct_share(expected_.value, false), distinct_share(expected_.value, true)};
    return evidence * (spans_rows ? shares_->first : 1) * (spans_columns ? shares_->second : 1) >
           enough;
  }

  /// Whether shared errors have more energy than their spread explains. Energy that the last
  /// rounding hides most of comes in a few lumps, so one lump's worth is always allowed.
  static bool is_too_loud(const Sums& sums, double spread) {
    return sums.whole > (kEnsembleMargin + kGroupReach * spread) * sums.local + kReach * kReach;
  }

  bool mark(std::size_t row, std::size_t rows, std::size_t column, std::size_t columns) {
    for (std::size_t i = row; i < std::min(row + rows, actual_.rows); ++i)
      std::fill_n(&result_.marked(i, column), std::min(columns, actual_.columns - column), 1);
    return false;
  }

  bool rows_pass() {
    bool passed = true;
    for (std::size_t row = 0; row < actual_.rows; ++row) {
      if (rows_[row].beyond > 0) continue;
      const Sums& sums = rows_[row].sums;
      if (expected_.spread ? is_too_loud(sums, expected_.spread->rows[row])
                           : significant(sums.local, actual_.rows, false, true)) {
        passed = mark(row, 1, 0, actual_.columns);
        result_.row_badness[row] += 1e3;
      }
    }
    return passed;
  }

  bool columns_pass() {
    const std::size_t width = actual_.columns;
    std::vector<Sums> columns(width);
    for (std::size_t band = 0; band < strips_.rows; ++band) {
      for (std::size_t column = 0; column < width; ++column)
        columns[column] += strips_(band, column);
    }
    bool passed = true;
    for (std::size_t column = 0; column < width; ++column) {
      if (expected_.spread ? is_too_loud(columns[column], expected_.spread->column)
                           : significant(columns[column].local, width, true, false)) {
        passed = mark(0, actual_.rows, column, 1);
      }
    }
    return passed;
  }

  bool tiles_pass() {
    bool passed = true;
    for (std::size_t band = 0; band < strips_.rows && !expected_.spread; ++band) {
      for (std::size_t column = 0; column < actual_.columns; column += kTile) {
        double evidence = 0;
        for (std::size_t i = column; i < std::min(column + kTile, actual_.columns); ++i)
          evidence += strips_(band, i).local;
        if (significant(evidence, strips_.size(), true, true))
          passed = mark(band * kTile, kTile, column, kTile);
      }
    }
    return passed;
  }

  /// One crossing moves a whole row, so each row is one observation, and none counts for much.
  [[nodiscard]] double evidence_of_rows() const {
    double evidence = 0;
    double variance = 0;
    for (std::size_t row = 0; row < actual_.rows; ++row) {
      const Sums& sums = rows_[row].sums;
      variance += expected_.spread->rows[row] * expected_.spread->rows[row];
      if (sums.expected == 0) continue;
      const double r = sums.whole / (kEnsembleMargin * sums.expected);
      evidence += std::log(1 - kRowStake + kRowStake * std::min(r, kRowCap));
    }
    // Independent rows would leave the whole this much of its spread.
    const double independent = std::sqrt(variance) / static_cast<double>(actual_.rows);
    return evidence * std::min(1.0, std::pow(independent / expected_.spread->whole, 2));
  }

  /// A value that all rows use, such as a scale, moves them all when it crosses a boundary.
  [[nodiscard]] bool follows_a_shared_crossing() const {
    return std::ranges::any_of(expected_.crossings, [&](const Floats& crossing) {
      double along = 0;
      double length = 0;
      double energy = 0;
      for (std::size_t i = 0; i < actual_.size(); ++i) {
        const double variance = expected_.noise[i].wide_variance();
        const double error = actual_[i] - expected_.value[i];
        if (!(variance > 0) || !std::isfinite(variance + error)) continue;
        along += error * crossing[i] / variance;
        length += double{crossing[i]} * crossing[i] / variance;
        energy += error * error / variance;
      }
      return along * along > kSharedCrossing * length * energy;
    });
  }

  bool whole_passes() {
    Sums sums;
    for (const RowTally& row : rows_) sums += row.sums;
    if (!expected_.spread) return !significant(sums.whole, 1, true, true);
    if (is_too_loud(sums, expected_.spread->whole)) return false;
    if (!expected_.crossings.empty() && significant(evidence_of_rows(), 1, true, false) &&
        !follows_a_shared_crossing())
      return false;
    return expected_.deviations.empty() || std::abs(Directions(expected_, actual_, options_.ignored)
                                                        .along(expected_.value)
                                                        .deviations()) < kDirectionReach;
  }

  const Expectation& expected_;
  const Doubles& actual_;
  const JudgeOptions& options_;
  OutputSteps steps_;
  std::vector<RowTally> rows_;
  Grid<Sums> strips_;  ///< Of each column in each band of rows.
  std::optional<std::pair<double, double>> shares_;
  Judgement result_;
};

}  // namespace

double distinct_share(const Doubles& values, bool of_columns) {
  Indices hashes(of_columns ? values.columns : values.rows);
  for (std::size_t row = 0; row < values.rows; ++row) {
    for (std::size_t column = 0; column < values.columns; ++column) {
      std::size_t& hash = hashes[of_columns ? column : row];
      hash = (std::rotl(hash, 23) ^ std::bit_cast<std::uint64_t>(values(row, column))) *
             0x9E3779B97F4A7C15;
    }
  }
  const auto total = static_cast<double>(hashes.size());
  make_set(hashes);
  return static_cast<double>(hashes.size()) / total;
}

Judgement judge(const Expectation& expected, const Doubles& actual, const JudgeOptions& options) {
  return Judge(expected, actual, options).run();
}

}  // namespace fewbits::detail::diagnosis
