#include "noise/ensemble/ensemble.hpp"

#include <numbers>
#include <numeric>

#include "noise/ensemble/draws.hpp"
#include "noise/ensemble/extremes.hpp"
#include "noise/ensemble/member.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Float64's own errors stay far below this, and any other choice moves a result by more.
constexpr double kSameResult = 1e-11;

/// The standard deviation of the devices' energies over their mean.
class Scatter {
 public:
  void add(double energy) {
    sum_ += energy;
    squares_ += energy * energy;
    ++count_;
  }
  /// Without any energy it is that of one normal error.
  [[nodiscard]] double relative() const {
    if (sum_ == 0) return std::numbers::sqrt2;
    return std::sqrt(std::max(0.0, squares_ * count_ / (sum_ * sum_) - 1) * count_ / (count_ - 1));
  }

 private:
  double sum_ = 0;
  double squares_ = 0;
  double count_ = 0;
};

/// Each group counts as no steadier than the median one, since few devices estimate it.
std::vector<double> steadied(const std::vector<Scatter>& groups) {
  std::vector<double> spreads(groups.size());
  std::ranges::transform(groups, spreads.begin(), &Scatter::relative);
  std::vector<double> copy = spreads;
  const double typical = median(copy);
  for (double& spread : spreads) spread = std::max(spread, typical);
  return spreads;
}

Spread spread_of(const Expectation& expected) {
  const Doubles& value = expected.value;
  const double eps = expected.output ? expected.output->format().eps() : 0;
  const Doubles weights = tabulate<double>(value, [&](std::size_t i) {
    const double total = expected.noise[i].wide_variance() + eps * eps * value[i] * value[i] / 24;
    return total > 0 && total < kInfinity ? 1 / total : 0;
  });
  std::vector<Scatter> rows(value.rows);
  std::vector<Scatter> columns(value.columns);
  Scatter whole;
  for (const Floats& deviation : expected.deviations) {
    std::vector<double> down(value.columns);
    for (std::size_t row = 0; row < value.rows; ++row) {
      double along = 0;
      for (std::size_t column = 0; column < value.columns; ++column) {
        const double energy =
            weights(row, column) * deviation(row, column) * deviation(row, column);
        along += energy;
        down[column] += energy;
      }
      rows[row].add(along);
    }
    for (std::size_t column = 0; column < value.columns; ++column)
      columns[column].add(down[column]);
    whole.add(std::reduce(down.begin(), down.end()));
  }
  return {steadied(rows), std::ranges::max(steadied(columns)), whole.relative()};
}

class Ensemble {
 public:
  Ensemble(const Graph& graph, const Region& region, Effort effort, Memo& memo)
      : graph_(graph), region_(region), memo_(memo), scout_(graph, effort, memo) {
    expected_.output = graph.output;
    expected_.value = to_doubles(
        evaluate(graph.root, region,
                 {.rounder = &scout_, .known = &memo, .record = &memo, .keep = Keep::all}));
    is_free_ = tabulate<std::uint8_t>(expected_.value, [](std::size_t) { return 0; });
  }

  Expectation run() {
    const std::size_t teams = scout_.effort() == Effort::thorough ? kThoroughTeams : 1;
    for (std::size_t index = 0; index < teams * kMembers; ++index) {
      Member member(scout_, index);
      expected_.deviations.push_back(with_leeway(deviation_of(member, scout_.is_narrow()), index));
    }
    LeaningRun leaning(scout_);
    expected_.lean = deviation_of(leaning, false);
    const Doubles variance = mean_square(expected_.deviations);
    const Doubles rare = mean_square(run_wild(teams));
    expected_.noise = tabulate<Noise>(variance, [&](std::size_t i) {
      const double sd = std::sqrt(variance[i]);
      return Noise{static_cast<float>(sd),
                   static_cast<float>(kReach * sd + kWildReach * std::sqrt(rare[i])),
                   std::abs(expected_.lean[i])};
    });
    if (scout_.effort() >= Effort::careful) run_loud(teams * kMembers);
    for_each_index(variance.size(), [&](std::size_t i) {
      if (is_free_[i] != 0 || !expected_.noise[i].bounded())
        expected_.noise[i] = Noise::unbounded();
    });
    if (scout_.has_choices()) free_near_ties();
    expected_.spread = spread_of(expected_);
    return std::move(expected_);
  }

