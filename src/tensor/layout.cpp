#include "tensor/layout.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/fail.hpp"

namespace fewbits {
namespace {

constexpr std::size_t kLargestSize = std::numeric_limits<std::ptrdiff_t>::max();

/// Strides that count elements, as PyTorch's and DLPack's do, make neighbours share bytes.
template <class View>
void require_byte_strides(const View& view) {
  if (view.strides.empty()) return;
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    const auto step = static_cast<std::size_t>(std::abs(view.stride(axis)));
    if (step != 0 && step < view.type.bytes && view.shape[axis] > 1) {
      detail::fail("the stride of axis {} is {}, less than an element's {} bytes; give it in bytes",
                   axis, view.strides[axis], view.type.bytes);
    }
  }
}

template <class View>
bool dense(const View& view) {
  require_byte_strides(view);
  if (view.byte_swapped && view.type.bytes > 1) return false;
  if (reinterpret_cast<std::uintptr_t>(view.data) % view.type.bytes != 0) return false;
  if (view.strides.empty()) return true;
  std::size_t step = view.type.bytes;
  for (std::size_t axis = view.rank(); axis-- > 0;) {
    if (view.shape[axis] != 1 && view.strides[axis] != static_cast<std::ptrdiff_t>(step)) {
      return view.size() == 0;
    }
    step *= view.shape[axis];
  }
  return true;
}

template <class View>
View sliced(const View& view, std::size_t axis, std::size_t begin, std::size_t end) {
  View part = view;
  part.strides.resize(view.rank());
  for (std::size_t i = 0; i < view.rank(); ++i) part.strides[i] = view.stride(i);
  part.data += static_cast<std::ptrdiff_t>(begin) * part.strides[axis];
  part.shape[axis] = end - begin;
  return part;
}

template <std::size_t Bytes>
void copy_elements(const std::byte* from, std::ptrdiff_t from_step, std::byte* to,
                   std::ptrdiff_t to_step, std::size_t count, bool swap) {
  if (!swap && from_step == Bytes && to_step == Bytes) {
    std::memcpy(to, from, count * Bytes);
    return;
  }
  for (std::ptrdiff_t i = 0; i < static_cast<std::ptrdiff_t>(count); ++i) {
    std::array<std::byte, Bytes> element;
    std::memcpy(element.data(), from + i * from_step, Bytes);
    if (swap) std::ranges::reverse(element);
    std::memcpy(to + i * to_step, element.data(), Bytes);
  }
}

auto copier_for(std::size_t bytes) {
  switch (bytes) {
    case 1: return &copy_elements<1>;
    case 2: return &copy_elements<2>;
    case 4: return &copy_elements<4>;
    case 8: return &copy_elements<8>;
    default: detail::fail("an element must have 1, 2, 4 or 8 bytes, not {}", bytes);
  }
}

/// Calls `visit(address, step, done, length)` for each evenly spaced stretch of the elements.
template <class View, class Visit>
void for_each_stretch(const View& view, std::size_t first, std::size_t count, const Visit& visit) {
  if (count == 0) return;
  if (view.strides.empty()) {
    const auto step = static_cast<std::ptrdiff_t>(view.type.bytes);
    visit(view.data + first * view.type.bytes, step, std::size_t{0}, count);
    return;
  }
  require_byte_strides(view);
  // Inner axes that continue each other make one long stretch.
  std::size_t outer_axes = view.rank();
  std::size_t span = 1;
  std::ptrdiff_t step = 0;
  for (; outer_axes > 0; --outer_axes) {
    const std::size_t extent = view.shape[outer_axes - 1];
    const std::ptrdiff_t stride = view.strides[outer_axes - 1];
    if (span == 1) step = stride;
    if (extent != 1 && stride != step * static_cast<std::ptrdiff_t>(span)) break;
    span *= extent;
  }
  for (std::size_t done = 0; done < count;) {
    std::size_t rest = (first + done) / span;
    const std::size_t within = (first + done) % span;
    std::ptrdiff_t offset = static_cast<std::ptrdiff_t>(within) * step;
    for (std::size_t axis = outer_axes; axis-- > 0; rest /= view.shape[axis]) {
      offset += static_cast<std::ptrdiff_t>(rest % view.shape[axis]) * view.strides[axis];
    }
    const std::size_t length = std::min(span - within, count - done);
    visit(view.data + offset, step, done, length);
    done += length;
  }
}

/// The first byte of a view, and the one after its last.
std::pair<std::intptr_t, std::intptr_t> byte_range(const TensorView& view) {
  auto low = reinterpret_cast<std::intptr_t>(view.data);
  auto high = low + static_cast<std::intptr_t>(view.type.bytes);
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    const auto reach = view.stride(axis) * static_cast<std::ptrdiff_t>(view.shape[axis] - 1);
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

}  // namespace

std::size_t element_count(const Shape& shape) {
  // Zero extents are left out of the check, so that strides cannot overflow either.
  std::size_t count = 1;
  bool empty = false;
  for (const std::size_t extent : shape) {
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, extent, &count) || count > kLargestSize) {
      detail::fail("the shape {} has too many elements", detail::shape_text(shape));
    }
  }
  return empty ? 0 : count;
}

