#pragma once

#include <utility>

#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// The same elements with two axes exchanged.
template <class Byte>
BasicView<Byte> with_axes_swapped(BasicView<Byte> view, std::size_t first, std::size_t second) {
  if (first == second) return view;
  std::vector<std::ptrdiff_t> strides(view.rank());
  for (std::size_t axis = 0; axis < view.rank(); ++axis) strides[axis] = view.stride(axis);
  std::swap(strides[first], strides[second]);
  std::swap(view.shape[first], view.shape[second]);
  view.strides = std::move(strides);
  return view;
}

}  // namespace fewbits::detail
