#include "quant/chosen_scales.hpp"

#include <algorithm>
#include <utility>

#include "cast/outputs.hpp"
#include "cast/runs.hpp"
#include "core/float_flags.hpp"
#include "fewbits/cast.hpp"
#include "format/ggml.hpp"
#include "format/names.hpp"
#include "quant/block_cast.hpp"
#include "quant/ggml_cast.hpp"
#include "quant/magnitudes.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

/// Throws an Error that names the first value that the type cannot hold, if there is one.
void refuse_specials(const TensorView& values, const NumberType& type) {
  if (type.has_coded_scales() || type.format.has_nan()) return;
  if (std::isfinite(largest_magnitude(values, {}))) return;
  fail_on_nan(values, type.format);
  if (refuses_infinity(type)) fail_on_infinity(values, type);
}

/// The same cast with a fixed float32 scale, and with the zero point as its format's zero.
NumberType with_one_scale(const NumberType& type, const TensorView& values,
                          std::optional<Reach> whole) {
  NumberType fixed = type.format;
  fixed.rounding = type.rounding;
  if (!type.chooses_scales()) {
    fixed.scale = Caster(type).scale_as<float>();
    fixed.overflow = type.overflow;
    return fixed;
  }
  refuse_specials(values, type);
  const BlockRule rule = make_block_rule(type, 0);
  const Reach reach = whole ? *whole : reach_of(values, type);
  fixed.scale = float_scale(rule, reach.largest());
  fixed.overflow = type.overflow_policy();
  if (type.has(Level::Role::zero)) {
    const auto [scale, zero] =
        exact_in_float32(values.type)
            ? scale_and_zero(rule, static_cast<float>(reach.below), static_cast<float>(reach.above))
            : scale_and_zero(rule, reach.below, reach.above);
    fixed.scale = scale;
    fixed.format = Format::integers(type.format.bits(), false, static_cast<int>(zero));
  }
  return fixed;
}

/// `checked_type`, or nothing if that is `type` itself, since a copy shows in a short cast.
std::optional<NumberType> checked_if_changed(const NumberType& type, const BlockOptions& options) {
  if (options.rounding || options.scale_rule) return checked_type(type, options);
  require_castable(type);
  require_unrotated(type);
  return std::nullopt;
}

/// A single number counts as one row of one element.
Shape block_of(const NumberType& type, const Shape& shape, int axis) {
  return type.block_in(shape, resolve_axis(axis, std::max<std::size_t>(shape.size(), 1)));
}

BlockCast prepare(const TensorView& values, const NumberType& type, const Shape& block,
                  std::optional<Reach> whole) {
  if (!whole && type.has_tensor_scale()) whole = reach_of(values, type);
  return {type, values.shape, block, whole.value_or(Reach{}).largest()};
}

Tensor new_level(const Format& format, Shape shape) {
  return {format == Format::fp32() ? ElementType::of<float>() : ElementType::codes_of(format),
          std::move(shape)};
}

Tensor one_number(const Format& format, float value) {
  Tensor number = new_level(format, {});
  Caster(format).encode(&value, 1, number.data);
  return number;
}

}  // namespace

Reach reach_of(const TensorView& values, const NumberType& type) {
  if (type.has(Level::Role::zero)) {
    return {largest_magnitude(values, {true, Counted::Side::below_zero}),
            largest_magnitude(values, {true, Counted::Side::above_zero})};
  }
  const double largest = largest_magnitude(values, kFiniteValues);
  return {largest, largest};
}

NumberType checked_type(NumberType type, const BlockOptions& options) {
  if (options.rounding) type.rounding = *options.rounding;
  if (options.scale_rule) type.scale_rule = options.scale_rule;
  require_castable(type);
  require_unrotated(type);
  return type;
}

