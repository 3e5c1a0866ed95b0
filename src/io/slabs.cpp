#include "io/slabs.hpp"

#include <algorithm>

#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "fewbits/packing.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Form = StoredType::Form;

Tensor box_of(const Tensor& whole, const Shape& origin, const Shape& shape) {
  MutableView box = whole;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == whole.shape[axis]) continue;
    box = slice(box, axis, origin[axis], origin[axis] + shape[axis]);
  }
  return {box, whole.owner()};
}

Tensor unpacked(const Tensor& bytes, const Format& format, const Slab& slab) {
  // Every eighth code begins a byte.
  const std::size_t lead = slab.first % 8;
  const std::size_t count = lead + slab.size();
  const auto bits = static_cast<std::size_t>(format.bits());
  const TensorView run(bytes.data + slab.first / 8 * bits, bytes.type, {ceil_div(count * bits, 8)});
  const Tensor codes = unpack(run, format, count);
  return {MutableView(codes.data + lead, ElementType::coded(format), slab.shape), codes.owner()};
}

/// One scale for each block, with as many axes as the tensor.
Tensor open_scales(const FileTensor& tensor) {
  const StoredArray& array = tensor.scales->values;
  const Shape grid = block_counts(tensor.array.shape, tensor.scales->block);
  Tensor scales = array.open();
  if (array.type.form == Form::packed) {
    return unpacked(scales, array.type.element.format, Slab::whole(grid));
  }
  if (!scales.strides.empty() && scales.shape != grid) scales = Tensor::copy_of(scales);
  scales.shape = grid;
  return scales;
}

Tensor as_codes(Tensor tensor) {
  tensor.type = ElementType::codes_of(tensor.type.format);
  return tensor;
}

}  // namespace

void for_each_slab(const Shape& shape, std::size_t most,
                   const std::function<void(const Slab&)>& visit) {
  const std::size_t size = element_count(shape);
  if (size == 0) return;
  if (size <= most) return visit(Slab::whole(shape));

  // Axes before `cut` are taken one index at a time, and those after it whole.
  std::size_t cut = 0;
  std::size_t inner = size / shape[0];
  while (inner > most) inner /= shape[++cut];
  Slab slab = Slab::whole(shape);
  std::fill_n(slab.shape.begin(), cut, 1);
  for (; slab.first < size; slab.first += slab.shape[cut] * inner) {
    check_interrupt();
    std::size_t rest = slab.first / inner;
    for (std::size_t axis = cut + 1; axis-- > 0; rest /= shape[axis]) {
      slab.origin[axis] = rest % shape[axis];
    }
    slab.shape[cut] = std::min(most / inner, shape[cut] - slab.origin[cut]);
    visit(slab);
  }
}

SlabReader::SlabReader(const FileTensor& tensor, std::size_t most)
    : tensor_(tensor), most_(most), elements_(tensor.array.open()) {
  if (tensor.scales) scales_ = open_scales(tensor);
}

void SlabReader::for_each(const std::function<void(const Slab&)>& visit) const {
  for_each_slab(shape(), most_, [&](const Slab& slab) {
    visit(slab);
    release(slab);
  });
}

void SlabReader::release(const Slab& slab) const {
  const StoredArray& array = tensor_.array;
  if (!array.evictable || !elements_.strides.empty()) return;
  // The system maps the neighbours of a page that is touched, so the slab before goes again too.
  const std::size_t first = slab.first - std::min(slab.first, most_);
  const std::size_t end = slab.first + slab.size();
  const std::size_t skipped = array.type.bytes_for({first / 8 * 8});
  evict(elements_.data + skipped, array.type.bytes_for({end}) - skipped);
  if (tensor_.scales && tensor_.scales->values.evictable &&
      tensor_.scales->values.type.form != Form::packed) {
    evict(scales_.data, byte_count(scales_.type, scales_.shape));
  }
}

Tensor SlabReader::stored(const Slab& slab) const {
  const StoredType& type = tensor_.array.type;
  if (type.form == Form::packed) return unpacked(elements_, type.element.format, slab);
  return box_of(elements_, slab.origin, slab.shape);
}

Quantized SlabReader::quantized(const Slab& slab) const {
  if (!tensor_.scales) return {as_codes(stored(slab)), number_type_of(tensor_)};

  const StoredScales& scales = *tensor_.scales;
  Shape origin = slab.origin;
  for (std::size_t axis = 0; axis < origin.size(); ++axis) origin[axis] /= scales.block[axis];
  Tensor part = box_of(scales_, origin, block_counts(slab.shape, scales.block));
  QuantizedOptions options{scales.block, part.type.format, scales.tensor_scale.value_or(1)};
  if (options.scale_format != Format::fp32()) part = as_codes(part);
  if (scales.values.shape.empty()) part = {{part.data, part.type, {}}, part.owner()};
  return {as_codes(stored(slab)), number_type_of(tensor_), part, options};
}

Tensor SlabReader::values(const Slab& slab) const {
  if (!tensor_.scales) return stored(slab);
  Tensor real(ElementType::of<float>(), slab.shape);
  const Shape& block = tensor_.scales->block;
  // Only the axis that the slab was cut along can begin inside one block and reach the next.
  for (std::size_t axis = 0; axis < block.size(); ++axis) {
    const std::size_t head = block[axis] - slab.origin[axis] % block[axis];
    if (head == block[axis] || head >= slab.shape[axis]) continue;
    Slab part = slab;
    part.shape[axis] = head;
    quantized(part).dequantize(slice(real, axis, 0, head));
    part.first += part.size();
    part.origin[axis] += head;
    part.shape[axis] = slab.shape[axis] - head;
    quantized(part).dequantize(slice(real, axis, head, slab.shape[axis]));
    return real;
  }
  quantized(slab).dequantize(real);
  return real;
}

template <class T>
Tensor widened(const TensorView& values) {
  Tensor wide(ElementType::of<T>(), values.shape);
  T* out = wide.values<T>().data();
  parallel_for(wide.size(), 128 * kRunLength, [&](std::size_t begin, std::size_t end) {
    if constexpr (std::is_same_v<T, float>) {
      load_floats(values, begin, end - begin, out + begin);
    } else {
      load_doubles(values, begin, end - begin, out + begin);
    }
  });
  return wide;
}

template Tensor widened<float>(const TensorView& values);
template Tensor widened<double>(const TensorView& values);

}  // namespace fewbits::detail
