#include "fewbits/mlp.hpp"

#include <tuple>

#include "activation/runs.hpp"
#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "fewbits/cast.hpp"
#include "matmul/driver.hpp"
#include "matmul/sum_rows.hpp"
#include "mlp/casts.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

using detail::Role;
using detail::shape_text;
using detail::StoredOperand;

const Shape& weight_shape(const Operand& weights, std::string_view name) {
  const Shape& shape = detail::shape_of(weights);
  if (shape.size() != 2) {
    detail::fail("{} must be a matrix, [in, out], but has shape {}", name, shape_text(shape));
  }
  return shape;
}

void check_shapes(const Operand& w_up, const Operand& w_down, const MlpOptions& options) {
  const Shape& up = weight_shape(w_up, "w_up");
  const Shape& down = weight_shape(w_down, "w_down");
  if (up[1] != down[0]) {
    detail::fail("w_up of shape {} has {} outputs, but w_down of shape {} takes {} inputs",
                 shape_text(up), up[1], shape_text(down), down[0]);
  }
  if (options.w_gate && weight_shape(*options.w_gate, "w_gate") != up) {
    detail::fail("w_gate must have w_up's shape {}, not {}", shape_text(up),
                 shape_text(detail::shape_of(*options.w_gate)));
  }
  const auto check_bias = [](const std::optional<TensorView>& bias, std::size_t count,
                             std::string_view name) {
    if (bias && bias->shape != Shape{count} && bias->shape != Shape{1, count}) {
      detail::fail("{} must have shape [{}], not {}", name, count, shape_text(bias->shape));
    }
  };
  check_bias(options.b_up, up[1], "b_up");
  check_bias(options.b_down, down[1], "b_down");
}

Tensor new_floats(const Shape& shape) { return {ElementType::of<float>(), shape}; }

float* floats_of(const Tensor& tensor) { return reinterpret_cast<float*>(tensor.data); }

// One product of the layer, with its weights and bias.
class Projection {
 public:
  Projection(const Operand& weights, const NumberType& type, const std::optional<TensorView>& bias,
             Accumulator accumulate, NumberType output)
      : weights_(weights, type, Role::weights, accumulate),
        accumulate_(std::move(accumulate)),
        output_(std::move(output)) {
    if (!bias) return;
    bias_ = new_floats({outputs()});
    detail::load_floats(*bias, 0, outputs(), floats_of(*bias_));
  }

  [[nodiscard]] std::size_t inputs() const { return weights_.matrix(0).rows; }
  [[nodiscard]] std::size_t outputs() const { return weights_.matrix(0).columns; }
  [[nodiscard]] std::size_t bytes() const { return weights_.bytes(); }
  [[nodiscard]] const Accumulator& accumulator() const { return accumulate_; }

  // Made for each call, since a stochastic rounding without a seed takes a fresh one each time.
  [[nodiscard]] detail::Multiplier multiplier(const Format& input) const {
    return {input, weights_.format(), accumulate_, output_};
  }

  void apply(const StoredOperand& x, const Shape& shape, const detail::OutputSink& sink) const {
    multiplier(x.format()).multiply(x, weights_, shape, {}, {bias_, shape, "the bias"}, sink);
  }

  [[nodiscard]] Tensor apply(const StoredOperand& x, const Shape& shape) const {
    Tensor result = new_floats(shape);
    apply(x, shape, detail::copy_into(result));
    return result;
  }

 private:
  StoredOperand weights_;
  std::optional<Tensor> bias_;
  Accumulator accumulate_;
  NumberType output_;
};

}  // namespace

class Mlp::Layer {
 public:
  Layer(const Operand& w_up, const Operand& w_down, const MlpOptions& options)
      : casts_(options),
        up_(w_up, casts_.w_up, options.b_up, options.accumulate, casts_.up),
        down_(w_down, casts_.w_down, options.b_down, options.accumulate, casts_.down),
        activation_(options.activation) {
    if (options.w_gate) {
      gate_.emplace(*options.w_gate, casts_.w_gate, std::nullopt, options.accumulate, casts_.gate);
    }
    // Refuses now, not at the first call, an accumulator that lacks these formats.
    std::ignore = down_.multiplier(detail::summed_format(casts_.hidden));
  }

  [[nodiscard]] std::size_t weight_bytes() const {
    return up_.bytes() + down_.bytes() + (gate_ ? gate_->bytes() : 0);
  }

