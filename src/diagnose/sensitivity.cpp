#include "diagnose/sensitivity.hpp"

#include <numbers>

#include "cast/draws/philox.hpp"
#include "diagnose/output_steps.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::size_t kMapCells = 96;
constexpr int kFirstEdge = -8;  // In powers of the square root of 2.
constexpr std::size_t kBins = 26;

/// Evenly spread rows that hold about 16,000 elements, and enough rows for the tests on rows.
Replay sample_of(const Replay& replay) {
  const std::size_t least = replay.carries_noise() ? 32 : 4;
  return replay.sample(
      spread_indices(replay.value.rows, std::max(least, 16384 / replay.value.columns)));
}

/// The output cast, as a device might make it.
Floats rounded(const Doubles& values, const Replay& replay) {
  if (replay.already_rounded) return cast_values(values, Cast{});
  return cast_values(values, replay.output.is_stochastic()
                                 ? replay.output.with_rounding(Round::nearest_even)
                                 : replay.output);
}

std::size_t bin_of(float ratio) {
  // Squaring makes the edges powers of two, which the exponent counts.
  const int exponent =
      static_cast<int>(std::bit_cast<std::uint32_t>(ratio * ratio) >> 23 & 0xFF) - 127;
  return std::clamp<int>(exponent - kFirstEdge + 1, 0, kBins - 1);
}

double normal_draw(std::size_t index) {
  const auto words = philox(0, index);
  return std::sqrt(-2 * std::log((words[0] + 0.5) * 0x1p-32)) *
         std::cos(2 * std::numbers::pi * words[1] * 0x1p-32);
}

}  // namespace

bool zeros_would_pass(const Assessment& assessment) {
  const auto passes = [](const Replay& replay) {
    return judge(replay, tabulate<float>(replay.value, [](std::size_t) { return 0; })).passed;
  };
  const Replay& replay = assessment.replay;
  const auto is_zero = [](float x) { return x == 0; };
  if (std::ranges::all_of(replay.rounded.span(), is_zero) &&
      std::ranges::all_of(assessment.segment.actual.span(), is_zero))
    return false;
  return passes(sample_of(replay)) && passes(replay);
}

BlindSpot blind_spot(const Assessment& assessment) {
  const Replay part = sample_of(assessment.replay);
  const auto shows = [&](int level) {
    const double factor = 1 + std::exp2(level / 2.0);
    const Doubles scaled =
        tabulate<double>(part.value, [&](std::size_t i) { return part.value[i] * factor; });
    return !judge(part, rounded(scaled, part)).passed;
  };
  int hidden = -52;
  int shown = 12;
  const bool any = shows(shown);
  while (any && shown - hidden > 1) {
    const int middle = (hidden + shown) / 2;
    (shows(middle) ? shown : hidden) = middle;
  }
  const OutputSteps steps(part);
  std::vector<double> reaches;
  for (std::size_t i = 0; i < part.value.size(); ++i) {
    const double reach = steps.step(part.value[i]) + part.noise[i].reach + part.noise[i].slack;
    reaches.push_back(std::isnan(reach) ? kInfinity : reach);
  }
  return {any ? std::exp2(shown / 2.0) : kInfinity, median(reaches)};
}

NoiseMap noise_map(const Floats& ratios) {
  NoiseMap map{.rows_per_cell = ceil_div(ratios.rows, kMapCells),
               .columns_per_cell = ceil_div(ratios.columns, kMapCells)};
  map.rows = ceil_div(ratios.rows, map.rows_per_cell);
  map.columns = ceil_div(ratios.columns, map.columns_per_cell);
  map.cells.resize(map.rows * map.columns);
  for (std::size_t row = 0; row < ratios.rows; ++row) {
    for (std::size_t cell = 0; cell < map.columns; ++cell) {
      const std::size_t first = cell * map.columns_per_cell;
      const std::span run(&ratios(row, first),
                          std::min(map.columns_per_cell, ratios.columns - first));
      float& largest = map.cells[row / map.rows_per_cell * map.columns + cell];
      largest = std::max(largest, std::ranges::max(run));
    }
  }
  return map;
}

NoiseHistogram noise_histogram(const Assessment& assessment) {
  NoiseHistogram histogram{{0}, Indices(kBins), std::vector<double>(kBins)};
  for (int edge = kFirstEdge; histogram.edges.size() < kBins; ++edge)
    histogram.edges.push_back(std::exp2(edge / 2.0));
  const Floats& ratios = assessment.judgement.ratios;
  for (const float ratio : ratios.span()) ++histogram.observed[bin_of(ratio)];

  // Simulated devices with the modelled noise.
  const Replay part = sample_of(assessment.replay);
  const std::size_t size = part.value.size();
  const std::size_t runs = std::min<std::size_t>(ceil_div(8192, size), 64);
  const double weight = static_cast<double>(ratios.size()) / static_cast<double>(size * runs);
  for (std::size_t run = 0; run < runs; ++run) {
    const Doubles noisy = tabulate<double>(part.value, [&](std::size_t i) {
      return part.value[i] + part.noise[i].sd * normal_draw(run * size + i);
    });
    const Judgement simulated = judge(part, rounded(noisy, part));
    for (const float ratio : simulated.ratios.span()) histogram.predicted[bin_of(ratio)] += weight;
  }
  return histogram;
}

}  // namespace fewbits::detail::diagnosis
