#include "fewbits/testing.hpp"

#include <string>

#include "core/fail.hpp"
#include "fewbits/report.hpp"
#include "tensor/layout.hpp"

namespace fewbits::testing {
namespace {

// The case only reads the elements, and is gone before the assertion returns.
Tensor borrowed(const TensorView& view) {
  MutableView same(const_cast<std::byte*>(view.data), view.type, view.shape);
  same.strides = view.strides;
  same.byte_swapped = view.byte_swapped;
  return {same, nullptr};
}

CaseTensor borrowed(const Operand& operand) {
  if (const auto* quantized = std::get_if<Quantized>(&operand)) return *quantized;
  return borrowed(std::get<TensorView>(operand));
}

void assert_one_product(const TensorView& actual, const Operand& a, const Operand& b,
                        const AssertMatmulOptions& options, const std::string& name) {
  Case product{.tensors = {{"a", borrowed(a)}, {"b", borrowed(b)}}};
  Stage& stage = product.stages.emplace_back(Stage{.name = name,
                                                   .inputs = {"a", "b"},
                                                   .operands = options.operands,
                                                   .accumulate = options.accumulate,
                                                   .output = options.output,
                                                   .actual = borrowed(actual)});
  if (options.bias) {
    product.tensors.emplace("bias", borrowed(*options.bias));
    stage.inputs.emplace_back("bias");
  }
  const Diagnosis diagnosis = diagnose(product);
  if (diagnosis.verdict != Verdict::rounding) throw AssertionError(to_text(diagnosis));
}

Shape batch_of(const TensorView& view) { return {view.shape.begin(), view.shape.end() - 2}; }

/// Matrix number `position` of the view, broadcast over `batch`.
TensorView matrix_at(const TensorView& view, const Shape& batch, std::size_t position) {
  const Shape sides(view.shape.end() - 2, view.shape.end());
  Shape whole = batch;
  whole.insert(whole.end(), sides.begin(), sides.end());
  TensorView matrix = detail::broadcast_to(view, whole, "an operand");
  for (std::size_t axis = batch.size(); axis-- > 0; position /= batch[axis]) {
    matrix.data += matrix.stride(axis) * static_cast<std::ptrdiff_t>(position % batch[axis]);
  }
  matrix.strides = {matrix.stride(batch.size()), matrix.stride(batch.size() + 1)};
  matrix.shape = sides;
  return matrix;
}

void assert_batches(const TensorView& actual, const TensorView& a, const TensorView& b,
                    const AssertMatmulOptions& options) {
  const Shape batch = detail::broadcast_shapes(batch_of(a), batch_of(b));
  Shape shape = batch;
  shape.insert(shape.end(), {a.shape[a.rank() - 2], b.shape.back()});
  if (actual.shape != shape) {
    detail::fail("actual has the shape {}, but the product has {}",
                 detail::shape_text(actual.shape), detail::shape_text(shape));
  }
  if (actual.size() == 0) detail::fail("the product has no elements");
  AssertMatmulOptions one = options;
  for (std::size_t i = 0; i < element_count(batch); ++i) {
    if (options.bias) {
      one.bias = matrix_at(detail::broadcast_to(*options.bias, shape, "the bias"), batch, i);
    }
    assert_one_product(matrix_at(actual, batch, i), matrix_at(a, batch, i), matrix_at(b, batch, i),
                       one, "matmul" + detail::index_text(batch, i));
  }
}

TensorView as_column(TensorView view) {
  view.shape.push_back(1);
  if (!view.strides.empty()) view.strides.push_back(0);
  return view;
}

}  // namespace

void assert_matmul(const TensorView& actual, const Operand& a, const Operand& b,
                   const AssertMatmulOptions& options) {
  const auto* plain_a = std::get_if<TensorView>(&a);
  const auto* plain_b = std::get_if<TensorView>(&b);
  if (plain_b != nullptr && plain_b->rank() == 1) {
    AssertMatmulOptions column = options;
    if (options.bias) column.bias = as_column(*options.bias);
    assert_one_product(as_column(actual), a, as_column(*plain_b), column, "matmul");
  } else if (plain_a != nullptr && plain_b != nullptr && plain_a->rank() > 1 &&
             plain_b->rank() > 2) {
    assert_batches(actual, *plain_a, *plain_b, options);
  } else {
    assert_one_product(actual, a, b, options, "matmul");
  }
}

}  // namespace fewbits::testing