  // Without `keep`, only `down` is sure to be filled in.
  [[nodiscard]] MlpCheckpoints run(const Operand& x, bool keep) const {
    const detail::DefaultFloatFlags flags;
    Shape shape = detail::shape_of(x);
    if (shape.empty() || shape.back() != up_.inputs()) {
      detail::fail(
          "x of shape {} must have {} values along its last axis, one for each row of w_up",
          shape_text(shape), up_.inputs());
    }
    const StoredOperand input(x, casts_.x, Role::left, up_.accumulator());
    shape.back() = up_.outputs();
    MlpCheckpoints stages;
    if (gate_) stages.gate = gate_->apply(input, shape);
    if (keep) stages.up = new_floats(shape);

    const bool scales_are_fixed = !casts_.hidden.chooses_scales() && !casts_.act.chooses_scales();
    // A format without NaN must refuse one by its index, which the separate cast does.
    const bool fused =
        scales_are_fixed && casts_.hidden.format.has_nan() && casts_.act.format.has_nan();
    if (keep || !fused) stages.act = new_floats(shape);
    const StoredOperand hidden(fused ? Operand(hidden_codes(input, shape, stages))
                                     : Operand(hidden_values(input, shape, stages)),
                               casts_.hidden, Role::left, down_.accumulator());
    shape.back() = down_.outputs();
    stages.down = down_.apply(hidden, shape);
    return stages;
  }

 private:
  static void record(const Tensor& checkpoint, std::size_t first, const float* values,
                     std::size_t count) {
    if (checkpoint.data != nullptr) {
      detail::copy_with_one_nan(values, count, floats_of(checkpoint) + first);
    }
  }

  void activate_up(const MlpCheckpoints& stages, std::size_t first, float* values,
                   std::size_t count) const {
    record(stages.up, first, values, count);
    if (stages.gate) {
      const float* gate = floats_of(*stages.gate) + first;
      detail::activate_gated_run(activation_, gate, values, values, count);
    } else {
      detail::activate_run(activation_, values, values, count);
    }
  }

  // Activates, rounds and encodes each run of outputs while it is in the first-level cache.
  [[nodiscard]] Quantized hidden_codes(const StoredOperand& input, const Shape& shape,
                                       const MlpCheckpoints& stages) const {
    detail::Caster to_output(casts_.act);
    detail::Caster to_input(casts_.hidden);
    to_output.fit_draws_to(shape);
    to_input.fit_draws_to(shape);
    const Tensor codes(ElementType::codes_of(casts_.hidden.format), shape);
    up_.apply(input, shape, [&](std::size_t first, float* values, std::size_t count) {
      activate_up(stages, first, values, count);
      to_output.quantize(values, count, values, first);
      record(stages.act, first, values, count);
      to_input.encode(values, count, codes.data + first * codes.type.bytes, first);
    });
    return {codes, casts_.hidden};
  }

  // For types whose scales follow from the whole hidden layer.
  [[nodiscard]] TensorView hidden_values(const StoredOperand& input, const Shape& shape,
                                         const MlpCheckpoints& stages) const {
    up_.apply(input, shape, [&](std::size_t first, float* values, std::size_t count) {
      activate_up(stages, first, values, count);
      record(stages.act, first, values, count);
    });
    quantize(stages.act, stages.act, casts_.act);
    record(stages.act, 0, floats_of(stages.act), stages.act.size());
    return stages.act;
  }

  detail::MlpCasts casts_;
  Projection up_;
  Projection down_;
  std::optional<Projection> gate_;
  Activation activation_;
};

[[gnu::cold]] Mlp::Mlp(const Operand& w_up, const Operand& w_down, const MlpOptions& options) {
  const detail::DefaultFloatFlags flags;
  check_shapes(w_up, w_down, options);
  detail::require_summable(options.operands.a, options.accumulate);
  detail::require_summable(options.operands.b, options.accumulate);
  layer_ = std::make_shared<const Layer>(w_up, w_down, options);
}

Tensor Mlp::operator()(const Operand& x) const { return layer_->run(x, false).down; }

MlpCheckpoints Mlp::checkpoints(const Operand& x) const { return layer_->run(x, true); }

std::size_t Mlp::weight_bytes() const { return layer_->weight_bytes(); }

}  // namespace fewbits
