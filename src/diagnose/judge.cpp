#include "diagnose/judge.hpp"

#include <numbers>
#include <numeric>

#include "diagnose/output_steps.hpp"
#include "tensor/layout.hpp"

// A mean square of errors with heavy tails has no known distribution, so the tests bet instead. If
// each r = error^2 / variance has a mean of at most 1, so has the product of all (1 - w + w r), and
// it reaches e^x with a chance of at most e^-x. Its logarithm is the evidence.

namespace fewbits::detail::diagnosis {
namespace {

constexpr double kEnoughEvidence = 12;
// Room for what the noise model leaves out, as factors on the variance.
constexpr double kModelMargin = 1.25;
constexpr double kCarriedMargin = 1.5;
// No single element or row counts for more than this.
constexpr double kElementCap = 36;
constexpr double kRowCap = 10;
constexpr std::size_t kTile = 16;
constexpr std::size_t kRun = 128;

/// log((1 + r) / 2), within 0.004.
float evidence_of(double r) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(1 + std::min(r, kElementCap)));
  const float fraction = static_cast<float>(bits & 0x7FFFFF) * 0x1p-23F;
  const auto exponent = static_cast<float>(static_cast<int>(bits >> 23) - 128);
  return std::numbers::ln2_v<float> * (exponent + fraction * (1.3466F - 0.3466F * fraction));
}

struct ElementTally {
  double ratio;
  double squared_ratio;  ///< 0 if it is infinite.
  double past_reach;
  double evidence;
  double local_evidence;
  double energy;
  double expected_energy;
};

/// An array for each field, which vectors can fill.
struct RunTally {
  std::array<std::array<double, kRun>, 7> fields;

  void set(std::size_t i, const ElementTally& element) {
    const auto [a, b, c, d, e, f, g] = element;
    std::size_t field = 0;
    for (const double value : {a, b, c, d, e, f, g}) fields[field++][i] = value;
  }
  ElementTally operator[](std::size_t i) const {
    return {fields[0][i], fields[1][i], fields[2][i], fields[3][i],
            fields[4][i], fields[5][i], fields[6][i]};
  }
};

ElementTally tally_element(const Residual& residual, const Noise& noise, bool carried) {
  const double ratio = residual.error > 0 ? residual.error / residual.expected : 0;
  const double excess2 = residual.excess * residual.excess;
  const double variance = double{noise.sd} * noise.sd;
  const double local = std::max(1.5 * noise.sd, (carried ? 1 / 3.0 : 1 / 6.5) * noise.reach);
  // A whole tensor is tested by energy if noise is carried, and otherwise by evidence.
  const double whole =
      1 / (carried ? residual.expected * residual.expected : kModelMargin * variance);
  const auto if_noisy = [&](double value) { return variance != 0 ? value : 0; };
  return {.ratio = ratio,
          .squared_ratio = ratio < kInfinity ? ratio * ratio : 0,
          .past_reach = residual.excess - noise.reach,
          .evidence = if_noisy(carried ? 0 : evidence_of(whole * excess2)),
          .local_evidence = if_noisy(evidence_of(excess2 / (local * local))),
          .energy = if_noisy(carried ? whole * excess2 : 0),
          .expected_energy = if_noisy(carried ? whole * variance : 0)};
}

FEWBITS_WIDE_LOOPS void tally_as_ordinary(const OutputSteps steps, bool carried,
                                          const float* actual, const double* values,
                                          const Noise* noise, std::size_t count,
                                          RunTally& __restrict out) {
  const auto loop = [&](auto known) {
    for (std::size_t i = 0; i < count; ++i) {
      out.set(i, tally_element(steps.ordinary_residual(actual[i], values[i], noise[i]), noise[i],
                               known));
    }
  };
  carried ? loop(std::true_type{}) : loop(std::false_type{});
}

struct RowTally {
  double evidence = 0;
  double local_evidence = 0;  ///< Against the noise of an unlucky row.
  double energy = 0;
  double expected_energy = 0;
  double squared_ratios = 0;
  double max_ratio = 0;
  std::size_t beyond = 0;
  std::size_t judged = 0;

  void add(const ElementTally& element) {
    evidence += element.evidence;
    local_evidence += element.local_evidence;
    energy += element.energy;
    expected_energy += element.expected_energy;
    squared_ratios += element.squared_ratio;
    max_ratio = std::max(max_ratio, element.ratio);
  }
};

class Judge {
 public:
  Judge(const Replay& replay, const Floats& actual, const Mask& ignored)
      : replay_(replay),
        actual_(actual),
        ignored_(ignored),
        steps_(replay),
        carried_(replay.carries_noise()),
        rows_(actual.rows),
        strips_(Floats::uninitialised(ceil_div(actual.rows, kTile), actual.columns)) {
    result_.marked = Mask::uninitialised(actual.rows, actual.columns);
    result_.ratios = Floats::uninitialised(actual.rows, actual.columns);
  }

