#pragma once

#include <concepts>
#include <cstddef>
#include <optional>

#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// A tensor of scales, broadcast to the data's shape and read as one scale per element.
class ScaleRuns {
 public:
  /// No scales.
  ScaleRuns() = default;
  /// Throws Error unless the scales broadcast and are positive and finite, also after rounding to
  /// float32 if `as_floats`.
  ScaleRuns(const TensorView& scales, const Shape& shape, bool as_floats);

  [[nodiscard]] bool empty() const { return !view_; }

  /// The scales of elements [first, first + count), in `buffer` or elsewhere; null if `empty`.
  template <std::floating_point T>
  const T* read(std::size_t first, std::size_t count, T* buffer) const;

 private:
  /// Each of its elements serves `repeats_` elements of the data in a row.
  std::optional<TensorView> view_;
  std::size_t repeats_ = 1;
};

}  // namespace fewbits::detail
