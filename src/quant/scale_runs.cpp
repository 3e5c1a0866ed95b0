#include "quant/scale_runs.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {

ScaleRuns::ScaleRuns(const TensorView& scales, const Shape& shape, bool as_floats)
    : view_(broadcast_to(scales, shape, "scale")) {
  const auto unusable = [&](double scale) {
    const double used = as_floats ? static_cast<float>(scale) : scale;
    return !(used > 0) || std::isinf(used);
  };
  if (const auto found = find_first(scales, unusable)) {
    fail("a scale must be positive and finite{}, but the one at {} is {}",
         as_floats ? " as a float32" : "", index_text(scales.shape, found->position), found->value);
  }
  while (view_->rank() > 0 && view_->strides.back() == 0) {
    repeats_ *= view_->shape.back();
    view_->shape.pop_back();
    view_->strides.pop_back();
  }
}

template <std::floating_point T>
const T* ScaleRuns::read(std::size_t first, std::size_t count, T* buffer) const {
  if (!view_) return nullptr;
  if (repeats_ == 1) return read_run(*view_, first, count, buffer);
  // The distinct scales are loaded at the front, and spread out from the back.
  const std::size_t first_scale = first / repeats_;
  const std::size_t distinct = ceil_div(first + count, repeats_) - first_scale;
  const T* scales = read_run(*view_, first_scale, distinct, buffer);
  for (std::size_t i = distinct, end = count; i-- > 0;) {
    const std::size_t begin = i == 0 ? 0 : (first_scale + i) * repeats_ - first;
    std::fill(buffer + begin, buffer + end, T{scales[i]});
    end = begin;
  }
  return buffer;
}

template const float* ScaleRuns::read(std::size_t, std::size_t, float*) const;
template const double* ScaleRuns::read(std::size_t, std::size_t, double*) const;

}  // namespace fewbits::detail
