#include "cuda/cast.hpp"

#include <cmath>

#include "cast/caster.hpp"
#include "cast/outputs.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "cuda/lookup.hpp"
#include "cuda/platform.hpp"
#include "format/names.hpp"
#include "quant/scale_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::gpu {
namespace {

GivenScales fixed_scale(double scale, bool as_float) {
  const Caster caster(Format{}, Round::nearest_even, {}, scale);
  if (as_float) static_cast<void>(caster.scale_as<float>());  // It checks the range.
  return {.fixed = scale};
}

GivenScales scales_for(const Context& context, Inputs& inputs, const Scale& scale,
                       const Shape& shape, bool as_floats) {
  const auto* tensor = std::get_if<TensorView>(&scale);
  if (tensor == nullptr) return fixed_scale(std::get<double>(scale), as_floats);
  require_on_device(*tensor, "scale");
  const TensorView view = broadcast_to(inputs.apart(*tensor), shape, "scale");
  if (contains(context, *tensor, as_floats ? Sought::no_float_scale : Sought::no_double_scale)) {
    static_cast<void>(ScaleRuns(to_host(context, *tensor), shape, as_floats));
  }
  return {.tensor = elements_of(view)};
}

std::optional<Scale> without_tensor(const std::optional<Scale>& scale) {
  return scale && std::holds_alternative<TensorView>(*scale) ? Scale{1.0} : scale;
}

/// Runs a body over `in`, or over a table's keys if looking the results up is quicker.
template <class Body>
void launch_elementwise(const Context& context, Body body, Elements Body::* input,
                        const TensorView& in, const MutableView& out,
                        const std::optional<int>& dropped_bits) {
  const auto run = [&](const TensorView& from, const MutableView& to) {
    body.size = from.size();
    body.*input = elements_of(from);
    body.out.elements = elements_of(to);
    launch(context.stream, groups_of(body.size), body);
  };
  const bool one_scale = body.scales.tensor.data == nullptr;
  if (!one_scale || !dropped_bits || !look_up(context, in, out, *dropped_bits, run)) run(in, out);
}

template <class T>
void launch_cast(const Context& context, const TensorView& values, const MutableView& out,
                 const GivenScales& scales, const Encoder& encoder, bool writes_codes) {
  const CastBody<T> body{.scales = scales,
                         .encoder = encoder,
                         .writes_codes = writes_codes,
                         .out = writes_codes ? RealOutput{} : real_output(out)};
  launch_elementwise(context, body, &CastBody<T>::values, values, out,
                     droppable_bits(values.type, encoder.plan, scales.fixed));
}

void cast(const Context& context, const TensorView& values, const MutableView& out, NumberType type,
          const CastOptions& options, bool writes_codes) {
  const DefaultFloatFlags flags;
  require_kernels_for(type);
  if (options.rounding) type.rounding = *options.rounding;
  if (options.overflow) type.overflow = options.overflow;
  (writes_codes ? fewbits::encode : fewbits::quantize)(
      no_elements(values.type), no_elements(out.type), type,
      {.scale = without_tensor(options.scale), .rounding = without_draws(type.rounding)});
  require_output_shape(out, values.shape);
  require_on_device(values, "x");
  require_on_device(out, "out");
  if (type.chooses_scales()) {
    return cuda::dequantize(context, cuda::block_quantize(context, values, type), out);
  }

  if (!options.scale) type = as_cast_of(values.type, type);
  Inputs inputs(context, out);
  auto* stochastic = std::get_if<Stochastic>(&type.rounding);
  if (stochastic != nullptr && stochastic->random) {
    stochastic->random = inputs.apart(*stochastic->random);
  }
  const bool in_floats = exact_in_float32(values.type);
  const bool out_floats = !writes_codes && out.type != ElementType::of<double>();
  const GivenScales scales = scales_for(context, inputs, options.scale.value_or(type.scale),
                                        out.shape, in_floats || out_floats);
  const Encoder encoder = encoder_for(context, type, values.shape);
  refuse_nan(context, values, type.format);
  (in_floats ? launch_cast<float> : launch_cast<double>)(context, inputs.unspoiled(values), out,
                                                         scales, encoder, writes_codes);
}

}  // namespace

