#include "quant/chosen_scales.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cast/outputs.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "fewbits/cast.hpp"
#include "quant/block_cast.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

bool is_element_of(const Format& format, Scaling scaling) {
  constexpr std::array kMxElements{Format::e4m3fn(), Format::e5m2(), Format::e3m2(), Format::e2m3(),
                                   Format::e2m1()};
  if (scaling == Scaling::mx) return std::ranges::find(kMxElements, format) != kMxElements.end();
  return format == (scaling == Scaling::nvfp4 ? Format::e2m1() : Format(0, 7));
}

bool has_one_scale(const NumberType& type) {
  return type.scaling == Scaling::fixed || type.scaling == Scaling::per_tensor;
}

/// The same cast with a fixed float32 scale.
NumberType with_one_scale(NumberType type, const TensorView& values,
                          std::optional<double> largest) {
  const Caster caster(type);
  type.scale = type.scaling == Scaling::fixed
                   ? caster.scale_as<float>()
                   : scale_to_fit(largest ? *largest : largest_finite_magnitude(values),
                                  type.format.max(), needs_strict_scale(caster.plan()));
  if (type.scaling != Scaling::fixed) type.overflow = type.overflow_policy();
  type.scaling = Scaling::fixed;
  return type;
}

/// A single number counts as one row of one element.
std::size_t axis_of(const TensorView& values, const BlockOptions& options) {
  return resolve_axis(options.axis, std::max<std::size_t>(values.rank(), 1));
}

BlockCast prepare(const TensorView& values, const NumberType& type, const BlockOptions& options,
                  std::optional<double> largest) {
  const std::size_t along = axis_of(values, options);
  BlockLayout layout{1, 1, 1, block_length(type.scaling)};
  for (std::size_t axis = 0; axis < values.rank(); ++axis) {
    if (axis < along) layout.outer *= values.shape[axis];
    if (axis == along) layout.length = values.shape[axis];
    if (axis > along) layout.inner *= values.shape[axis];
  }
  BlockCast cast{type.scaling, Caster(type), {}, layout};
  cast.caster.fit_draws_to(values.shape);
  if (type.is_block()) {
    if (!largest && type.scaling == Scaling::nvfp4) largest = largest_finite_magnitude(values);
    cast.rule = make_block_rule(type.scaling, type.format, options.scale_rule, largest.value_or(0));
  } else {
    cast.layout.block = std::max<std::size_t>(layout.length, 1);
  }
  return cast;
}

}  // namespace

NumberType checked_type(NumberType type, const BlockOptions& options) {
  if (options.rounding) type.rounding = *options.rounding;
  const bool mx = type.scaling == Scaling::mx || type.scaling == Scaling::mxint8;
  if (options.scale_rule != ScaleRule::floor && !mx) {
    fail("scale_rule is for the MX formats; remove it for {}", type.to_string());
  }
  if (type.scaling != Scaling::fixed && type.scale != 1) {
    fail("{} chooses its own scales; leave its scale at 1", type.to_string());
  }
  if (!type.is_block()) return type;
  if (!is_element_of(type.format, type.scaling)) {
    fail("{} is no element of this block format; use a name such as mxfp4",
         type.format.to_string());
  }
  if (type.overflow_policy() != Overflow::saturate) {
    fail("the elements of a block format always saturate; remove overflow");
  }
  return type;
}

void quantize_with_chosen_scales(const TensorView& values, const MutableView& out,
                                 const NumberType& type, const BlockOptions& options,
                                 std::optional<double> largest) {
  const DefaultFloatFlags flags;
  require_float_output(out);
  require_output_shape(out, values.shape);
  NumberType target = checked_type(type, options);
  if (refuses_infinity(target)) fail_on_infinity(values, target);
  if (has_one_scale(target)) return quantize(values, out, with_one_scale(target, values, largest));

  Tensor draws;
  auto* stochastic = std::get_if<Stochastic>(&target.rounding);
  if (stochastic != nullptr && stochastic->random && may_overlap(*stochastic->random, out)) {
    stochastic->random = draws = Tensor::copy_of(*stochastic->random);
  }
  const UnspoiledInput input(values, out);
  // Found beforehand, since the error must not cost the caller the values.
  if (input.is_overwritten() && !type.is_block()) fail_on_nan(values, type.format);
  if (!cast_in_blocks(prepare(values, target, options, largest), input.view(), {.real = &out})) {
    fail_on_nan(input.view(), type.format);
  }
}

Quantized encode_with_chosen_scales(const TensorView& values, const NumberType& type,
                                    const BlockOptions& options, std::optional<double> largest) {
  const DefaultFloatFlags flags;
  const NumberType target = checked_type(type, options);
  if (refuses_infinity(target)) fail_on_infinity(values, target);
  const std::size_t axis = axis_of(values, options);
  Tensor codes(ElementType::codes_of(type.format), values.shape);
  if (has_one_scale(target)) {
    const NumberType fixed = with_one_scale(target, values, largest);
    encode(values, codes, fixed);
    return {std::move(codes), fixed};
  }

  const BlockCast cast = prepare(values, target, options, largest);
  Shape block(values.rank(), 1);
  if (!block.empty()) block[axis] = cast.layout.block;
  const Format scale_format = type.is_block() ? block_scale_format(type.scaling) : Format::fp32();
  Tensor scales(type.is_block() ? ElementType::codes_of(scale_format) : ElementType::of<float>(),
                block_counts(values.shape, block));
  if (!cast_in_blocks(cast, values, {.codes = codes.data, .scales = scales.data})) {
    fail_on_nan(values, type.format);
  }
  return {std::move(codes),
          target,
          std::move(scales),
          {.block = std::move(block),
           .scale_format = scale_format,
           .tensor_scale = cast.rule.tensor_scale}};
}

}  // namespace detail

Quantized block_quantize(const TensorView& values, const NumberType& type,
                         const BlockOptions& options) {
  return detail::encode_with_chosen_scales(values, type, options);
}

}  // namespace fewbits
