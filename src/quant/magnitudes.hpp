#pragma once

// Largest magnitudes. T is float or double.

#include <cstddef>

#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// The largest magnitude that is neither NaN nor Inf; 0 if there is none. Uses every thread.
double largest_finite_magnitude(const TensorView& values);
/// The same for elements [first, first + count), counted in C order.
double largest_finite_magnitude(const TensorView& values, std::size_t first, std::size_t count);

/// The same for a plain run, on the calling thread.
template <class T>
T largest_finite(const T* values, std::size_t count);

/// maxima[i] = max(maxima[i], |values[i]|), where NaN is larger than Inf. With `finite_only`, both
/// count as zero instead.
template <class T>
void fold_magnitudes(const T* values, std::size_t count, bool finite_only, T* maxima);

/// The largest magnitude of each of `blocks` blocks, whose `length` is 16 or 32. NaN is
/// larger than Inf.
template <class T>
void block_magnitudes(const T* values, std::size_t blocks, std::size_t length, T* maxima);

}  // namespace fewbits::detail
