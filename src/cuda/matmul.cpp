#include "cast/caster.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "cuda/blocks.hpp"
#include "cuda/cast.hpp"
#include "cuda/platform.hpp"
#include "matmul/device/devices.hpp"
#include "matmul/driver.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::gpu {
namespace {

const Shape& shape_of(const cuda::Operand& operand) {
  const auto* values = std::get_if<TensorView>(&operand);
  return values != nullptr ? values->shape : std::get<cuda::Quantized>(operand).codes.shape;
}

const Format& format_of(const cuda::Operand& operand, const NumberType& type) {
  const auto* quantized = std::get_if<cuda::Quantized>(&operand);
  return quantized != nullptr ? quantized->type.format : type.format;
}

/// An operand with elements, as plain arrays of floats.
class Widened {
 public:
  Widened(const Context& context, const cuda::Operand& operand, const NumberType& type, Role role)
      : role_(role) {
    const auto* values = std::get_if<TensorView>(&operand);
    const int k_axis = role == Role::left || shape_of(operand).size() == 1 ? -1 : -2;
    const cuda::Quantized tensor = values != nullptr
                                       ? cuda::block_quantize(context, *values, type, {k_axis})
                                       : std::get<cuda::Quantized>(operand);
    stored_ = stored_values(context, tensor);
    scales_ = scale_values(context, tensor);
    block_ = tensor.block;
    element_ = tensor.type.format;
    scale_format_ = tensor.scale_format;
    is_block_format_ = tensor.type.has_coded_scales();
    tensor_scale_ = tensor.tensor_scale;
    // A vector is one row of a, or one column of b.
    for (Shape* axes : {&stored_.shape, &scales_.shape, &block_}) {
      if (axes->size() == 1) axes->insert(role == Role::left ? axes->begin() : axes->end(), 1);
    }
  }

  [[nodiscard]] const Shape& shape() const { return stored_.shape; }

  [[nodiscard]] std::size_t k_block() const {
    const std::size_t axis = k_axis(block_.size());
    return scales_.shape[axis] > 1 || is_block_format_ ? block_[axis] : Scales::kWholeAxis;
  }

  [[nodiscard]] BlockedFormat format() const { return {element_, scale_format_, k_block()}; }

  /// Whether any scale that is applied after the steps is not 1.
  [[nodiscard]] bool is_scaled(const Context& context, const DeviceRow& row) const {
    return tensor_scale_ != 1 ||
           (!row.takes_scales() && contains(context, scales_, Sought::not_one));
  }

  /// `outputs` is the batch's shape, then rows and columns.
  [[nodiscard]] MatmulOperand seen_from(const Shape& outputs) const {
    return {lines(stored_, Shape(block_.size(), 1), outputs), lines(scales_, block_, outputs),
            k_block(), tensor_scale_};
  }

 private:
  [[nodiscard]] std::size_t k_axis(std::size_t rank) const {
    return rank - (role_ == Role::left ? 1 : 2);
  }

  [[nodiscard]] Lines lines(TensorView floats, Shape block, const Shape& outputs) const {
    const std::size_t added = outputs.size() - floats.rank();
    floats.shape.insert(floats.shape.begin(), added, 1);
    block.insert(block.begin(), added, 1);
    const std::size_t axis = k_axis(outputs.size());
    return {elements_of(slice(floats, axis, 0, 1), outputs, block),
            floats.stride(axis) / sizeof(float)};
  }

  Role role_;
  Tensor stored_;
  Tensor scales_;
  Shape block_;
  Format element_;
  Format scale_format_;
  bool is_block_format_ = false;
  float tensor_scale_ = 1;
};

Elements addend(const std::optional<TensorView>& values, const Shape& shape,
                std::string_view name) {
  if (!values) return {};
  require_on_device(*values, name);
  return elements_of(broadcast_to(*values, shape, name));
}

void launch_product(const Context& context, const Accumulator& accumulator, MatmulBody body,
                    const Widened& a, const Widened& b) {
  if (const auto row = block_scaled_row(accumulator, a.format(), b.format())) {
    body.row = *row;
    body.cuts.step_length = static_cast<std::size_t>(row->length);
  } else {
    body.cuts.a_k_block = a.k_block();
    body.cuts.b_k_block = b.k_block();
  }
  if (body.c.data != nullptr &&
      (a.is_scaled(context, body.row) || b.is_scaled(context, body.row))) {
    fail("c starts the unscaled sum, so it needs operands whose scales are all 1; use the bias");
  }
  const Shape outputs = product_shape(a.shape(), b.shape());
  body.a = a.seen_from(outputs);
  body.b = b.seen_from(outputs);
  launch(context.stream, element_count(outputs), body);
}

}  // namespace
}  // namespace fewbits::detail::gpu

namespace fewbits::cuda {

Tensor matmul(const Context& context, const Operand& a, const Operand& b,
              const MatmulOptions& options) {
  using namespace detail;
  using namespace detail::gpu;
  const DefaultFloatFlags flags;
  const Shape shape = product_shape(gpu::shape_of(a), gpu::shape_of(b));
  const Accumulator& accumulator = options.accumulate;
  if (accumulator.kind != Accumulator::Kind::fp32 &&
      accumulator.kind != Accumulator::Kind::device) {
    fail("on a GPU, the accumulator must be fp32 or a device such as h100; run {} on the CPU",
         accumulator.to_string());
  }
  for (const NumberType* type : {&options.operands.a, &options.operands.b}) {
    require_kernels_for(*type);
    require_summable(*type, accumulator);
  }
  require_kernels_for(options.output);
  const MatmulOptions types = with_separate_draws(options);
  const ResolvedAccumulator resolved = resolve(accumulator, gpu::format_of(a, options.operands.a),
                                               gpu::format_of(b, options.operands.b));
  MatmulBody body{.cuts = DepthCuts::of(accumulator, resolved.step, gpu::shape_of(a).back()),
                  .row = resolved.row,
                  .c = addend(options.c, shape, "c"),
                  .bias = addend(options.bias, shape, "the bias")};
  Tensor result = new_tensor(context, ElementType::of<float>(), shape);
  if (result.size() == 0) return result;

  body.out = reinterpret_cast<float*>(result.data);
  if (body.cuts.depth == 0) {
    launch(context.stream, result.size(), body);
  } else {
    launch_product(context, accumulator, body, {context, a, types.operands.a, Role::left},
                   {context, b, types.operands.b, Role::right});
  }
  quantize(context, result, result, types.output);
  launch(context.stream, result.size(), OneNanBody{reinterpret_cast<std::uint32_t*>(result.data)});
  return result;
}

}  // namespace fewbits::cuda
