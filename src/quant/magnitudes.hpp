#pragma once

// Largest magnitudes, among which NaN is larger than Inf. T is float or double.

#include <cstddef>
#include <cstdint>

#include "fewbits/tensor.hpp"
#include "quant/block_rows.hpp"

namespace fewbits::detail {

/// Which values have their magnitude counted. The others count as zero.
struct Counted {
  enum class Side : std::uint8_t { both, below_zero, above_zero };

  bool finite_only = false;
  Side side = Side::both;
};

inline constexpr Counted kFiniteValues{.finite_only = true};

/// Of elements [first, first + count), counted in C order. Uses every thread.
double largest_magnitude(const TensorView& values, std::size_t first, std::size_t count,
                         Counted counted);
double largest_magnitude(const TensorView& values, Counted counted);

/// The same for a plain run, on the calling thread.
template <class T>
T largest_in_run(const T* values, std::size_t count, Counted counted);

/// maxima[i] = max(maxima[i], |values[i]|).
template <class T>
void fold_magnitudes(const T* values, std::size_t count, Counted counted, T* maxima);

/// The largest magnitude of each block.
template <class T>
void block_magnitudes(const T* values, const BlockRows& rows, Counted counted, T* maxima);

}  // namespace fewbits::detail
