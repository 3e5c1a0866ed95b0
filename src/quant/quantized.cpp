#include "fewbits/quantized.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cast/codes.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "format/names.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

using namespace detail;

using Role = Level::Role;

/// Leaves them as the unsigned integers that `encode` writes; a copy only where the bits differ.
void check_codes(Tensor& codes, const Format& format, std::string_view what) {
  const ElementType type = ElementType::codes_of(format);
  if (codes.type == type && std::cmp_equal(format.bits(), 8 * type.bytes)) return;
  const TensorView view = codes;
  require_codes(view, format, what);
  const bool sign_extended = holds_signed_codes(view, format) && format.bits() % 8 != 0;
  if (codes.type.bytes == type.bytes && !sign_extended) {
    codes.type = type;
    return;
  }
  Tensor copy(type, codes.shape);
  load_codes(view, format, 0, codes.size(), copy.data);
  codes = std::move(copy);
}

/// Bytes, and any integers beside a block format, are never meant as float32 values. They take the
/// format that the context gives.
Format format_of_scales(const Tensor& scales, const NumberType& type, const Format& given) {
  if (given != Format::fp32()) return given;
  if (type.has_coded_scales() && scales.type.is_integer()) return type.levels[0].format;
  if (scales.type.bytes != 1) return given;
  if (!scales.type.is_integer()) return scales.type.format;
  fail("the scales are {}; give their scale_format, such as e8m0, or pass them as floats",
       scales.type.to_string());
}

std::string_view noun_for(Role role) {
  return role == Role::zero ? "zero point" : name_of(kRoleNames, role);
}

/// Leaves them as codes, or as float32.
void check_numbers(Tensor& numbers, const Level& level) {
  if (level.format != Format::fp32()) {
    return check_codes(numbers, level.format, std::string(noun_for(level.role)) + " code");
  }
  const bool divides = level.role == Role::divisor;
  const auto unusable = [&](double number) {
    const auto held = static_cast<float>(number);
    return !std::isfinite(held) ||
           (held == 0 && (divides || (number != 0 && level.role == Role::scale)));
  };
  if (const auto found = find_first(numbers, unusable)) {
    fail("each {} must be finite{} and within float32's range, but the one at {} is {}",
         noun_for(level.role), divides ? ", not zero" : "",
         index_text(numbers.shape, found->position), found->value);
  }
  if (numbers.type == ElementType::of<float>()) return;
  Tensor floats(ElementType::of<float>(), numbers.shape);
  load_floats(numbers, 0, numbers.size(), floats.values<float>().data());
  numbers = std::move(floats);
}

Shape with_leading_ones(Shape shape, std::size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

bool has_one_scale_per_block(const Shape& shape, const Shape& block, const Shape& scales) {
  if (scales.size() > shape.size()) return false;
  const std::size_t missing = shape.size() - scales.size();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::size_t given = axis < missing ? 1 : scales[axis - missing];
    const bool fits = shape[axis] == 0 ? given <= 1 : given == (shape[axis] - 1) / block[axis] + 1;
    if (!fits) return false;
  }
  return true;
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

/// The type's own block, along the last axis that fits the scales.
Shape own_block(const Shape& shape, const NumberType& type, const Shape& scales) {
  const Shape& own = type.levels[0].block;
  const std::size_t first_axis = own.size() == 2 && shape.size() > 2 ? shape.size() - 2 : 0;
  for (std::size_t axis = shape.size(); axis-- > first_axis;) {
    Shape block = type.block_in(shape, axis);
    if (has_one_scale_per_block(shape, block, scales)) return block;
  }
  if (shape.empty() && scales.empty()) return {};
  fail("{} has one scale for {} elements{}, but the codes have shape {} and the scales {}",
       type.to_string(), detail::joined(own, " x "), own.size() == 1 ? " along one axis" : "",
       shape_text(shape), shape_text(scales));
}

void require_block(const Shape& block, std::size_t least_axes, std::size_t most_axes) {
  constexpr std::size_t kLongest = std::size_t{1} << 62;
  const auto is_length = [](std::size_t length) { return length > 0 && length <= kLongest; };
  if (block.size() < least_axes || block.size() > most_axes ||
      !std::ranges::all_of(block, is_length)) {
    fail("block must have a positive length for each of {}{} axes, not {}",
         least_axes < most_axes ? "at most " : "", most_axes, shape_text(block));
  }
}

void require_level_shape(const Shape& shape, Grouping grouping, const Level& level,
                         const Shape& numbers) {
  const Shape flat = grouping == Grouping::runs ? Shape{element_count(shape)} : Shape{};
  const Shape& grouped = grouping == Grouping::runs ? flat : shape;
  require_block(level.block, grouped.size(), grouped.size());
  if (!has_one_scale_per_block(grouped, level.block, numbers)) {
    fail("codes of shape {} in blocks of {} need {}s of shape {}, not {}", shape_text(shape),
         shape_text(level.block), noun_for(level.role),
         shape_text(block_counts(grouped, level.block)), shape_text(numbers));
  }
}

Shape block_for(const Shape& shape, const NumberType& type, const std::optional<Shape>& given,
                const Shape& scales) {
  if (given) {
    require_block(*given, 0, shape.size());
    Shape block = with_leading_ones(*given, shape.size());
    if (!scales.empty() || has_one_scale_per_block(shape, block, scales)) return block;
  } else if (!type.has_one_scale() && !type.has_row_scales()) {
    return own_block(shape, type, scales);
  }
  return broadcast_block(shape, scales);
}

template <class T>
Tensor single(T value) {
  Tensor number(ElementType::of<T>(), {});
  number.values<T>()[0] = value;
  return number;
}

[[gnu::cold]] Tensor checked_index(const Tensor& index, const Scheme& scheme, const Shape& shape) {
  if (shape.empty() || !index.type.is_integer() || index.shape != Shape{shape.back()}) {
    fail(
        "the group index must hold one integer for each place along the last axis of {}, not {} {}",
        shape_text(shape), index.type.to_string(), shape_text(index.shape));
  }
  for (const Level& level : scheme.levels) {
    const auto groups = static_cast<double>(block_counts(shape, level.block).back());
    if (groups == 1 && &level != scheme.levels.data()) continue;
    const auto found =
        find_first(index, [&](double group) { return group < 0 || group >= groups; });
    if (!found) continue;
    fail("the group index at [{}] is {}, but there are {} groups", found->position, found->value,
         groups);
  }
  return index;
}

}  // namespace