void require_kernels_for(const NumberType& type) {
  require_unrotated(type);
  if (!type.format.is_table() && !type.has(Level::Role::zero)) return;
  fail("on a GPU, there are no {}; use {} on the CPU",
       type.format.is_table() ? "table types" : "zero points", type.to_string());
}

Rounding without_draws(Rounding rounding) {
  auto* stochastic = std::get_if<Stochastic>(&rounding);
  if (stochastic != nullptr && stochastic->random) {
    static constexpr std::uint64_t kZero = 0;
    stochastic->random = TensorView(&kZero, stochastic->random->type, {});
  }
  return rounding;
}

Encoder encoder_for(const Context& context, const NumberType& type, const Shape& shape) {
  Caster caster(type);
  Encoder encoder{.plan = caster.plan()};
  if (!caster.is_stochastic()) return encoder;

  Stochastic settings = std::get<Stochastic>(with_seed(type.rounding));
  encoder.draws = {.bits = settings.bits, .seed = *settings.seed, .offset = settings.offset};
  if (const auto noise = noise_of(settings)) {
    encoder.shaped = true;
    encoder.noise = *noise;
  }
  if (const auto given = settings.random) {
    require_on_device(*given, "random");
    if (!given->type.is_integer() || contains_wider_than(context, *given, settings.bits)) {
      const Tensor host = to_host(context, *given);
      settings.random = host;
      Caster(type.format, settings).fit_draws_to(shape);
    }
    encoder.draws.given = elements_of(broadcast_to(*given, shape, "random"));
  }
  return encoder;
}

RealOutput real_output(const MutableView& out) {
  require_float_output(out);
  if (!out.type.format.has_nan()) {
    fail("on a GPU, out must be of a type that has NaN, not {}", out.type.to_string());
  }
  return {elements_of(out), caster_for_results(out.type.format).plan()};
}

void refuse_nan(const Context& context, const TensorView& values, const Format& format) {
  if (!format.has_nan() && contains(context, values, Sought::nan)) {
    fail_on_nan(to_host(context, values), format);
  }
}

}  // namespace fewbits::detail::gpu

namespace fewbits::cuda {

using namespace detail;
using namespace detail::gpu;

void quantize(const Context& context, const TensorView& values, const MutableView& out,
              const NumberType& type, const CastOptions& options) {
  cast(context, values, out, type, options, false);
}

void encode(const Context& context, const TensorView& values, const MutableView& codes,
            const NumberType& type, const CastOptions& options) {
  cast(context, values, codes, type, options, true);
}

void decode(const Context& context, const TensorView& codes, const MutableView& out,
            const NumberType& type, const DecodeOptions& options) {
  const DefaultFloatFlags flags;
  require_kernels_for(type);
  fewbits::decode(no_elements(codes.type), no_elements(out.type), type,
                  {.scale = without_tensor(options.scale)});
  require_output_shape(out, codes.shape);
  require_on_device(codes, "codes");
  require_on_device(out, "out");
  const bool are_codes = codes.type.is_integer() || codes.type == ElementType::coded(type.format);
  if (!are_codes || contains_wider_than(context, codes, type.format.bits())) {
    fewbits::decode(to_host(context, codes), Tensor(ElementType::of<float>(), codes.shape), type);
  }

  Inputs inputs(context, out);
  const DecodeBody body{.decoding = {type.format},
                        .scales = scales_for(context, inputs, options.scale.value_or(type.scale),
                                             out.shape, out.type != ElementType::of<double>()),
                        .out = real_output(out)};
  launch_elementwise(context, body, &DecodeBody::codes, inputs.unspoiled(codes), out, 0);
}

}  // namespace fewbits::cuda
