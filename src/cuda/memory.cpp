#include "cuda/memory.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "cuda/platform.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::gpu {
namespace {

bool is_multiple(const void* address, std::size_t unit) {
  return reinterpret_cast<std::uintptr_t>(address) % unit == 0;
}

bool search(const Context& context, const TensorView& view, Sought sought, std::uint64_t mask) {
  if (view.size() == 0) return false;
  const Tensor flag = new_temporary(context, ElementType::of<std::uint64_t>(), {});
  std::uint64_t found = 0;
  set_to_zero(context.stream, flag.data, sizeof(found));
  launch(context.stream, groups_of(view.size()),
         SearchBody{view.size(), elements_of(view), sought, mask,
                    reinterpret_cast<std::uint64_t*>(flag.data)});
  copy_to_host(context.stream, &found, flag.data, sizeof(found));
  return found != 0;
}

}  // namespace

void require_on_device(const TensorView& view, std::string_view name) {
  if (view.size() == 0) return;
  if (view.type.format.is_table()) {
    fail("on a GPU, there are no table types, but {} holds {}", name, view.type.to_string());
  }
  if (!is_device_memory(view.data)) {
    fail("{} is not in the current GPU's memory; copy it there", name);
  }
  const auto bytes = static_cast<std::ptrdiff_t>(view.type.bytes);
  const auto splits_elements = [&](std::ptrdiff_t stride) { return stride % bytes != 0; };
  if ((view.byte_swapped && bytes > 1) || !is_multiple(view.data, view.type.bytes) ||
      std::ranges::any_of(view.strides, splits_elements)) {
    fail("on a GPU, {} must be aligned to its elements and in native byte order", name);
  }
}

bool is_packed(const TensorView& view) {
  return is_dense(view) && is_multiple(view.data, kWidestAccess);
}

Elements elements_of(const TensorView& view) {
  Elements elements = elements_of(view, view.shape, Shape(view.rank(), 1));
  elements.packed = is_packed(view);
  return elements;
}

Elements elements_of(const TensorView& view, const Shape& shape, const Shape& block) {
  Elements elements{.data = const_cast<std::byte*>(view.data), .type = view.type};
  for (std::size_t i = shape.size(); i-- > 0;) {
    if (shape[i] <= 1) continue;
    const bool shared = view.shape[i] == 1;
    const Elements::Axis axis{shape[i], shared ? 1 : block[i], shared ? 0 : view.stride(i)};
    if (elements.rank > 0) {
      // An axis that continues the one inside it joins that one, which saves a division.
      Elements::Axis& inner = elements.axes[elements.rank - 1];
      const auto reach = static_cast<std::int64_t>(inner.extent / inner.block) * inner.stride;
      if (axis.block == 1 && inner.extent % inner.block == 0 && axis.stride == reach) {
        inner.extent *= axis.extent;
        continue;
      }
    }
    if (elements.rank == kMostAxes) {
      fail("on a GPU, a tensor may have at most {} axes that are not contiguous; reshape it",
           kMostAxes);
    }
    elements.axes[elements.rank++] = axis;
  }
  return elements;
}

std::uint64_t groups_of(std::uint64_t size) { return ceil_div(size, kGroup); }

Tensor new_tensor(const Context& context, const ElementType& type, const Shape& shape) {
  if (context.allocate) return context.allocate(type, shape);
  auto memory = allocate_bytes(context.stream, std::max<std::size_t>(byte_count(type, shape), 1));
  MutableView view(memory.get(), type, shape);
  return {std::move(view), std::move(memory)};
}

Tensor new_temporary(const Context& context, const ElementType& type, const Shape& shape) {
  Tensor tensor = new_tensor(context, {ElementType::Kind::signed_integer, type.bytes}, shape);
  tensor.type = type;
  return tensor;
}

Tensor copy_on_device(const Context& context, const TensorView& view) {
  Tensor copy = new_temporary(context, view.type, view.shape);
  launch(context.stream, groups_of(view.size()),
         CopyBody{view.size(), elements_of(view), elements_of(copy)});
  return copy;
}

Tensor to_device(const Context& context, const TensorView& host) {
  if (!is_dense(host)) return to_device(context, Tensor::copy_of(host));
  Tensor copy = new_temporary(context, host.type, host.shape);
  if (host.size() > 0) {
    copy_to_device(context.stream, copy.data, host.data, byte_count(host.type, host.shape));
  }
  return copy;
}

Tensor to_host(const Context& context, const TensorView& view) {
  if (!is_dense(view)) return to_host(context, copy_on_device(context, view));
  Tensor copy(view.type, view.shape);
  if (view.size() > 0) {
    copy_to_host(context.stream, copy.data, view.data, byte_count(view.type, view.shape));
  }
  return copy;
}

bool contains(const Context& context, const TensorView& view, Sought sought) {
  return search(context, view, sought, 0);
}

bool contains_wider_than(const Context& context, const TensorView& view, int bits) {
  const int own_bits = 8 * static_cast<int>(view.type.bytes);
  const int sign_bits = view.type.kind == ElementType::Kind::signed_integer ? 1 : 0;
  const int allowed = std::min(bits, own_bits - sign_bits);
  return allowed < own_bits && search(context, view, Sought::stray_bits, UINT64_MAX << allowed);
}

TensorView Inputs::apart(const TensorView& input) {
  return may_overlap(input, out_) ? copies_.emplace_back(copy_on_device(context_, input)) : input;
}

TensorView Inputs::unspoiled(const TensorView& input) {
  const bool in_place = input.data == out_.data && input.type.bytes == out_.type.bytes &&
                        input.shape == out_.shape && is_dense(input) && is_dense(out_);
  return in_place ? input : apart(input);
}

MutableView no_elements(const ElementType& type) { return {nullptr, type, {0}}; }

}  // namespace fewbits::detail::gpu
