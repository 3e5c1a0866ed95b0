#include "graph/grid.hpp"

#include <numeric>
#include "core/sorting.hpp"

namespace fewbits::detail::diagnosis {

Floats transposed(const Floats& grid) {
  constexpr std::size_t kBand = 16;
  const auto out = Floats::uninitialised(grid.columns, grid.rows);
  parallel_for(out.rows, 8 * kBand, [&](std::size_t begin, std::size_t end) {
    for (std::size_t band = begin; band < end; band += kBand) {
      const std::size_t stop = std::min(band + kBand, end);
      for (std::size_t column = 0; column < out.columns; ++column) {
        for (std::size_t row = band; row < stop; ++row) out(row, column) = grid(column, row);
      }
    }
  });
  return out;
}

Indices spread_indices(std::size_t size, std::size_t count) {
  Indices indices(std::min(size, count));
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = i * size / indices.size();
  return indices;
}

Indices worst_and_spread(std::size_t size, std::size_t count, const std::vector<double>& badness,
                         std::size_t worst) {
  Indices indices = sorted_indices(
      badness.size(), [&](std::size_t a, std::size_t b) { return badness[a] > badness[b]; });
  indices.resize(std::min(indices.size(), worst));
  std::ranges::copy(spread_indices(size, count - indices.size()), std::back_inserter(indices));
  return indices;
}

void make_set(Indices& indices) {
  if (!std::ranges::is_sorted(indices)) {
    // Many indices into a short axis are quicker ticked off than sorted.
    if (const std::size_t top = std::ranges::max(indices); top < 16 * indices.size()) {
      std::vector<std::uint8_t> seen(top + 1);
      for (const std::size_t index : indices) seen[index] = 1;
      indices.clear();
      for (std::size_t index = 0; index <= top; ++index) {
        if (seen[index] != 0) indices.push_back(index);
      }
      return;
    }
    std::ranges::sort(indices);
  }
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());
}

double median(std::vector<double>& values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace fewbits::detail::diagnosis
