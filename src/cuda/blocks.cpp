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
#include "format/names.hpp"
#include "quant/chosen_scales.hpp"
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

/// The same for a block of any shape, one axis after the other.
Tensor largest_in_blocks(const Context& context, const TensorView& values, const Shape& block,
                         bool finite_only) {
  std::optional<Tensor> largest;
  for (std::size_t axis = values.rank(); axis-- > 0;) {
    if (block[axis] == 1 && (axis > 0 || largest)) continue;
    Shape along(block.size(), 1);
    along[axis] = block[axis];
    largest = largest_magnitudes(context, largest ? TensorView(*largest) : values, axis, along,
                                 finite_only);
  }
  return largest ? *largest : largest_magnitudes(context, values, {}, {}, finite_only);
}

/// Fills in the result's codes, scales and tensor scale. T is the precision of the cast.
template <class T>
void encode_in_blocks(const Context& context, const TensorView& values, const NumberType& type,
                      cuda::Quantized& result) {
  const Encoder encoder = encoder_for(context, type, values.shape);
  const bool coded = type.has_coded_scales();
  double largest = 0;
  if (coded && type.has_tensor_scale()) {
    const Tensor found = largest_magnitudes(context, values, {}, {}, true);
    copy_to_host(context.stream, &largest, found.data, sizeof(largest));
  }
  if (!coded) refuse_nan(context, values, type.format);
  if (refuses_infinity(type) && contains(context, values, Sought::infinity)) {
    fail_on_infinity(to_host(context, values), type);
  }
  ScalesBody<T> choice{.rule = make_block_rule(type, largest)};
  result.tensor_scale = choice.rule.tensor_scale;

  const Tensor blocks = type.has_one_scale()
                            ? largest_magnitudes(context, values, {}, {}, true)
                            : largest_in_blocks(context, values, result.block, !coded);
  result.scales = new_tensor(
      context, coded ? ElementType::codes_of(result.scale_format) : ElementType{}, blocks.shape);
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
             .multiplies = choice.rule.multiplies(),
             .codes = elements_of(result.codes)});
}

/// One element of `scale_format` per block, after checking all that the host can see.
TensorView checked_scales(const cuda::Quantized& tensor) {
  const Shape& shape = tensor.codes.shape;
  require_kernels_for(tensor.type);
  require_kernels_for(tensor.scale_format);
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

}  // namespace

Tensor stored_values(const Context& context, const cuda::Quantized& tensor) {
  checked_scales(tensor);
  Tensor floats = new_temporary(context, ElementType::of<float>(), tensor.codes.shape);
  launch_decode(context, tensor.codes, {tensor.type.format}, {}, floats);
  return floats;
}

Tensor scale_values(const Context& context, const cuda::Quantized& tensor) {
  const TensorView scales = checked_scales(tensor);
  Tensor floats = new_temporary(context, ElementType::of<float>(), scales.shape);
  launch_decode(context, scales, {tensor.scale_format}, {}, floats);
  return floats;
}

}  // namespace fewbits::detail::gpu

namespace fewbits::cuda {

using namespace detail;
using namespace detail::gpu;

Quantized block_quantize(const Context& context, const TensorView& values, const NumberType& type,
                         const BlockOptions& options) {
  const DefaultFloatFlags flags;
  require_kernels_for(type);
  NumberType target = checked_type(type, options);
  fewbits::block_quantize(no_elements(values.type), target,
                          {.rounding = without_draws(target.rounding)});
  const Scheme scheme = scheme_in(target, values.shape, options.axis);
  require_on_device(values, "x");

  Quantized result{.codes = new_tensor(context, ElementType::codes_of(type.format), values.shape),
                   .type = named_type(scheme),
                   .scale_format = scheme.levels[0].format,
                   .block = scheme.levels[0].block};
  if (type.chooses_scales()) {
    (exact_in_float32(values.type) ? encode_in_blocks<float>
                                   : encode_in_blocks<double>)(context, values, target, result);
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
  launch_decode(context, inputs.unspoiled(tensor.codes), {tensor.type.format, tensor.tensor_scale},
                {.tensor = elements_of(scales, out.shape, tensor.block)}, out);
}

}  // namespace fewbits::cuda
