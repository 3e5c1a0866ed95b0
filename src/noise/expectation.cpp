#include "noise/expectation.hpp"

#include "noise/ensemble/ensemble.hpp"
#include "noise/lone_product.hpp"

namespace fewbits::detail::diagnosis {

Expectation Expectation::part(const Indices& rows, const Indices& columns) const {
  if (rows.size() == value.rows && columns.size() == value.columns) return *this;
  const auto cut = [&]<class T>(Grid<T>& grid) {
    if (grid.empty()) return;
    grid = tabulate<T>(
        rows.size(), columns.size(),
        [&, whole = grid](std::size_t i, std::size_t j) { return whole(rows[i], columns[j]); });
  };
  Expectation some = *this;
  cut(some.value);
  cut(some.noise);
  cut(some.lean);
  std::ranges::for_each(some.deviations, cut);
  std::ranges::for_each(some.crossings, cut);
  if (!spread) return some;
  some.spread->rows.clear();
  for (const std::size_t row : rows) some.spread->rows.push_back(spread->rows[row]);
  // At worst the errors that are left out were independent of these.
  const double widening =
      std::sqrt(static_cast<double>(value.rows) / static_cast<double>(rows.size()));
  for (double* group : {&some.spread->column, &some.spread->whole})
    *group = std::max(*group, std::min(*group * widening, std::ranges::max(spread->rows)));
  return some;
}

Expectation Expectation::with_rows(const Indices& rows) const {
  return part(rows, spread_indices(value.columns, value.columns));
}

Value stored_value(const Doubles& values, const std::optional<Cast>& output) {
  return output ? cast_value(value_of(values), *output) : value_of(values);
}

Doubles stored(const Doubles& values, const std::optional<Cast>& output) {
  return output ? to_doubles(stored_value(values, output)) : values;
}

Expectation expect(const Graph& graph, const Region& region, Effort effort, Memo& memo) {
  return lone_product(graph) ? expect_of_product(graph, region, effort, memo)
                             : expect_of_ensemble(graph, region, effort, memo);
}

}  // namespace fewbits::detail::diagnosis