[[gnu::cold]] Quantized::Quantized(Tensor codes, const NumberType& type,
                                   std::optional<Tensor> scales, const QuantizedOptions& options)
    : scheme_{type.format}, codes_(std::move(codes)) {
  check_codes(codes_, format(), "code");
  const DefaultFloatFlags flags;
  require_unrotated(type);
  if (!(options.tensor_scale > 0) || std::isinf(options.tensor_scale)) {
    fail("tensor_scale must be positive and finite as a float32, not {}", options.tensor_scale);
  }
  if (scales && type.scale != 1) {
    fail("{} has a scale, and scales are given beside it; remove one", type.to_string());
  }
  if (!scales && type.chooses_scales()) fail("the codes of {} need their scales", type.to_string());
  if (!options.zero_points && !options.offsets && type.has(Role::zero)) {
    fail("the codes of {} need their zero points", type.to_string());
  }
  if (options.zero_points && !format().is_integer()) {
    fail("zero points are for integer types, not for {}", format().to_string());
  }
  const Format scale_format =
      scales ? format_of_scales(*scales, type, options.scale_format) : Format{};
  if (!scales) scales = single(type.scale);
  const Shape first = block_for(shape(), type, options.block, scales->shape);
  add_level({Role::scale, first, scale_format}, std::move(*scales));
  if (options.tensor_scale != 1 || this->type().has_tensor_scale()) {
    add_level({Role::scale, whole_block(shape())}, single(options.tensor_scale));
  }
  const auto add = [&](Role role, const Format& held, const std::optional<Tensor>& numbers) {
    if (numbers)
      add_level({role, numbers->rank() == 0 ? whole_block(shape()) : first, held}, *numbers);
  };
  add(Role::zero, format(), options.zero_points);
  add(Role::offset, {}, options.offsets);
}

Quantized::Quantized(Scheme scheme, Tensor codes, std::vector<Tensor> levels,
                     std::optional<Tensor> group_index)
    : scheme_(std::move(scheme)), codes_(std::move(codes)), levels_(std::move(levels)) {
  check_codes(codes_, format(), "code");
  const DefaultFloatFlags flags;
  const std::vector<Level>& described = scheme_.levels;
  if (described.empty() || described.size() > kMostLevels || described[0].role != Role::scale ||
      std::ranges::count(described, Role::zero, &Level::role) > 1) {
    fail("a scheme needs 1 to {} levels, with a scale first and at most one of zero points",
         kMostLevels);
  }
  if (levels_.size() != described.size()) {
    fail("the scheme has {} levels, but numbers were given for {}", described.size(),
         levels_.size());
  }
  if (group_index.has_value() != (scheme_.grouping == Grouping::index)) {
    fail("a group index goes with Grouping::index, and with no other");
  }
  for (std::size_t i = 0; i < levels_.size(); ++i) {
    require_level_shape(shape(), scheme_.grouping, described[i], levels_[i].shape);
    check_numbers(levels_[i], described[i]);
  }
  if (group_index) group_index_ = checked_index(*group_index, scheme_, shape());
}

void Quantized::add_level(Level level, Tensor numbers) {
  require_level_shape(shape(), scheme_.grouping, level, numbers.shape);
  check_numbers(levels_.emplace_back(std::move(numbers)), level);
  scheme_.levels.push_back(std::move(level));
}

NumberType Quantized::type() const { return named_type(scheme_); }

bool Quantized::has_tensor_scale() const {
  return levels_.size() > 1 && scheme_.levels[1].role == Role::scale &&
         scheme_.levels[1].format == Format::fp32() && levels_[1].size() == 1;
}

float Quantized::tensor_scale() const {
  float scale = 1;
  if (has_tensor_scale()) gather(levels_[1], 0, 1, &scale);
  return scale;
}

std::optional<Tensor> Quantized::level(Role role) const {
  const auto found = std::ranges::find(scheme_.levels, role, &Level::role);
  if (found == scheme_.levels.end()) return std::nullopt;
  return levels_[found - scheme_.levels.begin()];
}

[[gnu::cold]] Quantized Quantized::transposed() const {
  Quantized result = as_tiles();
  const std::size_t rank = shape().size();
  if (rank < 2) return result;
  result.codes_ = codes_.transposed();
  for (Tensor& numbers : result.levels_) {
    if (numbers.rank() == 1) {
      numbers.strides = {numbers.stride(0), 0};
      numbers.shape.push_back(1);
    } else {
      numbers = numbers.transposed();
    }
  }
  for (Level& level : result.scheme_.levels)
    std::swap(level.block[rank - 2], level.block[rank - 1]);
  return result;
}

}  // namespace fewbits