 private:
  [[nodiscard]] Doubles result_of(Rounder& rounder, bool rough) const {
    return to_doubles(
        evaluate(graph_.root, region_, {.rounder = &rounder, .known = &memo_, .rough = rough}));
  }

  /// Where a legal device and the replay differ on NaN or Inf, anything goes.
  Floats deviation_of(Rounder& rounder, bool rough) {
    const Doubles result = result_of(rounder, rough);
    const Doubles& value = expected_.value;
    return tabulate<float>(value, [&](std::size_t i) {
      const auto distance = static_cast<float>(result[i] - value[i]);
      if (std::isfinite(distance)) return distance;
      if (result[i] != value[i] && !(std::isnan(result[i]) && std::isnan(value[i])))
        is_free_[i] = 1;
      return 0.0F;
    });
  }

  [[nodiscard]] Floats with_leeway(const Floats& deviation, std::size_t index) const {
    if (graph_.leeway == 0) return deviation;
    const Doubles& value = expected_.value;
    const double common = std::sqrt(12.0) * offset_for(index, 0);
    double squares = 0;
    for (const double x : value.span()) squares += std::isfinite(x) ? x * x : 0;
    const double typical = std::sqrt(squares / static_cast<double>(value.size()));
    return tabulate<float>(value, [&](std::size_t i) {
      const double error = value[i] * common + typical * normal_draw_for(value[i], index);
      return deviation[i] + (std::isfinite(error) ? graph_.leeway * error : 0);
    });
  }

  [[nodiscard]] Doubles mean_square(const std::vector<Floats>& runs) const {
    const Doubles mean = tabulate<double>(expected_.value, [](std::size_t) { return 0; });
    const double share = 1 / static_cast<double>(runs.size());
    for (const Floats& run : runs)
      for_each_index(mean.size(), [&](std::size_t i) { mean[i] += share * run[i] * run[i]; });
    return mean;
  }

  std::vector<Floats> run_wild(std::size_t teams) {
    std::vector<Floats> runs;
    for (std::size_t index = 0; index < 2 * teams * kWildPairs && scout_.has_brinks(); ++index) {
      WildRun wild(scout_, teams * kMembers, index);
      runs.push_back(deviation_of(wild, scout_.is_narrow()));
      if (index % 2 == 0) continue;
      expected_.crossings.push_back(tabulate<float>(
          runs[index], [&](std::size_t i) { return (runs[index][i] - runs[index - 1][i]) / 2; }));
    }
    return runs;
  }

  void run_loud(std::size_t first) {
    for (std::size_t index = first; index < first + kMembers; ++index) {
      Member loud(scout_, index, kLoudness);
      const Doubles result = result_of(loud, scout_.is_narrow());
      for_each_index(result.size(), [&](std::size_t i) {
        const double reach = kLoudReach * std::abs(result[i] - expected_.value[i]);
        if (std::isfinite(reach))
          expected_.noise[i].reach = std::max(expected_.noise[i].reach, static_cast<float>(reach));
      });
    }
  }

  void free_near_ties() {
    OtherChoices other(scout_, expected_.deviations.size());
    const Doubles result = result_of(other, false);
    for (std::size_t i = 0; i < result.size(); ++i) {
      const double value = expected_.value[i];
      const double room = kSameResult * std::abs(value) + 1e-6 * expected_.noise[i].sd;
      if (result[i] == value || std::isnan(value) || std::abs(result[i] - value) <= room) continue;
      const bool is_finite = std::isfinite(value + result[i]) && expected_.noise[i].bounded();
      expected_.noise[i] = is_finite ? Noise::finite() : Noise::unbounded();
      ++expected_.near_ties;
    }
  }

  const Graph& graph_;
  const Region& region_;
  Memo& memo_;
  Scout scout_;
  Expectation expected_;
  Mask is_free_;
};

}  // namespace

Expectation expect_of_ensemble(const Graph& graph, const Region& region, Effort effort,
                               Memo& memo) {
  return Ensemble(graph, region, effort, memo).run();
}

Doubles one_device(const Graph& graph, const Memo& memo) {
  Scout scout(graph, Effort::rough, memo);
  Member member(scout, 0);
  return to_doubles(evaluate(graph.root, whole_region(graph.root->shape),
                             {.rounder = &member, .known = &memo, .rough = true}));
}

}  // namespace fewbits::detail::diagnosis
