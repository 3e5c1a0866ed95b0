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

/// One number for each block, with as many axes as the tensor.
Tensor open_level(const StoredLevel& level, const Shape& shape) {
  const StoredArray& array = level.numbers;
  const Shape grid = block_counts(shape, level.block);
  Tensor numbers = array.open();
  if (array.type.form == Form::packed) {
    return unpacked(numbers, array.type.element.format, Slab::whole(grid));
  }
  if (!numbers.strides.empty() && numbers.shape != grid) numbers = Tensor::copy_of(numbers);
  numbers.shape = grid;
  return numbers;
}

Tensor as_codes(Tensor tensor) {
  tensor.type = ElementType::codes_of(tensor.type.format);
  return tensor;
}

}  // namespace

void for_each_slab(const Shape& shape, std::size_t most, const Shape& block,
                   const std::function<void(const Slab&)>& visit) {
  const std::size_t size = element_count(shape);
  if (size == 0) return;
  if (size <= most) return visit(Slab::whole(shape));

  // Axes before `cut` are taken one index at a time, and those after it whole.
  std::size_t cut = 0;
  std::size_t inner = size / shape[0];
  const auto unit = [&] { return block.empty() ? 1 : block[cut]; };
  while (inner > most && unit() == 1) inner /= shape[++cut];
  const std::size_t length = std::max<std::size_t>(most / inner / unit(), 1) * unit();
  Slab slab = Slab::whole(shape);
  std::fill_n(slab.shape.begin(), cut, 1);
  for (; slab.first < size; slab.first += slab.shape[cut] * inner) {
    check_interrupt();
    std::size_t rest = slab.first / inner;
    for (std::size_t axis = cut + 1; axis-- > 0; rest /= shape[axis]) {
      slab.origin[axis] = rest % shape[axis];
    }
    slab.shape[cut] = std::min(length, shape[cut] - slab.origin[cut]);
    visit(slab);
  }
}

SlabReader::SlabReader(const FileTensor& tensor, std::size_t most)
    : tensor_(tensor), most_(most), elements_(tensor.array.open()) {
  for (const StoredLevel& level : tensor.levels) levels_.push_back(open_level(level, shape()));
}

void SlabReader::for_each(const std::function<void(const Slab&)>& visit, const Shape& block) const {
  for_each_slab(shape(), most_, block, [&](const Slab& slab) {
    visit(slab);
    release(slab);
  });
}

void SlabReader::release(const Slab& slab) const {
  const StoredArray& array = tensor_.array;
  if (!array.evictable || !elements_.strides.empty()) return;
  // The system maps the neighbours of a page that is touched, so the slab before goes again too.
  const std::size_t first = slab.first - std::min(slab.first, std::max(most_, slab.size()));
  const std::size_t end = slab.first + slab.size();
  const std::size_t skipped = array.type.bytes_for({first / 8 * 8});
  evict(elements_.data + skipped, array.type.bytes_for({end}) - skipped);
  for (std::size_t i = 0; i < levels_.size(); ++i) {
    const StoredArray& numbers = tensor_.levels[i].numbers;
    if (!numbers.evictable || numbers.type.form == Form::packed) continue;
    evict(levels_[i].data, byte_count(levels_[i].type, levels_[i].shape));
  }
}

Tensor SlabReader::stored(const Slab& slab) const {
  const StoredType& type = tensor_.array.type;
  if (type.form == Form::packed) return unpacked(elements_, type.element.format, slab);
  return box_of(elements_, slab.origin, slab.shape);
}

Quantized SlabReader::quantized(const Slab& slab) const {
  if (levels_.empty()) return {as_codes(stored(slab)), tensor_.array.type.element.format};
  std::vector<Tensor> parts;
  for (std::size_t i = 0; i < levels_.size(); ++i) {
    const StoredLevel& level = tensor_.levels[i];
    Shape origin = slab.origin;
    for (std::size_t axis = 0; axis < origin.size(); ++axis) origin[axis] /= level.block[axis];
    Tensor part = box_of(levels_[i], origin, block_counts(slab.shape, level.block));
    if (level.numbers.shape.empty()) part = {{part.data, part.type, {}}, part.owner()};
    parts.push_back(std::move(part));
  }
  return {scheme_of(tensor_), as_codes(stored(slab)), std::move(parts)};
}

Tensor SlabReader::values(const Slab& slab) const {
  if (levels_.empty()) return stored(slab);
  Tensor real(ElementType::of<float>(), slab.shape);
  // Only the axis that the slab was cut along can begin inside one block and reach the next.
  const auto cut = std::ranges::find_if(slab.shape, [](std::size_t extent) { return extent > 1; });
  if (cut == slab.shape.end()) {
    quantized(slab).dequantize(real);
    return real;
  }
  const auto axis = static_cast<std::size_t>(cut - slab.shape.begin());
  Slab part = slab;
  for (std::size_t done = 0; done < *cut; done += part.shape[axis]) {
    part.shape[axis] = *cut - done;
    for (const StoredLevel& level : tensor_.levels) {
      const std::size_t into = part.origin[axis] % level.block[axis];
      if (into > 0) part.shape[axis] = std::min(part.shape[axis], level.block[axis] - into);
    }
    quantized(part).dequantize(slice(real, axis, done, done + part.shape[axis]));
    part.first += part.size();
    part.origin[axis] += part.shape[axis];
  }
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
