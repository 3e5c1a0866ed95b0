#include "graph/value.hpp"

#include <cstring>

#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

template <class T>
bool is_plain_array(const MutableView& view) {
  return view.type == ElementType::of<T>() && is_dense(view);
}

template <class T, class Load>
Grid<T> load_all(const Value& value, const Load& load) {
  if (is_plain_array<T>(value) && value.size() > 0) {
    const std::size_t columns = last_extent(value.shape);
    return {value.size() / columns, columns, value.owner(), reinterpret_cast<T*>(value.data)};
  }
  const Grid<T> grid = grid_for<T>(value.shape);
  const TensorView view = value;
  parallel_for(grid.size(), kGridGrain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t first = begin; first < end; first += kRunLength) {
      load(view, first, std::min(kRunLength, end - first), grid.values + first);
    }
  });
  return grid;
}

template <class T>
void pick_elements(const std::byte* start, std::ptrdiff_t stride, const Indices& indices,
                   std::byte* out) {
  for (const std::size_t index : indices) {
    std::memcpy(out, start + static_cast<std::ptrdiff_t>(index) * stride, sizeof(T));
    out += sizeof(T);
  }
}

}  // namespace

Value value_of(const CaseTensor& tensor) {
  const auto* quantized = std::get_if<Quantized>(&tensor);
  return quantized != nullptr ? quantized->dequantize() : std::get<Tensor>(tensor);
}

Value scalar_value(double number) {
  const auto one = Doubles::uninitialised(1, 1);
  one[0] = number;
  return value_of(one, {});
}

Floats to_floats(const Value& value) {
  if (value.rank() == 2 && !is_dense(MutableView(value)) &&
      is_dense(MutableView(value.transposed()))) {
    return transposed(to_floats(value.transposed()));
  }
  return load_all<float>(value, load_floats);
}

Doubles to_doubles(const Value& value) { return load_all<double>(value, load_doubles); }

Value strided(Value value) {
  if (!value.strides.empty()) return value;
  std::vector<std::ptrdiff_t> strides(value.rank());
  for (std::size_t axis = 0; axis < strides.size(); ++axis) strides[axis] = value.stride(axis);
  value.strides = std::move(strides);
  return value;
}

Value reshaped(const Value& value, Shape shape) {
  // Axes of one element come and go without a copy, whatever the strides.
  Value view = strided(value);
  std::vector<std::ptrdiff_t> strides(shape.size());
  std::size_t from = 0;
  bool is_same = true;
  for (std::size_t axis = 0; axis < shape.size() && is_same; ++axis) {
    if (shape[axis] == 1) continue;
    while (from < view.rank() && view.shape[from] == 1) ++from;
    is_same = from < view.rank() && view.shape[from] == shape[axis];
    if (is_same) strides[axis] = view.strides[from++];
  }
  if (!is_same) {
    if (!is_dense(MutableView(view))) view = Tensor::copy_of(view);
    strides.clear();
  }
  view.shape = std::move(shape);
  view.strides = std::move(strides);
  return view;
}

Value expanded(const Value& value, const Shape& shape) {
  if (value.shape == shape) return value;
  Value view = value;
  view.strides = broadcast_to(value, shape, "an input").strides;
  view.shape = shape;
  return view;
}

Value permuted(const Value& value, const Indices& axes) {
  Value view = strided(value);
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    view.shape[axis] = value.shape[axes[axis]];
    view.strides[axis] = value.stride(axes[axis]);
  }
  return view;
}

Value taken(const Value& value, std::size_t axis, const Indices& indices) {
  const Value source = strided(value);
  Shape shape = value.shape;
  shape[axis] = indices.size();
  const std::size_t bytes = value.type.bytes;
  const auto memory = GridMemory::take(element_count(shape) * bytes);
  Value out(MutableView(memory.get(), value.type, shape), memory);
  if (out.size() == 0) return out;

  const auto after = static_cast<std::ptrdiff_t>(axis) + 1;
  TensorView block(nullptr, value.type, {shape.begin() + after, shape.end()});
  block.strides.assign(source.strides.begin() + after, source.strides.end());
  block.byte_swapped = value.byte_swapped;
  const std::size_t inner = block.size();
  const bool is_plain = is_dense(block);
  std::byte* next = out.data;
  for (std::size_t outer = 0; outer < out.size() / inner / indices.size(); ++outer) {
    const std::byte* start = source.data;
    for (std::size_t rest = outer, before = axis; before-- > 0; rest /= shape[before])
      start += static_cast<std::ptrdiff_t>(rest % shape[before]) * source.strides[before];
    if (is_plain && inner == 1 && (bytes == sizeof(float) || bytes == sizeof(double))) {
      (bytes == sizeof(float) ? pick_elements<float>
                              : pick_elements<double>)(start, source.strides[axis], indices, next);
      next += indices.size() * bytes;
      continue;
    }
    for (const std::size_t index : indices) {
      block.data = start + static_cast<std::ptrdiff_t>(index) * source.strides[axis];
      if (is_plain) {
        std::memcpy(next, block.data, inner * bytes);
      } else {
        gather(block, 0, inner, next);
      }
      next += inner * bytes;
    }
  }
  return out;
}

Value selected(Value value, const Region& region) {
  for (std::size_t axis = 0; axis < region.size(); ++axis) {
    const Pick& pick = region[axis];
    if (!pick.is_range() || pick.size() == value.shape[axis]) continue;
    const MutableView& view = value;
    value = {slice(view, axis, pick[0], pick[0] + pick.size()), value.owner()};
  }
  for (std::size_t axis = 0; axis < region.size(); ++axis) {
    if (!region[axis].is_range()) value = taken(value, axis, region[axis].indices());
  }
  return value;
}

void place(const Value& part, const Region& region, const Value& whole) {
  scatter(to_doubles(part).values, 0, part.size(), selected(whole, region));
}

RunReader::RunReader(const Value& value, const Shape& shape)
    : view_(expanded(value, shape)), is_constant_(value.size() == 1) {
  if (is_constant_) {
    load_doubles(value, 0, 1, buffer_.data());
    std::fill_n(buffer_.begin(), std::min(kRunLength, view_.size()), double{buffer_[0]});
  } else if (is_plain_array<double>(view_)) {
    plain_ = reinterpret_cast<const double*>(view_.data);
  }
}

const double* RunReader::read(std::size_t first, std::size_t count) {
  if (plain_ != nullptr) return plain_ + first;
  if (!is_constant_) load_doubles(view_, first, count, buffer_.data());
  return buffer_.data();
}

}  // namespace fewbits::detail::diagnosis
