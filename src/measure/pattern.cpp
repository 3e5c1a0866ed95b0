#include "measure/pattern.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include "core/serial.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Kind = Pattern::Kind;

constexpr std::size_t kMostListed = 4;
/// The share of a region that must be marked for it to count as wrong throughout.
constexpr double kFilled = 0.7;
constexpr std::size_t kSmallestTile = 8;

/// The rows, or the columns, that hold a mark.
struct Axis {
  std::string_view noun;
  std::size_t extent;
  std::span<const std::size_t> held;

  [[nodiscard]] std::size_t span() const { return held.back() - held.front() + 1; }

  /// Whether marks thrown at random would hardly ever keep to so few of them.
  [[nodiscard]] bool confines(std::size_t marks) const {
    const double share = static_cast<double>(held.size()) / static_cast<double>(extent);
    if (share == 1) return false;
    const double entropy = -share * std::log(share) - (1 - share) * std::log1p(-share);
    const double log_choices = entropy * static_cast<double>(extent);
    return log_choices + static_cast<double>(marks) * std::log(share) < std::log(1e-4);
  }

  [[nodiscard]] std::string range(std::size_t first, std::size_t last) const {
    if (first == last) return fmt::format("{} {}", noun, first);
    return fmt::format("{}s {}-{}", noun, first, last);
  }

  [[nodiscard]] std::string span_text() const {
    if (held.back() + 1 != extent || span() == extent) return range(held.front(), held.back());
    if (span() == 1) return fmt::format("the last {} ({})", noun, held.back());
    return fmt::format("the last {} {}s ({}-{})", span(), noun, held.front(), held.back());
  }

  [[nodiscard]] std::string text() const {
    if (held.size() == span()) return span_text();
    const std::size_t step = held[1] - held[0];
    const auto uneven = [step](std::size_t a, std::size_t b) { return b - a != step; };
    if (held.size() > 3 && std::ranges::adjacent_find(held, uneven) == held.end()) {
      return fmt::format("one {} in {} ({}, {}, ... {})", noun, step, held[0], held[1],
                         held.back());
    }
    return fmt::format("{} of {} {}s ({})", held.size(), extent, noun, runs_text(held));
  }
};

struct Finding {
  Kind kind;
  std::string description;
};

bool fills(std::size_t marks, std::size_t area) {
  return static_cast<double>(marks) >= kFilled * static_cast<double>(area);
}

Finding list_elements(std::span<const std::uint8_t> marked, const Axis& rows, std::size_t columns) {
  std::vector<std::string> places;
  for (const std::size_t row : rows.held) {
    for (std::size_t column = 0; column < columns; ++column) {
      if (marked[row * columns + column] == 0) continue;
      places.push_back(fmt::format("[{}, {}]", row, column));
    }
  }
  return {Kind::elements, fmt::format("{} element{} at {}", places.size(),
                                      places.size() == 1 ? "" : "s", joined(places))};
}

std::optional<Finding> one_rectangle(std::size_t count, const Axis& rows, const Axis& columns) {
  const bool all_rows = rows.span() == rows.extent;
  const bool all_columns = columns.span() == columns.extent;
  if ((all_rows && all_columns) || !fills(count, rows.span() * columns.span())) return {};
  if (all_columns) return Finding{Kind::rows, rows.text()};
  if (all_rows) return Finding{Kind::columns, columns.text()};
  return Finding{Kind::tiles, fmt::format("the {} x {} tile in {} and {}", rows.span(),
                                          columns.span(), rows.span_text(), columns.span_text())};
}

/// Counts the marks in each cell of a grid of the smallest tiles, which larger ones add up.
class TileCounts {
 public:
  TileCounts(std::span<const std::uint8_t> marked, const Axis& rows, const Axis& columns)
      : rows_(rows),
        columns_(columns),
        across_(ceil_div(columns.extent, kSmallestTile)),
        counts_(ceil_div(rows.extent, kSmallestTile) * across_) {
    for (const std::size_t row : rows.held) {
      check_interrupt();
      for (const std::size_t column : columns.held) {
        cell(row, column) += marked[row * columns.extent + column] != 0 ? 1 : 0;
      }
    }
  }

  /// Describes the marks as aligned tiles of this size, if each tile is clean or filled.
  std::optional<Finding> as_tiles(std::size_t height, std::size_t width) {
    std::vector<std::string> corners;
    std::size_t filled = 0;
    std::size_t clean = 0;
    for (std::size_t top = 0; top < rows_.extent; top += height) {
      for (std::size_t left = 0; left < columns_.extent; left += width) {
        const std::size_t bottom = std::min(top + height, rows_.extent);
        const std::size_t right = std::min(left + width, columns_.extent);
        const std::size_t marks = marks_in(top, bottom, left, right);
        if (marks == 0) {
          ++clean;
        } else if (!fills(marks, (bottom - top) * (right - left))) {
          return {};
        } else if (++filled <= kMostListed) {
          corners.push_back(fmt::format("[{}, {}]", top, left));
        }
      }
    }
    if (clean == 0) return {};
    return Finding{Kind::tiles,
                   fmt::format("{} tiles of {} x {}, starting at {}{}", filled, height, width,
                               joined(corners), filled > kMostListed ? ", ..." : "")};
  }

