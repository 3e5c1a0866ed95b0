#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "fewbits/tensor.hpp"

namespace fewbits::detail {

constexpr std::size_t ceil_div(std::size_t count, std::size_t step) {
  return (count + step - 1) / step;
}
constexpr std::size_t round_up(std::size_t count, std::size_t step) {
  return ceil_div(count, step) * step;
}

/// "[2, 3]"
std::string shape_text(const Shape& shape);

/// Bytes of a tensor in C order. Throws Error if that overflows.
std::size_t byte_count(const ElementType& type, const Shape& shape);

/// An axis counted from the front; negative ones count from the back. Throws Error if out of range.
std::size_t resolve_axis(int axis, std::size_t rank);

/// Whether the elements are aligned, in C order and in native byte order: a plain array.
bool is_dense(const TensorView& view);
bool is_dense(const MutableView& view);

/// Whether the two may share a byte.
bool may_overlap(const TensorView& a, const TensorView& b);

/// NumPy's rule. Throws Error if the shapes do not broadcast.
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// A view of `shape` with zero strides along repeated axes. The error calls the view `what`.
TensorView broadcast_to(const TensorView& view, const Shape& shape, std::string_view what);

/// Indices [begin, end) along one axis.
TensorView slice(const TensorView& view, std::size_t axis, std::size_t begin, std::size_t end);
MutableView slice(const MutableView& view, std::size_t axis, std::size_t begin, std::size_t end);

/// Copies elements [first, first + count), counted in C order, to a plain array, and back.
void gather(const TensorView& view, std::size_t first, std::size_t count, void* destination);
void scatter(const void* source, std::size_t first, std::size_t count, const MutableView& view);

/// "[1, 2]": the index of the element at a position in C order.
std::string index_text(const Shape& shape, std::size_t position);

}  // namespace fewbits::detail