Scheme scheme_in(const NumberType& type, const Shape& shape, int axis) {
  Scheme scheme{type.format, std::vector<Level>(std::max<std::size_t>(type.levels.size(), 1))};
  scheme.levels[0].block = block_of(type, shape, axis);
  for (std::size_t i = 0; i < type.levels.size(); ++i) {
    const Level& given = type.levels[i];
    Level& level = scheme.levels[i];
    level.role = given.role;
    level.format = given.format;
    if (i > 0) level.block = given.block.empty() ? whole_block(shape) : scheme.levels[0].block;
  }
  return scheme;
}

void quantize_with_chosen_scales(const TensorView& values, const MutableView& out,
                                 const NumberType& type, const BlockOptions& options,
                                 std::optional<Reach> whole) {
  const DefaultFloatFlags flags;
  require_float_output(out);
  require_output_shape(out, values.shape);
  const std::optional<NumberType> changed = checked_if_changed(type, options);
  const NumberType& target = changed ? *changed : type;
  if (target.has_one_scale()) return quantize(values, out, with_one_scale(target, values, whole));
  if (is_ggml_type(target)) return encode_with_chosen_scales(values, type, options).dequantize(out);

  const auto* stochastic = std::get_if<Stochastic>(&target.rounding);
  if (stochastic != nullptr && stochastic->random && may_overlap(*stochastic->random, out)) {
    const Tensor draws = Tensor::copy_of(*stochastic->random);
    Stochastic unspoiled = *stochastic;
    unspoiled.random = draws;
    return quantize_with_chosen_scales(values, out, target,
                                       {.axis = options.axis, .rounding = unspoiled}, whole);
  }
  const UnspoiledInput input(values, out);
  // Found beforehand, since the error must not cost the caller the values.
  if (input.is_overwritten()) refuse_specials(values, target);
  const Shape block = block_of(target, values.shape, options.axis);
  if (!cast_in_blocks(prepare(values, target, block, whole), input.view(), {.real = &out})) {
    refuse_specials(input.view(), target);
  }
}

Quantized encode_with_chosen_scales(const TensorView& values, const NumberType& type,
                                    const BlockOptions& options, std::optional<Reach> whole) {
  const DefaultFloatFlags flags;
  const std::optional<NumberType> changed = checked_if_changed(type, options);
  const NumberType& target = changed ? *changed : type;
  Scheme scheme = scheme_in(target, values.shape, options.axis);
  if (is_ggml_type(target)) {
    return encode_as_ggml(values, std::move(scheme),
                          resolve_axis(options.axis, std::max<std::size_t>(values.rank(), 1)));
  }
  const bool has_zero_points = target.has(Level::Role::zero);
  Tensor codes(ElementType::codes_of(type.format), values.shape);
  std::vector<Tensor> levels;
  levels.reserve(scheme.levels.size());
  if (target.has_one_scale()) {
    const NumberType fixed = with_one_scale(target, values, whole);
    encode(values, codes, fixed);
    levels.push_back(one_number({}, static_cast<float>(fixed.scale)));
    if (has_zero_points)
      levels.push_back(one_number(type.format, static_cast<float>(fixed.format.zero())));
    return {std::move(scheme), std::move(codes), std::move(levels)};
  }

  const Shape& block = scheme.levels[0].block;
  const BlockCast cast = prepare(values, target, block, whole);
  levels.push_back(new_level(cast.rule.format, block_counts(values.shape, block)));
  BlockOutput out{.codes = codes.data, .scales = levels[0].data};
  if (has_zero_points) {
    out.zero_points = levels.emplace_back(new_level(type.format, levels[0].shape)).data;
  }
  if (target.has_tensor_scale()) levels.push_back(one_number({}, cast.rule.tensor_scale));
  if (!cast_in_blocks(cast, values, out)) refuse_specials(values, target);
  return {std::move(scheme), std::move(codes), std::move(levels)};
}

}  // namespace detail

Quantized block_quantize(const TensorView& values, const NumberType& type,
                         const BlockOptions& options) {
  return detail::encode_with_chosen_scales(values, type, options);
}

}  // namespace fewbits