 private:
  std::uint8_t& cell(std::size_t row, std::size_t column) {
    return counts_[row / kSmallestTile * across_ + column / kSmallestTile];
  }

  std::size_t marks_in(std::size_t top, std::size_t bottom, std::size_t left, std::size_t right) {
    std::size_t marks = 0;
    for (std::size_t row = top; row < bottom; row += kSmallestTile) {
      for (std::size_t column = left; column < right; column += kSmallestTile) {
        marks += cell(row, column);
      }
    }
    return marks;
  }

  Axis rows_;
  Axis columns_;
  std::size_t across_;
  std::vector<std::uint8_t> counts_;
};

std::optional<Finding> largest_tiles(std::span<const std::uint8_t> marked, const Axis& rows,
                                     const Axis& columns) {
  constexpr std::array<std::size_t, 6> kSides{256, 128, 64, 32, 16, kSmallestTile};
  TileCounts counts(marked, rows, columns);
  for (const std::size_t height : kSides) {
    for (const std::size_t width : kSides) {
      if (height >= rows.extent || width >= columns.extent) continue;
      if (auto found = counts.as_tiles(height, width)) return found;
    }
  }
  return {};
}

Finding describe(std::span<const std::uint8_t> marked, std::size_t count, const Axis& rows,
                 const Axis& columns) {
  if (count == 0) return {Kind::none, "no element"};
  if (count == marked.size()) return {Kind::everywhere, "every element"};
  if (count <= kMostListed) return list_elements(marked, rows, columns.extent);
  if (auto found = one_rectangle(count, rows, columns)) return *found;

  const bool few_rows = rows.confines(count);
  const bool few_columns = columns.confines(count);
  const bool whole_lines = few_rows != few_columns &&  //
                           fills(count, rows.held.size() * columns.held.size());
  if (!whole_lines) {
    if (auto found = largest_tiles(marked, rows, columns)) return *found;
  }
  // Where both confine, an axis with most of its lines marked adds nothing to the other.
  const std::size_t row_share = rows.held.size() * columns.extent;
  const std::size_t column_share = columns.held.size() * rows.extent;
  const bool most = fills(std::max(row_share, column_share), marked.size());
  if (few_rows && few_columns && !most) {
    return {Kind::tiles, fmt::format("parts of {} and {}", rows.text(), columns.text())};
  }
  if (few_rows && (!few_columns || row_share <= column_share)) return {Kind::rows, rows.text()};
  if (few_columns) return {Kind::columns, columns.text()};
  if (fills(count, marked.size())) {
    return {Kind::everywhere, fmt::format("{} of {} elements, all over", count, marked.size())};
  }
  return {Kind::scattered, fmt::format("{} scattered elements of {}", count, marked.size())};
}

}  // namespace

Pattern find_pattern(std::span<const std::uint8_t> marked, std::size_t columns) {
  Pattern pattern;
  const std::size_t rows = marked.empty() ? 0 : marked.size() / columns;
  std::vector<std::uint8_t> in_column(marked.empty() ? 0 : columns);
  serial_for(rows, [&](std::size_t row) {
    const auto line = marked.subspan(row * columns, columns);
    const std::size_t marks = columns - static_cast<std::size_t>(std::ranges::count(line, 0));
    if (marks == 0) return;
    pattern.count += marks;
    pattern.rows.push_back(row);
    std::ranges::transform(line, in_column, in_column.begin(), std::bit_or<std::uint8_t>{});
  });
  serial_for(in_column.size(), [&](std::size_t column) {
    if (in_column[column] != 0) pattern.columns.push_back(column);
  });
  Finding finding = describe(marked, pattern.count, {"row", rows, pattern.rows},
                             {"column", columns, pattern.columns});
  pattern.kind = finding.kind;
  pattern.description = std::move(finding.description);
  return pattern;
}

std::string runs_text(std::span<const std::size_t> indices, std::size_t most_runs) {
  std::vector<std::string> runs;
  std::size_t next = 0;
  while (next < indices.size() && runs.size() < most_runs) {
    const std::size_t first = indices[next];
    std::size_t last = first;
    for (++next; next < indices.size() && indices[next] == last + 1; ++next) ++last;
    runs.push_back(first == last ? fmt::format("{}", first) : fmt::format("{}-{}", first, last));
  }
  const std::string listed = joined(runs);
  return next == indices.size() ? listed
                                : fmt::format("{} and {} more", listed, indices.size() - next);
}

}  // namespace fewbits::detail
