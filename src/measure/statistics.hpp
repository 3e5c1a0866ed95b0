#pragma once

#include <cstddef>
#include <limits>

#include "fewbits/quantized.hpp"
#include "fewbits/tensor.hpp"

// Figures of a tensor that can be gathered one part at a time. They do not depend on the
// instruction set or the thread count.
namespace fewbits::detail {

struct ValueStatistics {
  std::size_t count = 0;
  std::size_t nan_count = 0;
  std::size_t inf_count = 0;
  std::size_t zero_count = 0;
  /// The rest is of the finite values.
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();
  double sum = 0;
  double sum_of_squares = 0;

  static ValueStatistics of(const TensorView& values);
  void add(const ValueStatistics& other);

  [[nodiscard]] std::size_t finite_count() const { return count - nan_count - inf_count; }
  [[nodiscard]] double largest_magnitude() const;
  [[nodiscard]] double mean() const;
  [[nodiscard]] double rms() const;
};

/// What a cast did to finite values.
struct CastDamage {
  /// Not finite once a value has overflowed to Inf or NaN.
  double squared_error = 0;
  /// Values that were not zero, and became zero.
  std::size_t underflow_count = 0;
  /// Values beyond the largest one that their scale allows.
  std::size_t clip_count = 0;
  double squared_values = 0;

  /// `values` are finite, and `cast` is their cast.
  static CastDamage of(const TensorView& values, const Quantized& cast);
  void add(const CastDamage& other);

  /// The signal-to-noise ratio in decibels: infinite if nothing changed.
  [[nodiscard]] double snr_db(const ValueStatistics& values) const;
};

/// Puts zeros in place of NaN and Inf in a plain array of float or double.
void zero_non_finite(const Tensor& values);

}  // namespace fewbits::detail
