#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "core/parallel.hpp"
#include "core/wide_loops.hpp"
#include "fewbits/tensor.hpp"
#include "graph/grid_memory.hpp"
#include "measure/product.hpp"

namespace fewbits::detail::diagnosis {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Indices = std::vector<std::size_t>;

/// A tensor as a plain matrix, with its leading axes merged. Copies share the elements, which may
/// be the user's: only the function that makes a grid writes to it.
template <class T>
struct Grid {
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::shared_ptr<void> owner{};
  T* values = nullptr;

  static Grid uninitialised(std::size_t height, std::size_t width) {
    Grid grid{height, width, GridMemory::take(height * width * sizeof(T))};
    grid.values = static_cast<T*>(grid.owner.get());
    return grid;
  }

  [[nodiscard]] std::size_t size() const { return rows * columns; }
  [[nodiscard]] bool empty() const { return values == nullptr; }
  T& operator[](std::size_t index) const { return values[index]; }
  T& operator()(std::size_t row, std::size_t column) const {
    return values[row * columns + column];
  }
  [[nodiscard]] std::span<const T> span() const { return {values, size()}; }
  [[nodiscard]] MatrixRef<T> matrix() const { return {values, rows, columns}; }
  [[nodiscard]] TensorView view() const { return {values, ElementType::of<T>(), {rows, columns}}; }
};

using Floats = Grid<float>;
using Doubles = Grid<double>;
using Mask = Grid<std::uint8_t>;

inline constexpr std::size_t kGridGrain = 1 << 15;

/// Calls `body(index)` for each index below `size`, on all threads.
template <class Body>
void for_each_index(std::size_t size, const Body& body) {
  parallel_for(size, kGridGrain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) body(i);
  });
}

/// Calls `body(row)` for each row, on all threads.
template <class T, class Body>
void for_each_row(const Grid<T>& grid, const Body& body) {
  parallel_for(grid.rows, 1 + kGridGrain / (grid.columns + 1),
               [&](std::size_t begin, std::size_t end) {
                 for (std::size_t row = begin; row < end; ++row) body(row);
               });
}

/// The grid of `element(row, column)`.
template <class T, class Element>
Grid<T> tabulate(std::size_t rows, std::size_t columns, const Element& element) {
  const auto grid = Grid<T>::uninitialised(rows, columns);
  for_each_row(grid, [&](std::size_t row) {
    T* out = grid.values + row * columns;
    for (std::size_t column = 0; column < columns; ++column) out[column] = element(row, column);
  });
  return grid;
}

/// The grid of `element(index)`, in the shape of `like`.
template <class T, class U, class Element>
Grid<T> tabulate(const Grid<U>& like, const Element& element) {
  const auto grid = Grid<T>::uninitialised(like.rows, like.columns);
  for_each_index(grid.size(), [&](std::size_t i) { grid[i] = element(i); });
  return grid;
}

template <class T>
Grid<T> take_rows(const Grid<T>& grid, const Indices& rows) {
  if (grid.empty()) return grid;
  return tabulate<T>(rows.size(), grid.columns,
                     [&](std::size_t row, std::size_t column) { return grid(rows[row], column); });
}

template <class T>
Grid<T> take_columns(const Grid<T>& grid, const Indices& columns) {
  if (grid.empty()) return grid;
  return tabulate<T>(grid.rows, columns.size(), [&](std::size_t row, std::size_t column) {
    return grid(row, columns[column]);
  });
}

Floats transposed(const Floats& grid);

/// `count` indices below `size`, ascending and evenly spread; all of them if there are fewer.
Indices spread_indices(std::size_t size, std::size_t count);

/// `count` indices below `size`, unsorted and with repeats: the `worst` by `badness` (one for each
/// index, or none), and the others evenly spread.
Indices worst_and_spread(std::size_t size, std::size_t count, const std::vector<double>& badness,
                         std::size_t worst);

/// Sorts and removes repeats.
void make_set(Indices& indices);

/// Of no values, 0. Reorders them.
double median(std::vector<double>& values);

}  // namespace fewbits::detail::diagnosis
