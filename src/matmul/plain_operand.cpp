#include "matmul/plain_operand.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "matmul/lay_out.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

/// float32 ones that take the memory of one.
Tensor ones(const Shape& shape) {
  Tensor one(ElementType::of<float>(), {});
  one.values<float>()[0] = 1;
  one.shape = shape;
  one.strides.assign(shape.size(), 0);
  return one;
}

/// Transposed codes are read in the order that they lie in.
Tensor real_values_as(const Format& format, const Quantized& tensor) {
  const bool turned = !is_dense(tensor.codes()) && is_dense(tensor.codes().transposed());
  const Quantized source = turned ? tensor.transposed() : tensor;
  Tensor values(ElementType::coded(format), source.shape());
  source.dequantize(values);
  return turned ? values.transposed() : values;
}

/// Transposed scales are decoded in the order that they lie in.
Tensor scales_in_c_order(const Quantized& tensor) {
  const Tensor& given = tensor.scales();
  if (given.rank() < 2 || is_dense(given) || !is_dense(given.transposed()))
    return level_grid(tensor);
  const Tensor turned = level_grid(tensor.transposed()).transposed();
  Tensor grid(turned.type, turned.shape);
  const StoredMatrix layout{
      .format = Format::fp32(), .rows = grid.shape[grid.rank() - 2], .columns = grid.shape.back()};
  lay_out(turned, layout, layout.rows * layout.columns * sizeof(float), grid.data);
  return grid;
}

Tensor without_zero_points(const Quantized& tensor, const Format& format) {
  const std::vector<Level>& levels = tensor.scheme().levels;
  const Level& zero = *std::ranges::find(levels, Level::Role::zero, &Level::role);
  const Scheme unscaled{tensor.format(), {{.block = whole_block(tensor.shape())}, zero}};
  return real_values_as(
      format, {unscaled, tensor.codes(), {ones({}), tensor.level(Level::Role::zero).value()}});
}

/// The largest block that lies within one block of each of the levels.
Shape finest_block(const Shape& shape, const std::vector<Level>& levels) {
  Shape finest = whole_block(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::size_t common = 0;
    for (const Level& level : levels) {
      if (level.block[axis] < shape[axis]) common = std::gcd(common, level.block[axis]);
    }
    if (common != 0) finest[axis] = common;
  }
  return finest;
}

}  // namespace

Format summed_format(const Scheme& scheme) {
  if (scheme.has(Level::Role::offset)) return Format::fp32();
  const Format& element = scheme.format;
  const auto zero = std::ranges::find(scheme.levels, Level::Role::zero, &Level::role);
  if (zero == scheme.levels.end()) return element;
  const auto is_whole = [](const Format& format) {
    return format.is_integer() && format.smallest_subnormal() == 1;
  };
  if (!is_whole(element) || !is_whole(zero->format)) return Format::fp32();
  const double largest =
      std::max(element.max() - zero->format.lowest(), zero->format.max() - element.lowest());
  const int bits = static_cast<int>(std::bit_width(static_cast<unsigned>(largest))) + 1;
  return bits <= 16 ? Format::integers(bits, true) : Format::fp32();
}

// What takes time here is in the casts that it calls.
[[gnu::cold]] PlainOperand::PlainOperand(const Quantized& given)
    : format(summed_format(given.scheme())) {
  const Quantized tensor = given.as_tiles();
  const Scheme& scheme = tensor.scheme();
  if (scheme.has(Level::Role::offset)) {
    codes = real_values_as(format, tensor);
    block = whole_block(codes.shape);
    scales = Tensor::copy_of(ones(block_counts(codes.shape, block)));
    return;
  }
  codes = scheme.has(Level::Role::zero) ? without_zero_points(tensor, format) : tensor.codes();
  tensor_scale = tensor.tensor_scale();

  Scheme factors;
  std::vector<Tensor> numbers;
  for (std::size_t i = 0; i < scheme.levels.size(); ++i) {
    if (scheme.levels[i].role == Level::Role::zero || (i == 1 && tensor.has_tensor_scale()))
      continue;
    factors.levels.push_back(scheme.levels[i]);
    numbers.push_back(tensor.levels()[i]);
  }
  if (numbers.size() == 1) {
    block = tensor.block();
    scales = scales_in_c_order(tensor);
    scale_format = tensor.scale_format();
    return;
  }
  // The product of the levels is the real value of a 1 in each of the finest blocks.
  block = finest_block(codes.shape, factors.levels);
  const Shape grid = block_counts(codes.shape, block);
  for (Level& level : factors.levels) {
    for (std::size_t axis = 0; axis < grid.size(); ++axis) {
      level.block[axis] = ceil_div(level.block[axis], block[axis]);
    }
  }
  scales = Quantized(factors, ones(grid), numbers).dequantize();
}

}  // namespace fewbits::detail
