#include "fewbits/matmul.hpp"

#include <algorithm>

#include "cast/draws/streams.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "format/names.hpp"
#include "matmul/driver.hpp"
#include "quant/hadamard.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

Shape batch_axes(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<std::ptrdiff_t>(2, std::ssize(shape))};
}

}  // namespace

Shape detail::product_shape(const Shape& a, const Shape& b) {
  const auto refuse = [&](std::string_view cause) {
    fail("cannot multiply a of shape {} by b of shape {}: {}", shape_text(a), shape_text(b), cause);
  };
  if (a.empty() || b.empty()) refuse("each needs at least one axis");
  const std::size_t b_rows = b.size() == 1 ? b[0] : b[b.size() - 2];
  if (a.back() != b_rows) {
    refuse(fmt::format("a has {} columns, but b has {} rows", a.back(), b_rows));
  }
  Shape shape;
  try {
    shape = broadcast_shapes(batch_axes(a), batch_axes(b));
  } catch (const Error&) {
    refuse("their batch axes do not broadcast");
  }
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

MatmulOptions detail::with_separate_draws(MatmulOptions options) {
  DrawStreams streams;
  for (NumberType* type : {&options.operands.a, &options.operands.b, &options.output}) {
    *type = streams.next(*type);
  }
  return options;
}

void detail::require_summable(const NumberType& type, const Accumulator& accumulator) {
  // The square of anything larger is no float32.
  constexpr double kLargestFactor = 0x1p64;
  if (!type.chooses_scales() || accumulator.kind == Accumulator::Kind::exact) return;
  if (type.format.max() < kLargestFactor) return;
  fail("{} scales its values up to {:.3g}, so their sums overflow float32; use plain {}",
       type.to_string(), type.format.max(), type.format.to_string());
}

Tensor matmul(const Operand& a, const Operand& b, const MatmulOptions& options) {
  const detail::DefaultFloatFlags flags;
  const MatmulOptions types = detail::with_separate_draws(options);
  detail::require_summable(options.operands.a, options.accumulate);
  detail::require_summable(options.operands.b, options.accumulate);
  const Shape shape = detail::product_shape(detail::shape_of(a), detail::shape_of(b));
  detail::require_unrotated(options.output);
  if (options.operands.a.hadamard != 0 || options.operands.b.hadamard != 0) {
    MatmulOptions plain = options;
    plain.operands.a = detail::without_rotation(options.operands.a);
    plain.operands.b = detail::without_rotation(options.operands.b);
    const detail::RotatedPair rotated(a, options.operands.a, b, options.operands.b);
    return matmul(TensorView(rotated.a), TensorView(rotated.b), plain);
  }
  const detail::Multiplier multiplier(detail::format_of(a, options.operands.a),
                                      detail::format_of(b, options.operands.b), options.accumulate,
                                      types.output);
  const detail::Addend c(options.c, shape, "c");
  const detail::Addend bias(options.bias, shape, "the bias");
  Tensor result(ElementType::of<float>(), shape);
  multiplier.multiply({a, types.operands.a, detail::Role::left, options.accumulate},
                      {b, types.operands.b, detail::Role::right, options.accumulate}, shape, c,
                      bias, detail::copy_into(result));
  return result;
}

}  // namespace fewbits
