#include "io/stored.hpp"

#include "core/fail.hpp"
#include "core/sorting.hpp"
#include "format/names.hpp"
#include "io/limits.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {

std::string StoredType::to_string() const {
  switch (form) {
    case Form::boolean: return "bool";
    case Form::complex64: return "complex64";
    case Form::untyped: return fmt::format("V{}", element.bytes);
    default: return element.to_string();
  }
}

std::size_t StoredType::bytes_for(const Shape& shape) const {
  if (shape.size() > kLargestRank) {
    fail("a tensor has {} axes, and the limit is {}", shape.size(), kLargestRank);
  }
  // Even an empty tensor's strides, at the widest type that it is read as, must not overflow.
  Shape filled = shape;
  std::erase(filled, 0);
  byte_count(ElementType::of<double>(), filled);

  if (form != Form::packed) return byte_count(element, shape);
  return ceil_div(element_count(shape) * static_cast<std::size_t>(element.format.bits()), 8);
}

StoredArray array_over(const Bytes& bytes, const StoredType& type, const Shape& shape) {
  if (const std::size_t needed = type.bytes_for(shape); needed != bytes.size()) {
    fail("{} {} needs {} bytes, and the tensor has {}", type.to_string(), shape_text(shape), needed,
         bytes.size());
  }
  const MutableView view =
      type.form == StoredType::Form::packed
          ? MutableView(bytes.span.data(), ElementType::of<std::uint8_t>(), {bytes.size()})
          : MutableView(bytes.span.data(), type.element, shape);
  return {type, shape, [tensor = Tensor(view, bytes.owner)] { return tensor; }, bytes.evictable};
}

StoredArray array_over(const Tensor& tensor) {
  return {{tensor.type}, tensor.shape, [tensor] { return tensor; }};
}

Tensor box_of(const Tensor& whole, const Slab& slab) {
  MutableView box = whole;
  for (std::size_t axis = 0; axis < slab.shape.size(); ++axis) {
    if (slab.shape[axis] == whole.shape[axis]) continue;
    box = slice(box, axis, slab.origin[axis], slab.origin[axis] + slab.shape[axis]);
  }
  return {box, whole.owner()};
}

StoredArray array_from(const Format& format, const Shape& shape,
                       const std::function<Tensor(const Slab&)>& read) {
  const StoredType type{ElementType::coded(format)};
  if (type.bytes_for(shape) == 0) return array_over(Tensor(type.element, shape));
  return {.type = type, .shape = shape, .read = read};
}

void sort_by_name(std::vector<FileTensor>& tensors) {
  sort_by(tensors, [](const FileTensor& tensor) { return std::string_view(tensor.name); });
}

void evict(const StoredArray& array) {
  if (array.evictable) evict(array.open().data, array.type.bytes_for(array.shape));
}

void evict(const FileTensor& tensor) {
  evict(tensor.array);
  for (const StoredLevel& level : tensor.levels) evict(level.numbers);
  for (const FileTensor& part : tensor.parts) evict(part.array);
}

Shape grid_of(const FileTensor& tensor, const StoredLevel& level) {
  const Shape& shape = tensor.array.shape;
  return block_counts(tensor.grouping == Grouping::runs ? Shape{element_count(shape)} : shape,
                      level.block);
}

std::string type_text(const FileTensor& tensor) {
  if (!tensor.type_name.empty()) return tensor.type_name;
  std::string element = tensor.array.type.to_string();
  if (tensor.levels.empty()) return element;
  const NumberType type = named_type(scheme_of(tensor));
  return type.chooses_scales() ? type.to_string() : element + " scaled";
}

Scheme scheme_of(const FileTensor& tensor) {
  Scheme scheme{tensor.array.type.element.format, {}, tensor.grouping};
  for (const StoredLevel& stored : tensor.levels) scheme.levels.push_back(stored.level());
  return scheme;
}

std::string label_of(const FileTensor& tensor) {
  return tensor.name.empty() ? "the tensor" : quote(tensor.name);
}

}  // namespace fewbits::detail