namespace detail {

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", joined(shape)); }

std::string index_text(const Shape& shape, std::size_t position) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) {
    index[axis] = position % shape[axis];
  }
  return shape_text(index);
}

std::size_t byte_count(const ElementType& type, const Shape& shape) {
  const std::size_t count = element_count(shape);
  if (count > kLargestSize / type.bytes) fail("the shape {} has too many bytes", shape_text(shape));
  return count * type.bytes;
}

std::size_t resolve_axis(int axis, std::size_t rank) {
  const auto axes = static_cast<int>(rank);
  if (axis < -axes || axis >= axes) fail("a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<std::size_t>(axis < 0 ? axis + axes : axis);
}

bool is_dense(const TensorView& view) { return dense(view); }
bool is_dense(const MutableView& view) { return dense(view); }

bool may_overlap(const TensorView& a, const TensorView& b) {
  if (a.size() == 0 || b.size() == 0) return false;
  const auto [a_low, a_high] = byte_range(a);
  const auto [b_low, b_high] = byte_range(b);
  return a_low < b_high && b_low < a_high;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::size_t& extent = result[axis + result.size() - shorter.size()];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != extent) {
      fail("the shapes {} and {} do not broadcast", shape_text(a), shape_text(b));
    }
  }
  return result;
}

TensorView broadcast_to(const TensorView& view, const Shape& shape, std::string_view what) {
  TensorView result = view;
  result.shape = shape;
  result.strides.assign(shape.size(), 0);
  bool fits = view.rank() <= shape.size();
  for (std::size_t axis = 0; fits && axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    const std::size_t target = axis + shape.size() - view.rank();
    fits = view.shape[axis] == shape[target];
    result.strides[target] = view.stride(axis);
  }
  if (!fits) {
    fail("{} has shape {}, which does not broadcast to {}", what, shape_text(view.shape),
         shape_text(shape));
  }
  return result;
}

TensorView slice(const TensorView& view, std::size_t axis, std::size_t begin, std::size_t end) {
  return sliced(view, axis, begin, end);
}
MutableView slice(const MutableView& view, std::size_t axis, std::size_t begin, std::size_t end) {
  return sliced(view, axis, begin, end);
}

void gather(const TensorView& view, std::size_t first, std::size_t count, void* destination) {
  const std::size_t bytes = view.type.bytes;
  const auto copy = copier_for(bytes);
  for_each_stretch(
      view, first, count,
      [&](const std::byte* from, std::ptrdiff_t step, std::size_t done, std::size_t length) {
        copy(from, step, static_cast<std::byte*>(destination) + done * bytes,
             static_cast<std::ptrdiff_t>(bytes), length, view.byte_swapped);
      });
}

void scatter(const void* source, std::size_t first, std::size_t count, const MutableView& view) {
  const std::size_t bytes = view.type.bytes;
  const auto copy = copier_for(bytes);
  for_each_stretch(view, first, count,
                   [&](std::byte* to, std::ptrdiff_t step, std::size_t done, std::size_t length) {
                     copy(static_cast<const std::byte*>(source) + done * bytes,
                          static_cast<std::ptrdiff_t>(bytes), to, step, length, view.byte_swapped);
                   });
}

}  // namespace detail
}  // namespace fewbits
