#include "judge/sensitivity.hpp"

#include <numbers>

#include "cast/draws/philox.hpp"
#include "judge/direction.hpp"
#include "judge/output_steps.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::size_t kMapCells = 96;
constexpr int kFirstEdge = -8;  // In powers of the square root of 2.
constexpr std::size_t kBins = 26;

/// Evenly spread rows that hold about 16,000 elements, with their true noise.
Expectation typical_part(const Assessment& assessment) {
  const Expectation& all = assessment.sample ? assessment.sample->expected : assessment.expected;
  const std::size_t least = all.spread ? 32 : 4;
  Expectation part =
      all.with_rows(spread_indices(all.value.rows, std::max(least, 16384 / all.value.columns)));
  if (part.deviations.size() > kMembers) part.deviations.resize(kMembers);
  return part;
}

/// The output cast, as a device might make it.
Doubles as_written(const Doubles& values, std::optional<Cast> output) {
  if (output && output->is_stochastic()) output = output->with_rounding(Round::nearest_even);
  return stored(values, output);
}

/// Squaring makes the edges powers of two, which the exponent counts.
std::size_t exponent_field(float ratio) {
  return std::bit_cast<std::uint32_t>(ratio * ratio) >> 23 & 0xFF;
}

std::size_t bin_of(std::size_t field) {
  return std::clamp<int>(static_cast<int>(field) - 127 - kFirstEdge + 1, 0, kBins - 1);
}

double normal_draw(std::size_t index) {
  const auto words = philox(0, index);
  return std::sqrt(-2 * std::log((words[0] + 0.5) * 0x1p-32)) *
         std::cos(2 * std::numbers::pi * words[1] * 0x1p-32);
}

}  // namespace

BlindSpot blind_spot(const Assessment& assessment, double must_see) {
  Expectation part = typical_part(assessment);
  const auto scaled = [&](double error) {
    return as_written(
        tabulate<double>(part.value, [&](std::size_t i) { return part.value[i] * (1 + error); }),
        part.output);
  };
  // The test of the direction is linear, so its limit needs no search.
  double directed = kInfinity;
  if (!part.deviations.empty()) {
    const Projection none = Directions(part, scaled(0)).along(part.value);
    directed = kDirectionReach * none.sd + none.slack + std::abs(none.healthy);
    part.deviations.clear();
  }
  const auto shows = [&](double error) {
    return error >= directed || !judge(part, scaled(error)).passed;
  };
  const auto error_at = [](int level) { return std::exp2(level / 2.0); };
  int hidden = part.output ? -52 : -106;
  int shown = 12;
  const bool any = shows(error_at(shown));
  while (any && shown - hidden > 1) {
    const int middle = (hidden + shown) / 2;
    (shows(error_at(middle)) ? shown : hidden) = middle;
  }
  double least = any ? std::min(error_at(shown), directed) : kInfinity;
  if (least > must_see && shows(must_see)) least = must_see;
  const OutputSteps steps(part);
  std::vector<double> reaches;
  for (std::size_t i = 0; i < part.value.size(); ++i) {
    const double reach = steps.step(part.value[i]) + part.noise[i].reach + part.noise[i].slack;
    reaches.push_back(std::isnan(reach) ? kInfinity : reach);
  }
  return {least, median(reaches)};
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
  // Neighbours often share a bin, and would wait for each other's count.
  std::array<std::array<std::size_t, 256>, 4> counts{};
  for (std::size_t i = 0; i < ratios.size(); ++i) ++counts[i % 4][exponent_field(ratios[i])];
  for (const auto& some : counts) {
    for (std::size_t field = 0; field < some.size(); ++field)
      histogram.observed[bin_of(field)] += some[field];
  }

  // Simulated devices with the modelled noise.
  Expectation part = typical_part(assessment);
  part.deviations.clear();
  const std::size_t size = part.value.size();
  const std::size_t runs = std::min<std::size_t>(ceil_div(8192, size), 64);
  const double weight = static_cast<double>(ratios.size()) / static_cast<double>(size * runs);
  for (std::size_t run = 0; run < runs; ++run) {
    const Doubles noisy = tabulate<double>(part.value, [&](std::size_t i) {
      return part.value[i] + part.noise[i].sd * normal_draw(run * size + i);
    });
    const Judgement simulated = judge(part, as_written(noisy, part.output));
    for (const float ratio : simulated.ratios.span())
      histogram.predicted[bin_of(exponent_field(ratio))] += weight;
  }
  return histogram;
}

}  // namespace fewbits::detail::diagnosis
