#include <algorithm>
#include <bit>
#include <cmath>

#include "cast/caster.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "fewbits/matmul.hpp"
#include "matmul/driver.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

using detail::Role;

bool is_fp8(const Format& format) {
  return format.is_floating() && format.is_signed() && format.bits() == 8;
}

Quantized with_line_scales(const TensorView& values, const TensorView& given, Role role) {
  const bool left = role == Role::left;
  const char* const name = left ? "a" : "b";
  if (values.type.kind != ElementType::Kind::coded || !is_fp8(values.type.format)) {
    detail::fail("{} must be an FP8 array, not {}; matmul casts other operands", name,
                 values.type.to_string());
  }
  Tensor scales = Tensor::copy_of(given);
  if (scales.size() == 1) {
    scales.shape.clear();
  } else if (left && scales.rank() == 1) {
    scales.shape.push_back(1);
  }
  const std::size_t k_from_end = left || values.rank() == 1 ? 1 : 2;
  if (scales.rank() >= k_from_end && scales.shape[scales.rank() - k_from_end] != 1) {
    detail::fail(
        "scale_{0} must be one number, or one for each {1} of {0}, but has shape {2}; for scales "
        "that change along k, give matmul a Quantized",
        name, left ? "row" : "column", detail::shape_text(given.shape));
  }
  try {
    return {detail::as_tensor(values), values.type.format, std::move(scales)};
  } catch (const Error& error) {
    detail::fail("scale_{}: {}", name, error.what());
  }
}

/// The format's NaN with every bit but the sign, widened to float32.
float all_ones_nan(const Format& format) {
  const int spare_bits = Format::fp32().man() - std::max(format.man(), 1);
  return std::bit_cast<float>(0x7FFFFFFF >> spare_bits << spare_bits);
}

}  // namespace

Tensor scaled_mm(const TensorView& a, const TensorView& b, const TensorView& scale_a,
                 const TensorView& scale_b, const ScaledMmOptions& options) {
  const detail::DefaultFloatFlags flags;
  const Format& format = options.output.format;
  if (!options.output.is_plain_float() || !format.has_nan()) {
    detail::fail(
        "the output must be a floating-point format with NaN and without a scale, not {}; "
        "scale_result scales an FP8 output",
        options.output.to_string());
  }
  const Shape shape = detail::product_shape(a.shape, b.shape);
  const Quantized left = with_line_scales(a, scale_a, Role::left);
  const Quantized right = with_line_scales(b, scale_b, Role::right);
  const detail::Multiplier multiplier(left.format(), right.format(), options.accumulate, {},
                                      detail::Epilogue::fused);
  const detail::Addend bias(options.bias, shape, "the bias");

  detail::Caster caster(options.output);
  caster.fit_draws_to(shape);
  const float factor = is_fp8(format) ? options.scale_result : 1;
  const float nan = all_ones_nan(format);
  Tensor result(ElementType::of<float>(), shape);
  float* const out = result.values<float>().data();
  const auto store = [&](std::size_t first, float* values, std::size_t count) {
    std::transform(values, values + count, values, [&](float y) { return y * factor; });
    caster.quantize(values, count, values, first);
    std::transform(values, values + count, out + first,
                   [&](float y) { return std::isnan(y) ? nan : y; });
  };
  multiplier.multiply({left, {}, Role::left, options.accumulate},
                      {right, {}, Role::right, options.accumulate}, shape, {}, bias, store);
  return result;
}

}  // namespace fewbits
