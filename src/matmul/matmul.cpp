#include "fewbits/matmul.hpp"

#include <algorithm>

#include "cast/draws/streams.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "format/names.hpp"
#include "matmul/device/device_kernel.hpp"
#include "matmul/driver.hpp"
#include "matmul/late/late_operand.hpp"
#include "quant/hadamard.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

Shape batch_axes(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<std::ptrdiff_t>(2, std::ssize(shape))};
}

// `types` have their separate draws, here and below.
Tensor multiply_as_given(const Operand& a, const Operand& b, const MatmulOptions& types,
                         const Shape& shape) {
  const detail::Multiplier multiplier(detail::format_of(a, types.operands.a),
                                      detail::format_of(b, types.operands.b), types.accumulate,
                                      types.output);
  const detail::Addend c(types.c, shape, "c");
  const detail::Addend bias(types.bias, shape, "the bias");
  Tensor result(ElementType::of<float>(), shape);
  const detail::StoredOperand left(a, types.operands.a, detail::Role::left, types.accumulate);
  const auto multiply_by = [&](const detail::StoredOperand& right) {
    multiplier.multiply(left, right, shape, c, bias, detail::copy_into(result));
  };
  const std::size_t rows = element_count(left.batch_shape()) * left.matrix(0).rows;
  if (!detail::multiply_casting_late(rows, b, types.operands.b, types.accumulate, multiply_by)) {
    multiply_by({b, types.operands.b, detail::Role::right, types.accumulate});
  }
  return result;
}

// Vectors run along b's columns, so a tall matrix times a few columns is quicker as b.T @ a.T.
// Every accumulator treats its two operands alike, but draws and an output's blocks go by position.
bool is_better_transposed(const Operand& a, const Operand& b, const MatmulOptions& types) {
  constexpr std::size_t kFewColumns = 12;
  // A device's kernel takes a whole strip of columns at a time.
  const std::size_t few_columns = types.accumulate.kind == Accumulator::Kind::device
                                      ? std::max(kFewColumns, detail::device_strip_columns() / 2)
                                      : kFewColumns;
  const Shape& left = detail::shape_of(a);
  const Shape& right = detail::shape_of(b);
  if (left.size() != 2 || right.size() > 2 || left[0] < detail::kPanelColumns) return false;
  const auto draws = [](const Rounding& rounding) {
    return std::holds_alternative<Stochastic>(rounding);
  };
  const auto has_tiles = [](const Operand& operand) {
    const auto* quantized = std::get_if<Quantized>(&operand);
    return quantized == nullptr || quantized->scheme().grouping == Grouping::tiles;
  };
  if (draws(types.operands.a.rounding) || !has_tiles(a) || !has_tiles(b)) return false;
  return right.size() == 1 || (right[1] <= few_columns && !draws(types.operands.b.rounding) &&
                               !draws(types.accumulate.rounding) && !draws(types.output.rounding) &&
                               !types.output.chooses_scales());
}

Tensor multiply_transposed(const Operand& a, const Operand& b, MatmulOptions types,
                           const Shape& shape) {
  const auto turned = [](const Operand& operand) {
    if (detail::shape_of(operand).size() == 1) return operand;
    return std::visit([](const auto& matrix) { return Operand(matrix.transposed()); }, operand);
  };
  std::swap(types.operands.a, types.operands.b);
  if (shape.size() == 1) return multiply_as_given(b, turned(a), types, shape);
  for (std::optional<TensorView>* addend : {&types.c, &types.bias}) {
    if (*addend) *addend = detail::broadcast_to(**addend, shape, "an addend").transposed();
  }
  return Tensor::copy_of(
      multiply_as_given(turned(b), turned(a), types, {shape[1], shape[0]}).transposed());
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
  if (is_better_transposed(a, b, types)) {
    try {
      return multiply_transposed(a, b, types, shape);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the product below names the cause.
    }
  }
  return multiply_as_given(a, b, types, shape);
}

}  // namespace fewbits