  Judgement run() {
    parallel_for(
        strips_.rows, 1 + kGridGrain / (kTile * actual_.columns),
        [&](std::size_t begin, std::size_t end) {
          std::fill(&strips_(begin, 0), &strips_(begin, 0) + (end - begin) * strips_.columns, 0.0F);
          for (std::size_t row = begin * kTile; row < std::min(end * kTile, actual_.rows); ++row) {
            rows_[row] = tally(row);
          }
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
    result_.passed =
        result_.beyond == 0 && parts_pass() && !significant(whole_evidence(), 1, true, true);
    return result_;
  }

 private:
  RowTally tally(std::size_t row) {
    RowTally sums;
    RunTally run;
    for (std::size_t first = 0; first < actual_.columns; first += kRun) {
      const std::size_t start = row * actual_.columns + first;
      const std::size_t count = std::min(kRun, actual_.columns - first);
      tally_as_ordinary(steps_, carried_, &actual_[start], &replay_.value[start],
                        &replay_.noise[start], count, run);
      for (std::size_t n = 0; n < count; ++n) {
        const std::size_t i = start + n;
        ElementTally element = run[n];
        bool judged = ignored_.empty() || ignored_[i] == 0;
        if (!steps_.is_ordinary(actual_[i], replay_.value[i], replay_.noise[i])) [[unlikely]] {
          const Residual residual = steps_.residual(actual_[i], replay_.value[i], replay_.noise[i]);
          element = tally_element(residual, replay_.noise[i], carried_);
          judged = judged && residual.judged;
        }
        result_.marked[i] = static_cast<std::uint8_t>(judged && element.past_reach > 0);
        result_.ratios[i] = judged ? static_cast<float>(element.ratio) : 0;
        if (!judged) continue;
        ++sums.judged;
        sums.beyond += result_.marked[i];
        sums.add(element);
        strips_(row / kTile, first + n) += static_cast<float>(element.local_evidence);
      }
    }
    return sums;
  }

  /// Where errors move whole rows, each row is one observation.
  [[nodiscard]] double whole_evidence() const {
    double evidence = 0;
    for (const RowTally& row : rows_) {
      evidence += row.evidence;
      if (row.expected_energy == 0) continue;
      const double r = row.energy / (kCarriedMargin * row.expected_energy);
      evidence += std::log(0.1 + 0.9 * std::min(r, kRowCap));
    }
    // Errors that whole columns share leave the rows only as many observations as there are
    // columns.
    if (replay_.columns_move) evidence *= std::min(1.0, actual_.columns / (4.0 * actual_.rows));
    return evidence;
  }

  /// Whether the evidence of one of `tests` groups suffices.
  bool significant(double evidence, std::size_t tests, bool spans_rows, bool spans_columns) {
    const double enough = kEnoughEvidence + std::log(static_cast<double>(tests));
    if (evidence <= enough) return false;
    if (!shares_)
      shares_ = {distinct_share(replay_.value, false), distinct_share(replay_.value, true)};
    return evidence * (spans_rows ? shares_->first : 1) * (spans_columns ? shares_->second : 1) >
           enough;
  }

  void mark(std::size_t row, std::size_t rows, std::size_t column, std::size_t columns) {
    for (std::size_t i = row; i < std::min(row + rows, actual_.rows); ++i) {
      std::fill_n(&result_.marked(i, column), std::min(columns, actual_.columns - column), 1);
    }
    parts_pass_ = false;
  }

  bool parts_pass() {
    const std::size_t width = actual_.columns;
    for (std::size_t row = 0; row < actual_.rows; ++row) {
      if (significant(rows_[row].local_evidence, actual_.rows, false, true)) mark(row, 1, 0, width);
    }
    if (replay_.columns_move || !parts_pass_) return parts_pass_;
    std::vector<double> columns(width);
    for (std::size_t i = 0; i < strips_.size(); ++i) columns[i % width] += strips_[i];
    for (std::size_t column = 0; column < width; ++column) {
      if (significant(columns[column], width, true, false)) mark(0, actual_.rows, column, 1);
    }
    if (!parts_pass_) return false;
    for (std::size_t band = 0; band < strips_.rows; ++band) {
      for (std::size_t column = 0; column < width; column += kTile) {
        const float* first = &strips_(band, column);
        const double evidence =
            std::accumulate(first, first + std::min(kTile, width - column), 0.0);
        if (significant(evidence, strips_.size(), true, true))
          mark(band * kTile, kTile, column, kTile);
      }
    }
    return parts_pass_;
  }

  const Replay& replay_;
  const Floats& actual_;
  const Mask& ignored_;
  OutputSteps steps_;
  bool carried_;
  std::vector<RowTally> rows_;
  Floats strips_;  ///< The local evidence of each column in each band of rows.
  std::optional<std::pair<double, double>> shares_;
  bool parts_pass_ = true;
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

Judgement judge(const Replay& replay, const Floats& actual, const Mask& ignored) {
  return Judge(replay, actual, ignored).run();
}

}  // namespace fewbits::detail::diagnosis
