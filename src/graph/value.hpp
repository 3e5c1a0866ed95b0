#pragma once

#include <array>

#include "cast/runs.hpp"
#include "fewbits/case.hpp"
#include "graph/region.hpp"

namespace fewbits::detail::diagnosis {

/// Real values of any element type and strides, which may be the user's: only the function that
/// makes one writes to it.
using Value = Tensor;
using Values = std::span<const Value>;

inline std::size_t last_extent(const Shape& shape) { return shape.empty() ? 1 : shape.back(); }

template <class T>
Value value_of(const Grid<T>& grid, Shape shape) {
  return {MutableView(grid.values, ElementType::of<T>(), std::move(shape)), grid.owner};
}

template <class T>
Value value_of(const Grid<T>& grid) {
  return value_of(grid, {grid.rows, grid.columns});
}

Value value_of(const CaseTensor& tensor);
Value scalar_value(double number);

/// The values as a matrix, with the leading axes merged. A plain array of T is shared, not copied.
Floats to_floats(const Value& value);
Doubles to_doubles(const Value& value);

/// Uninitialised, in the shape that those give.
template <class T>
Grid<T> grid_for(const Shape& shape) {
  const std::size_t rows = shape.empty() ? 1 : element_count({shape.begin(), shape.end() - 1});
  return Grid<T>::uninitialised(rows, last_extent(shape));
}

/// The same elements in C order. It copies only where it must.
Value reshaped(const Value& value, Shape shape);
Value expanded(const Value& value, const Shape& shape);
Value permuted(const Value& value, const Indices& axes);
/// The same value, with explicit strides.
Value strided(Value value);
/// The entries at `indices` along one axis, in that order.
Value taken(const Value& value, std::size_t axis, const Indices& indices);
Value selected(Value value, const Region& region);

/// Copies a part to its place in a plain array of float64. The region's picks are ranges.
void place(const Value& part, const Region& region, const Value& whole);

/// Reads a value's elements as float64, broadcast to a shape, at most `kRunLength` at a time.
class RunReader {
 public:
  RunReader(const Value& value, const Shape& shape);
  const double* read(std::size_t first, std::size_t count);

 private:
  Value view_;
  bool is_constant_;
  const double* plain_ = nullptr;
  std::array<double, kRunLength> buffer_;
};

/// The float64 value that `body(inputs..., out, count)` fills run by run, on all threads.
template <class Body, class... Inputs>
Value map_runs(const Shape& shape, const Body& body, const Inputs&... inputs) {
  const Doubles out = grid_for<double>(shape);
  parallel_for(out.size(), kGridGrain, [&](std::size_t begin, std::size_t end) {
    [&](auto&&... readers) {
      for (std::size_t first = begin; first < end; first += kRunLength) {
        const std::size_t count = std::min(kRunLength, end - first);
        body(readers.read(first, count)..., out.values + first, count);
      }
    }(RunReader(inputs, shape)...);
  });
  return value_of(out, shape);
}

}  // namespace fewbits::detail::diagnosis
