#include "io/stored.hpp"

#include "core/fail.hpp"
#include "io/limits.hpp"
#include "quant/scale_rules.hpp"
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

NumberType number_type_of(const FileTensor& tensor) {
  static const std::vector<NumberType> block_formats{"mxfp8-e4m3", "mxfp8-e5m2", "mxfp6-e3m2",
                                                     "mxfp6-e2m3", "mxfp4",      "nvfp4"};
  const Format& format = tensor.array.type.element.format;
  if (tensor.twos_complement) return "mxint8";
  if (!tensor.scales) return format;
  Shape lengths = tensor.scales->block;
  std::erase(lengths, 1);
  for (const NumberType& type : block_formats) {
    if (type.format == format && lengths == Shape{block_length(type.scaling)} &&
        tensor.scales->values.type.element.format == block_scale_format(type.scaling)) {
      return type;
    }
  }
  return format;
}

std::string label_of(const FileTensor& tensor) {
  return tensor.name.empty() ? "the tensor" : quote(tensor.name);
}

}  // namespace fewbits::detail
