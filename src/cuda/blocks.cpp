#include "cuda/blocks.hpp"

#include <algorithm>
#include <cmath>

#include "cast/caster.hpp"
#include "cast/outputs.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "cuda/cast.hpp"
#include "cuda/platform.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::gpu {
namespace {

// Each lane ends with an atomic operation on its block's slot, so lanes should be long and few.
constexpr std::size_t kLeastPerLane = 32;
constexpr std::size_t kMostLanes = 1 << 17;

/// One double per block. Without an axis, the whole tensor is one block.
Tensor largest_magnitudes(const Context& context, const TensorView& values,
                          std::optional<std::size_t> axis, const Shape& block, bool finite_only) {
  Tensor largest = new_temporary(context, ElementType::of<double>(),
                                 axis ? block_counts(values.shape, block) : Shape{});
  if (largest.size() > 0)
    set_to_zero(context.stream, largest.data, largest.size() * sizeof(double));
  if (values.size() == 0) return largest;

  LargestBody body{.values = elements_of(values),
                   .size = values.size(),
                   .length = axis ? values.shape[*axis] : values.size(),
                   .block = axis ? block[*axis] : values.size(),
                   .finite_only = finite_only,
                   .largest = reinterpret_cast<std::uint64_t*>(largest.data)};
  for (std::size_t i = axis.value_or(values.rank()) + 1; i < values.rank(); ++i) {
    body.inner *= values.shape[i];
  }
  body.lanes = std::min(ceil_div(body.block, kLeastPerLane), kMostLanes);
  launch(context.stream, largest.size() * body.lanes, body);
  return largest;
}

/// Fills in the result's codes, scales and tensor scale. T is the precision of the cast.
template <class T>
void encode_in_blocks(const Context& context, const TensorView& values, const NumberType& type,
                      ScaleRule scale_rule, std::optional<std::size_t> axis,
                      cuda::Quantized& result) {
  const Encoder encoder = encoder_for(context, type, values.shape);
  ScalesBody<T> choice;
  if (type.is_block()) {
    double largest = 0;
    if (type.scaling == Scaling::nvfp4) {
      const Tensor found = largest_magnitudes(context, values, {}, {}, true);
      copy_to_host(context.stream, &largest, found.data, sizeof(largest));
    }
    choice.rule = make_block_rule(type.scaling, type.format, scale_rule, largest);
    result.tensor_scale = choice.rule.tensor_scale;
  } else {
    if (refuses_infinity(type) && contains(context, values, Sought::infinity)) {
      fail_on_infinity(to_host(context, values), type);
    }
    refuse_nan(context, values, type.format);
    choice.target = type.format.max();
    choice.strict = needs_strict_scale(encoder.plan);
  }

  const Tensor blocks = largest_magnitudes(context, values, axis, result.block, !type.is_block());
  result.scales = new_tensor(
      context, type.is_block() ? ElementType::codes_of(result.scale_format) : ElementType{},
      blocks.shape);
  choice.blocks = reinterpret_cast<double*>(blocks.data);
  choice.scales = elements_of(result.scales);
  launch(context.stream, blocks.size(), choice);
  launch(context.stream, groups_of(values.size()),
         BlockEncodeBody<T>{
             .size = values.size(),
             .values = elements_of(values),
             .divisors = {.tensor = elements_of(
                              broadcast_to(blocks, block_counts(values.shape, result.block), ""),
                              values.shape, result.block)},
             .encoder = encoder,
             .twos_complement = type.scaling == Scaling::mxint8,
             .codes = elements_of(result.codes)});
}

/// One element of `scale_format` per block, after checking all that the host can see.
TensorView checked_scales(const cuda::Quantized& tensor) {
  const Shape& shape = tensor.codes.shape;
  require_on_device(tensor.codes, "codes");
  require_on_device(tensor.scales, "scales");
  if (tensor.block.size() != shape.size() || std::ranges::count(tensor.block, 0) > 0) {
    fail("block must have a positive length for each of {} axes, not {}", shape.size(),
         shape_text(tensor.block));
  }
  if (!(tensor.tensor_scale > 0) || std::isinf(tensor.tensor_scale)) {
    fail("tensor_scale must be positive and finite as a float32, not {}", tensor.tensor_scale);
  }
  const auto require_type = [](const Tensor& part, const Format& format, bool may_be_integers,
                               std::string_view name) {
    const ElementType wanted = ElementType::coded(format);
    if (part.type == wanted) return;
    if (may_be_integers && part.type.is_integer() && part.type.bytes == wanted.bytes) return;
    fail("the {} must be {}, not {}", name,
         (may_be_integers ? ElementType::codes_of(format) : wanted).to_string(),
         part.type.to_string());
  };
  require_type(tensor.codes, tensor.type.format, true, "codes");
  require_type(tensor.scales, tensor.scale_format, tensor.scale_format != Format::fp32(), "scales");
  TensorView scales = broadcast_to(tensor.scales, block_counts(shape, tensor.block), "scales");
  scales.type = ElementType::coded(tensor.scale_format);
  return scales;
}

void launch_decode(const Context& context, const TensorView& codes, const Decoding& decoding,
                   const GivenScales& scales, const MutableView& out) {
  launch(context.stream, groups_of(out.size()),
         DecodeBody{out.size(), elements_of(codes), decoding, scales, real_output(out)});
}

Decoding decoding_of(const cuda::Quantized& tensor, float tensor_scale) {
  return {tensor.type.format, tensor.type.scaling == Scaling::mxint8, tensor_scale};
}

}  // namespace

