#include "io/slabs.hpp"

#include <algorithm>

#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "fewbits/packing.hpp"
#include "io/decode.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Form = StoredType::Form;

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
Tensor open_level(const StoredArray& array, const Shape& grid) {
  if (array.read) return {};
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
                   FunctionRef<void(const Slab&)> visit) {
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
    : tensor_(tensor), most_(most), elements_(tensor.array.read ? Tensor() : tensor.array.open()) {
  for (const StoredLevel& level : tensor.levels)
    levels_.push_back(open_level(level.numbers, grid_of(tensor, level)));
}

void SlabReader::for_each(FunctionRef<void(const Slab&)> visit, const Shape& block) const {
  for_each_slab(shape(), most_, block, [&](const Slab& slab) {
    visit(slab);
    release(slab);
  });
}

void SlabReader::release(const Slab& slab) const {
  const StoredArray& array = tensor_.array;
  if (array.read) return evict(tensor_);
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
  if (tensor_.array.read) return tensor_.array.read(slab);
  const StoredType& type = tensor_.array.type;
  if (type.form == Form::packed) return unpacked(elements_, type.element.format, slab);
  return box_of(elements_, slab);
}

Tensor SlabReader::numbers(std::size_t level, const Slab& part) const {
  const StoredArray& array = tensor_.levels[level].numbers;
  return array.read ? array.read(part) : box_of(levels_[level], part);
}

Quantized SlabReader::quantized() const {
  Tensor codes = as_codes(stored(Slab::whole(shape())));
  if (levels_.empty()) return {std::move(codes), tensor_.array.type.element.format};
  std::vector<Tensor> parts;
  for (const StoredLevel& level : tensor_.levels) {
    Tensor part = numbers(parts.size(), Slab::whole(grid_of(tensor_, level)));
    if (level.numbers.shape.empty()) part = {{part.data, part.type, {}}, part.owner()};
    parts.push_back(std::move(part));
  }
  std::optional<Tensor> index;
  if (tensor_.grouping == Grouping::index) index = Tensor::copy_of(tensor_.group_index);
  return {scheme_of(tensor_), std::move(codes), std::move(parts), std::move(index)};
}

Tensor SlabReader::values(const Slab& slab) const {
  if (levels_.empty() && slab.size() > 0) return stored(slab);
  if (levels_.empty()) return {tensor_.array.type.element, slab.shape};
  Tensor real(ElementType::of<float>(), slab.shape);
  float* out = real.values<float>().data();
  if (tensor_.decode) {
    parallel_for(real.size(), 4 * kTaskElements, [&](std::size_t begin, std::size_t end) {
      tensor_.decode(slab.first + begin, end - begin, out + begin);
    });
    return real;
  }
  for_each_slab(slab.shape, kSlabElements, {}, [&](const Slab& inner) {
    Slab part{slab.first + inner.first, inner.origin, inner.shape};
    std::ranges::transform(part.origin, slab.origin, part.origin.begin(), std::plus{});
    std::vector<Tensor> levels;
    levels.reserve(levels_.size());
    for (const StoredLevel& level : tensor_.levels) {
      levels.push_back(numbers(levels.size(), grid_slab(tensor_, level, part)));
    }
    decode_slab(tensor_, part, stored(part), levels, out + inner.first);
  });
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
