#include "fewbits/testing.hpp"

#include <string>

#include "cast/codes.hpp"
#include "core/fail.hpp"
#include "fewbits/report.hpp"
#include "matmul/operand.hpp"

namespace fewbits::testing {
namespace {

// The case only reads the elements, and is gone before the assertion returns.
CaseTensor borrowed(const Operand& operand) {
  if (const auto* quantized = std::get_if<Quantized>(&operand)) return *quantized;
  return detail::as_tensor(std::get<TensorView>(operand));
}

/// Integers of a declared float type's width hold its codes, as they do in a file.
CaseTensor as_stated(const Operand& operand, const NumberType& type) {
  const auto* view = std::get_if<TensorView>(&operand);
  return view != nullptr && type.format.is_floating() && type.format.bits() < 32
             ? borrowed(Operand(detail::as_declared(*view, type.format)))
             : borrowed(operand);
}

TensorView as_column(TensorView view) {
  view.shape.push_back(1);
  if (!view.strides.empty()) view.strides.push_back(0);
  return view;
}

}  // namespace

void assert_rounding(const Case& input, const std::source_location& caller) {
  const Diagnosis diagnosis = diagnose(input);
  if (diagnosis.verdict == Verdict::rounding) return;
  const std::string text = to_text(diagnosis);
  if (caller.line() == 0) throw AssertionError(text);
  throw AssertionError(
      fmt::format("{}asserted at {}:{}\n", text, caller.file_name(), caller.line()));
}

void assert_matmul(const TensorView& actual, const Operand& a, const Operand& b,
                   const AssertMatmulOptions& options, const std::source_location& caller) {
  const auto* plain_b = std::get_if<TensorView>(&b);
  const bool is_vector = plain_b != nullptr && plain_b->rank() == 1;
  const auto widened = [&](const TensorView& view) { return is_vector ? as_column(view) : view; };
  Case product{
      .tensors = {{"a", as_stated(a, options.operands.a)},
                  {"b", as_stated(is_vector ? as_column(*plain_b) : b, options.operands.b)}},
      .must_see = options.must_see};
  Stage& stage =
      product.stages.emplace_back(Stage{.name = "matmul",
                                        .inputs = {"a", "b"},
                                        .operands = options.operands,
                                        .accumulate = options.accumulate,
                                        .output = options.output,
                                        .actual = as_stated(widened(actual), options.output)});
  if (options.bias) {
    product.tensors.emplace("bias", as_stated(widened(*options.bias), options.output));
    stage.inputs.emplace_back("bias");
  }
  assert_rounding(product, caller);
}

}  // namespace fewbits::testing
