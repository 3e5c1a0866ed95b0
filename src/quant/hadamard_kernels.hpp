#pragma once

// Products with Sylvester's matrix of order 16, on the active instruction set. T is float or
// double.

#include <array>
#include <cstddef>

#include "fewbits/number_type.hpp"

namespace fewbits::detail {

inline constexpr std::size_t kRotatedRun = NumberType::kHadamardOrder;

/// A run is multiplied by diag(before) H diag(after).
struct Diagonals {
  std::array<double, kRotatedRun> before;
  std::array<double, kRotatedRun> after;
};

/// Runs that follow each other. `count` is a multiple of `kRotatedRun`.
template <class T>
void rotate_runs(const Diagonals& diagonals, const T* values, std::size_t count, T* out);

/// Runs that go down `width` columns. The rows of `out` lie `stride` elements apart.
template <class T>
void rotate_columns(const Diagonals& diagonals, const std::array<const T*, kRotatedRun>& rows,
                    std::size_t width, T* out, std::size_t stride);

}  // namespace fewbits::detail
