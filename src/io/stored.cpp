#include "io/stored.hpp"

#include "core/fail.hpp"
#include "io/limits.hpp"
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

Scheme scheme_of(const FileTensor& tensor) {
  Scheme scheme{tensor.array.type.element.format};
  for (const StoredLevel& stored : tensor.levels) scheme.levels.push_back(stored.level());
  return scheme;
}

std::string label_of(const FileTensor& tensor) {
  return tensor.name.empty() ? "the tensor" : quote(tensor.name);
}

}  // namespace fewbits::detail
