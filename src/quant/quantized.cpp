#include "fewbits/quantized.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cast/codes.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "quant/quantized_runs.hpp"
#include "quant/scale_rules.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

using namespace detail;

/// The same codes as the unsigned integers that `encode` writes; a copy only if the width differs.
Tensor as_unsigned(Tensor codes, const Format& format) {
  const ElementType type = ElementType::codes_of(format);
  if (codes.type.bytes == type.bytes) {
    codes.type = type;
    return codes;
  }
  Tensor copy(type, codes.shape);
  load_low_bits(codes, 0, codes.size(), type.bytes, copy.data);
  return copy;
}

Tensor checked_codes(Tensor codes, const NumberType& type) {
  if (type.scaling != Scaling::mxint8 || codes.type.kind != ElementType::Kind::signed_integer) {
    require_codes(codes, type.format);
  } else if (codes.type.bytes > 1) {
    if (const auto found = find_first(codes, [](double v) { return v < -128 || v > 255; })) {
      fail("the code at {} is {}, but those of mxint8 are single bytes",
           index_text(codes.shape, found->position), found->value);
    }
  }
  return as_unsigned(std::move(codes), type.format);
}

/// Bytes, and any integers beside a block format, are never meant as float32 values. They take the
/// format that the context gives.
Format format_of_scales(const Tensor& scales, const NumberType& type, const Format& given) {
  if (given != Format::fp32()) return given;
  if (type.is_block() && scales.type.is_integer()) return block_scale_format(type.scaling);
  if (scales.type.bytes != 1) return given;
  if (!scales.type.is_integer()) return scales.type.format;
  fail("the scales are {}; give their scale_format, such as e8m0, or pass them as floats",
       scales.type.to_string());
}

Tensor checked_scales(Tensor scales, const Format& format) {
  if (format != Format::fp32()) {
    require_codes(scales, format, "scale code");
    return as_unsigned(std::move(scales), format);
  }
  const auto unusable = [](double scale) {
    return !(static_cast<float>(scale) > 0) || std::isinf(static_cast<float>(scale));
  };
  if (const auto found = find_first(scales, unusable)) {
    fail("a scale must be positive and finite as a float32, but the one at {} is {}",
         index_text(scales.shape, found->position), found->value);
  }
  if (scales.type == ElementType::of<float>()) return scales;
  Tensor floats(ElementType::of<float>(), scales.shape);
  load_floats(scales, 0, scales.size(), floats.values<float>().data());
  return floats;
}

Shape with_leading_ones(Shape shape, std::size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

bool has_one_scale_per_block(const Shape& shape, const Shape& block, const Shape& scales) {
  const Shape counts = block_counts(shape, block);
  return std::ranges::equal(with_leading_ones(scales, shape.size()), counts,
                            [](std::size_t given, std::size_t count) {
                              return given == count || (count == 0 && given == 1);
                            });
}

Shape broadcast_block(const Shape& shape, const Shape& scales) {
  Shape block = with_leading_ones(scales, shape.size());
  if (block.size() == shape.size()) {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      block[axis] = block[axis] == 1 ? std::max<std::size_t>(shape[axis], 1) : 1;
    }
    if (has_one_scale_per_block(shape, block, scales)) return block;
  }
  fail("scales of shape {} do not broadcast to codes of shape {}; give the shape of a block",
       shape_text(scales), shape_text(shape));
}

/// A block format's block, along the last axis that fits the scales.
Shape own_block(const Shape& shape, const NumberType& type, const Shape& scales) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    Shape block(shape.size(), 1);
    block[axis] = block_length(type.scaling);
    if (has_one_scale_per_block(shape, block, scales)) return block;
  }
  if (shape.empty() && scales.empty()) return {};
  fail(
      "{} has one scale for {} elements along one axis, but the codes have shape {} and the scales "
      "{}",
      type.to_string(), block_length(type.scaling), shape_text(shape), shape_text(scales));
}

Shape given_block(const Shape& shape, const Shape& given, const Shape& scales) {
  constexpr std::size_t kLongest = std::size_t{1} << 62;
  const auto is_length = [](std::size_t length) { return length > 0 && length <= kLongest; };
  if (given.size() > shape.size() || !std::ranges::all_of(given, is_length)) {
    fail("block must have a positive length for each of at most {} axes, not {}", shape.size(),
         shape_text(given));
  }
  Shape block = with_leading_ones(given, shape.size());
  if (has_one_scale_per_block(shape, block, scales)) return block;
  if (scales.empty()) return broadcast_block(shape, scales);
  fail("codes of shape {} in blocks of {} need scales of shape {}, not {}", shape_text(shape),
       shape_text(given), shape_text(block_counts(shape, block)), shape_text(scales));
}

Tensor fixed_scale_of(const NumberType& type) {
  if (type.scaling != Scaling::fixed) fail("the codes of {} need their scales", type.to_string());
  Tensor scale(ElementType::of<double>(), {});
  scale.values<double>()[0] = type.scale;
  return scale;
}

}  // namespace

Quantized::Quantized(Tensor codes, const NumberType& type, std::optional<Tensor> scales,
                     const QuantizedOptions& options)
    : codes_(checked_codes(std::move(codes), type)),
      format_(type.format),
      scaling_(type.is_block() ? type.scaling : Scaling::fixed),
      tensor_scale_(options.tensor_scale) {
  const DefaultFloatFlags flags;
  if (!(tensor_scale_ > 0) || std::isinf(tensor_scale_)) {
    fail("tensor_scale must be positive and finite as a float32, not {}", tensor_scale_);
  }
  if (scales && type.scale != 1) {
    fail("{} has a scale, and scales are given beside it; remove one", type.to_string());
  }
  if (scales) scale_format_ = format_of_scales(*scales, type, options.scale_format);
  scales_ = checked_scales(scales ? std::move(*scales) : fixed_scale_of(type), scale_format_);
  if (options.block) {
    block_ = given_block(shape(), *options.block, scales_.shape);
  } else {
    block_ = type.is_block() ? own_block(shape(), type, scales_.shape)
                             : broadcast_block(shape(), scales_.shape);
  }
}

NumberType Quantized::type() const {
  NumberType type = format_;
  type.scaling = scaling_;
  return type;
}

Quantized Quantized::transposed() const {
  const std::size_t rank = shape().size();
  if (rank < 2) return *this;
  Quantized result = *this;
  result.codes_ = codes_.transposed();
  if (scales_.rank() == 1) {
    result.scales_.shape = {scales_.shape[0], 1};
    result.scales_.strides = {scales_.stride(0), 0};
  } else {
    result.scales_ = scales_.transposed();
  }
  std::swap(result.block_[rank - 2], result.block_[rank - 1]);
  return result;
}

}  // namespace fewbits
