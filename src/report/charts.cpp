#include "report/charts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "report/wording.hpp"

namespace fewbits::detail {
namespace {

/// Where each colour after the first starts. The last is for NaN and Inf.
constexpr std::array<float, 8> kLevelStarts{0.5F, 1, 2, 3, 6, 16, 64, INFINITY};
/// Gaussian noise stays below this in a billion elements.
constexpr float kAlarming = 6;
constexpr std::size_t kMostRings = 12;

/// The plot's rectangle within a picture.
struct Frame {
  double left = 46;
  double top = 12;
  double width = 440;
  double height = 270;

  [[nodiscard]] double x(double share) const { return left + share * width; }
  [[nodiscard]] double y(double share) const { return top + share * height; }

  [[nodiscard]] std::string open(std::string_view name, std::string_view label) const {
    return fmt::format(R"(<svg class="{}" role="img" aria-label="{}" viewBox="0 0 {} {}">)", name,
                       label, left + width + 16, top + height + 42);
  }
  [[nodiscard]] std::string tick_below(double share, std::string_view label) const {
    return fmt::format(R"(<path class="axis" d="M{0:.1f} {1}v4"/>)"
                       R"(<text x="{0:.1f}" y="{2}" text-anchor="middle">{3}</text>)",
                       x(share), y(1), y(1) + 17, label);
  }
  [[nodiscard]] std::string tick_left(double share, std::string_view label) const {
    return fmt::format(R"(<path class="axis" d="M{0} {1:.1f}h-4"/>)"
                       R"(<text x="{2}" y="{1:.1f}" dy="4" text-anchor="end">{3}</text>)",
                       left, y(share), left - 7, label);
  }
  [[nodiscard]] std::string close(std::string_view axis_title) const {
    return fmt::format(R"(<text x="{}" y="{}" text-anchor="middle">{}</text></svg>)", x(0.5),
                       y(1) + 35, axis_title);
  }
};

double share_of(std::size_t part, std::size_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

/// Powers of two, as kernels' tiles are, and at most 8 of them.
std::vector<std::size_t> ticks_for(std::size_t extent) {
  std::size_t step = 1;
  while (step * 8 < extent) step *= 2;
  std::vector<std::size_t> ticks;
  for (std::size_t tick = 0; tick < extent; tick += step) ticks.push_back(tick);
  return ticks;
}

std::string index_ticks(const Frame& frame, std::size_t extent, std::size_t drawn, bool below) {
  std::string svg;
  for (const std::size_t tick : ticks_for(extent)) {
    const double share = share_of(2 * tick + 1, 2 * drawn);
    const std::string label = std::to_string(tick);
    svg += below ? frame.tick_below(share, label) : frame.tick_left(share, label);
  }
  return svg;
}

std::size_t columns_of(const Shape& shape) { return shape.empty() ? 1 : shape.back(); }
std::size_t rows_of(const Shape& shape) { return element_count(shape) / columns_of(shape); }

std::size_t level_of(float cell) {
  return std::ranges::count_if(kLevelStarts, [cell](float start) { return !(cell < start); });
}

/// One path for each colour, whose strokes are the runs of cells along a row.
std::string cell_paths(const NoiseMap& map) {
  std::array<std::string, kLevelStarts.size() + 1> strokes;
  for (std::size_t row = 0; row < map.rows; ++row) {
    const auto cells = std::span(map.cells).subspan(row * map.columns, map.columns);
    for (std::size_t first = 0, end = 0; first < map.columns; first = end) {
      const std::size_t level = level_of(cells[first]);
      while (end < map.columns && level_of(cells[end]) == level) ++end;
      strokes.at(level) += fmt::format("M{} {}.5h{}", first, row, end - first);
    }
  }
  std::string svg;
  for (std::size_t level = 0; level < strokes.size(); ++level) {
    if (strokes.at(level).empty()) continue;
    svg += fmt::format(R"(<path class="level{}" d="{}"/>)", level, strokes.at(level));
  }
  return svg;
}

std::string span_text(std::string_view noun, std::size_t cell, std::size_t per_cell,
                      std::size_t extent) {
  const std::size_t first = cell * per_cell;
  const std::size_t last = std::min(first + per_cell, extent) - 1;
  return first == last ? fmt::format("{} {}", noun, first)
                       : fmt::format("{}s {}-{}", noun, first, last);
}

// A few bad cells are easy to miss; many speak for themselves.
std::string rings(const StageDiagnosis& stage, const Frame& frame) {
  const NoiseMap& map = stage.map;
  if (stage.beyond_noise == 0) return {};
  std::string svg;
  std::size_t count = 0;
  const float least = std::min(kAlarming, std::ranges::max(map.cells));
  for (std::size_t i = 0; i < map.cells.size(); ++i) {
    if (map.cells[i] < least) continue;
    if (++count > kMostRings) return {};
    const std::size_t row = i / map.columns;
    const std::size_t column = i % map.columns;
    svg += fmt::format(R"(<circle class="ring" cx="{:.1f}" cy="{:.1f}" r="10">)"
                       "<title>{}, {}: {} times the noise</title></circle>",
                       frame.x(share_of(2 * column + 1, 2 * map.columns)),
                       frame.y(share_of(2 * row + 1, 2 * map.rows)),
                       span_text("row", row, map.rows_per_cell, rows_of(stage.shape)),
                       span_text("column", column, map.columns_per_cell, columns_of(stage.shape)),
                       short_number(map.cells[i]));
  }
  return svg;
}

std::string power_of_ten(int exponent) {
  constexpr std::array<std::string_view, 5> kThousands{"", "k", "M", "G", "T"};
  return "1" + std::string(exponent % 3, '0') + std::string(kThousands.at(exponent / 3));
}

std::string row_strip(const Frame& frame, std::span<const std::size_t> rows, std::size_t extent,
                      double top, std::string_view name, std::string_view label) {
  const std::size_t slots = std::min(extent, static_cast<std::size_t>(frame.width / 2));
  const double slot = frame.width / static_cast<double>(slots);
  std::string marks;
  std::size_t drawn = slots;
  for (const std::size_t row : rows) {
    if (std::exchange(drawn, row * slots / extent) == row * slots / extent) continue;
    marks += fmt::format("M{:.1f} {}h{:.1f}", frame.x(share_of(drawn, slots)), top + 8,
                         slot > 4 ? slot - 1 : slot);
  }
  return fmt::format(R"(<text x="{0}" y="{1}" dy="4" text-anchor="end">{2}</text>)"
                     R"(<path class="strip" d="M{3} {1}h{4}"/><path class="strip {5}" d="{6}"/>)",
                     frame.left - 10, top + 8, label, frame.left, frame.width, name, marks);
}

}  // namespace

std::string map_chart(const StageDiagnosis& stage) {
  const NoiseMap& map = stage.map;
  Frame frame;
  frame.height = std::min(frame.height, 24 * static_cast<double>(map.rows));
  std::string svg = frame.open("map", "Error over expected noise, by row and column");
  svg += fmt::format(
      R"(<svg class="cells" x="{}" y="{}" width="{}" height="{}" viewBox="0 0 {} {}" )"
      R"(preserveAspectRatio="none">{}</svg>)",
      frame.left, frame.top, frame.width, frame.height, map.columns, map.rows, cell_paths(map));
  svg += index_ticks(frame, rows_of(stage.shape), map.rows * map.rows_per_cell, false);
  svg += index_ticks(frame, columns_of(stage.shape), map.columns * map.columns_per_cell, true);
  return svg + rings(stage, frame) + frame.close("column");
}

std::string map_legend() {
  std::string html = R"(<div class="legend"><span class="level0">0</span>)";
  for (std::size_t i = 0; i < kLevelStarts.size(); ++i) {
    const float start = kLevelStarts.at(i);
    html += fmt::format(R"(<span class="level{}">{}</span>)", i + 1,
                        std::isinf(start) ? "NaN, Inf" : short_number(start));
  }
  return html + "</div>";
}

std::string histogram_chart(const NoiseHistogram& histogram) {
  const Frame frame;
  const std::size_t bins = histogram.edges.size();
  const auto total = std::reduce(histogram.observed.begin(), histogram.observed.end());
  // The axis starts below 1, so that a single element has a bar.
  constexpr double kLowest = -0.6;
  const double highest = std::log10(std::max(static_cast<double>(total), 10.0));
  const auto depth_of = [&](double count) {
    return (highest - std::max(std::log10(count), kLowest)) / (highest - kLowest);
  };

  std::string svg = frame.open("histogram", "Elements by error over expected noise");
  for (int exponent = 0; exponent <= highest; ++exponent) {
    const double depth = depth_of(std::pow(10.0, exponent));
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}h{}"/>)", frame.left, frame.y(depth),
                       frame.width);
    svg += frame.tick_left(depth, power_of_ten(exponent));
  }
  std::string predicted;
  const double bar = frame.width / static_cast<double>(bins);
  for (std::size_t bin = 0; bin < bins; ++bin) {
    const double edge = histogram.edges[bin];
    const double left = frame.x(share_of(bin, bins));
    const double top = frame.y(depth_of(static_cast<double>(histogram.observed[bin])));
    if (histogram.observed[bin] > 0) {
      svg += fmt::format(
          R"(<rect class="bar{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}">)"
          "<title>from {}: {} observed, {} predicted</title></rect>",
          edge >= kAlarming ? " far" : "", left + 1, top, bar - 2, frame.y(1) - top,
          short_number(edge), histogram.observed[bin], short_number(histogram.predicted[bin]));
    }
    predicted += fmt::format("{}{:.1f} {:.1f}h{:.1f}", bin == 0 ? 'M' : 'L', left,
                             frame.y(depth_of(histogram.predicted[bin])), bar);
    const double octave = std::log2(edge) / (bins > 24 ? 2 : 1);
    if (bin == 0 || (bin > 1 && std::abs(octave - std::round(octave)) < 0.01)) {
      const std::string label =
          edge > 0 && edge < 1 ? "1/" + short_number(1 / edge) : short_number(edge);
      svg += frame.tick_below(share_of(bin, bins), label + (bin + 1 == bins ? "+" : ""));
    }
  }
  svg += fmt::format(R"(<path class="predicted" d="{}"/><path class="axis" d="M{} {}h{}"/>)",
                     predicted, frame.left, frame.y(1), frame.width);
  return svg + frame.close("error / expected noise");
}

std::string crossings_chart(const StageDiagnosis& stage) {
  const Frame frame{.left = 130, .top = 2, .width = 880, .height = 40};
  const std::size_t rows = rows_of(stage.shape);
  std::string svg = frame.open("rows", "Rows that hold a crossing, and rows that fail");
  svg += row_strip(frame, stage.crossings.rows, rows, frame.top, "crossed", "holds a crossing");
  if (stage.against_reference) {
    svg += row_strip(frame, stage.against_reference->mismatch_rows, rows, frame.top + 22, "failing",
                     "fails the tolerance");
  }
  return svg + index_ticks(frame, rows, rows, true) + frame.close("row");
}

}  // namespace fewbits::detail
