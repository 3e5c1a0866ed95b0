#include "io/layouts/packed.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/fail.hpp"
#include "fewbits/packing.hpp"
#include "tensor/axes.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

void reorder(std::span<std::uint8_t> codes, std::span<const std::uint8_t> order) {
  std::array<std::uint8_t, 8> given{};
  for (std::size_t at = 0; !order.empty() && at < codes.size(); at += order.size()) {
    for (std::size_t i = 0; i < order.size(); ++i) given[i] = codes[at + order[i]];
    for (std::size_t i = 0; i < order.size(); ++i) codes[at + i] = given[i];
  }
}

Tensor read_packed(const Tensor& words, std::size_t axis, const Format& format,
                   std::span<const std::uint8_t> order, const Slab& slab) {
  // A unit is the fewest whole words that hold whole codes.
  const auto bits = static_cast<std::size_t>(format.bits());
  const std::size_t word_bits = 8 * words.type.bytes;
  const std::size_t unit_codes = std::lcm(bits, word_bits) / bits;
  const std::size_t unit_words = unit_codes * bits / word_bits;
  const std::size_t lead = slab.origin[axis] % unit_codes;
  const std::size_t units = ceil_div(lead + slab.shape[axis], unit_codes);

  Slab box = slab;
  box.origin[axis] = slab.origin[axis] / unit_codes * unit_words;
  box.shape[axis] = std::min(units * unit_words, words.shape[axis] - box.origin[axis]);
  const std::size_t last = words.rank() - 1;
  Tensor lines(with_axes_swapped(box_of(words, box), axis, last), words.owner());
  if (const std::size_t given = box.shape[axis]; given < units * unit_words) {
    Shape shape = lines.shape;
    shape.back() = units * unit_words;
    Tensor padded(lines.type, shape);
    std::fill_n(padded.data, byte_count(padded.type, shape), std::byte{0});
    scatter(Tensor::copy_of(lines).data, 0, lines.size(), slice(padded, last, 0, given));
    lines = std::move(padded);
  } else if (!is_dense(lines)) {
    lines = Tensor::copy_of(lines);
  }

  Shape shape = lines.shape;
  shape.back() = units * unit_codes;
  const TensorView bytes(lines.data, ElementType::of<std::uint8_t>(),
                         {byte_count(lines.type, lines.shape)});
  const Tensor codes = unpack(bytes, format, element_count(shape));
  reorder(codes.values<std::uint8_t>(), order);
  const MutableView all(codes.data, ElementType::coded(format), shape);
  return {with_axes_swapped(slice(all, last, lead, lead + slab.shape[axis]), axis, last),
          codes.owner()};
}

}  // namespace

StoredArray as_format(StoredArray array, const Format& format) {
  array.type = {ElementType::coded(format)};
  array.open = [open = std::move(array.open), format] {
    Tensor codes = open();
    codes.type = ElementType::coded(format);
    return codes;
  };
  return array;
}

StoredArray transposed(StoredArray array) {
  const std::size_t rank = array.shape.size();
  if (rank < 2) return array;
  std::swap(array.shape[rank - 2], array.shape[rank - 1]);
  return {array.type, array.shape, [open = array.open] { return open().transposed(); }};
}

StoredArray packed_along(const StoredArray& words, std::size_t axis, const Format& format,
                         std::size_t extent, std::span<const std::uint8_t> order) {
  const std::size_t needed = ceil_div(extent * format.bits(), 8 * words.type.element.bytes);
  if (words.shape.at(axis) != needed) {
    fail("{} codes of {} bits take {} words, but there are {}", extent, format.bits(), needed,
         words.shape[axis]);
  }
  Shape shape = words.shape;
  shape[axis] = extent;
  return array_from(format, shape, [open = words.open, axis, format, order](const Slab& slab) {
    return read_packed(open(), axis, format, order, slab);
  });
}

StoredArray packed_rows(const StoredArray& words, const Format& format,
                        std::span<const std::uint8_t> order) {
  const std::size_t extent = words.shape.back() * 8 * words.type.element.bytes / format.bits();
  return packed_along(words, words.shape.size() - 1, format, extent, order);
}

}  // namespace fewbits::detail