Tensor stored_values(const Context& context, const cuda::Quantized& tensor) {
  checked_scales(tensor);
  Tensor floats = new_temporary(context, ElementType::of<float>(), tensor.codes.shape);
  launch_decode(context, tensor.codes, decoding_of(tensor, 1), {}, floats);
  return floats;
}

Tensor scale_values(const Context& context, const cuda::Quantized& tensor) {
  const TensorView scales = checked_scales(tensor);
  Tensor floats = new_temporary(context, ElementType::of<float>(), scales.shape);
  launch_decode(context, scales, {tensor.scale_format, false, 1}, {}, floats);
  return floats;
}

}  // namespace fewbits::detail::gpu

namespace fewbits::cuda {

using namespace detail;
using namespace detail::gpu;

Quantized block_quantize(const Context& context, const TensorView& values, const NumberType& type,
                         const BlockOptions& options) {
  const DefaultFloatFlags flags;
  NumberType target = type;
  if (options.rounding) target.rounding = *options.rounding;
  const fewbits::Quantized outline = fewbits::block_quantize(
      no_elements(values.type), type,
      {.scale_rule = options.scale_rule, .rounding = without_draws(target.rounding)});
  const std::size_t along = resolve_axis(options.axis, std::max<std::size_t>(values.rank(), 1));
  require_on_device(values, "x");

  Quantized result{.codes = new_tensor(context, outline.codes().type, values.shape),
                   .type = outline.type(),
                   .scale_format = outline.scale_format(),
                   .block = Shape(values.rank(), 1)};
  const bool has_axis = values.rank() > 0 && (type.is_block() || type.scaling == Scaling::per_row);
  for (std::size_t axis = 0; axis < values.rank(); ++axis) {
    if (has_axis && axis != along) continue;
    result.block[axis] =
        type.is_block() ? block_length(type.scaling) : std::max<std::size_t>(values.shape[axis], 1);
  }

  if (type.scaling != Scaling::fixed) {
    (exact_in_float32(values.type)
         ? encode_in_blocks<float>
         : encode_in_blocks<double>)(context, values, target, options.scale_rule,
                                     has_axis ? std::optional(along) : std::nullopt, result);
    return result;
  }
  const auto scale = Caster(type).scale_as<float>();
  target.scale = scale;
  encode(context, values, result.codes, target);
  result.scales = new_tensor(context, ElementType::of<float>(), {});
  launch(context.stream, 1,
         FillBody{elements_of(result.scales), std::bit_cast<std::uint32_t>(scale)});
  return result;
}

void dequantize(const Context& context, const Quantized& tensor, const MutableView& out) {
  const DefaultFloatFlags flags;
  require_output_shape(out, tensor.codes.shape);
  require_on_device(out, "out");
  Inputs inputs(context, out);
  const TensorView scales = inputs.apart(checked_scales(tensor));
  launch_decode(context, inputs.unspoiled(tensor.codes), decoding_of(tensor, tensor.tensor_scale),
                {.tensor = elements_of(scales, out.shape, tensor.block)}, out);
}

}  // namespace fewbits::cuda
