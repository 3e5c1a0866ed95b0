#pragma once

#include <optional>

#include "fewbits/accumulator.hpp"
#include "fewbits/number_type.hpp"
#include "fewbits/quantized.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

/// The number types of a product's two operands: one for both, or `{a, b}`.
struct OperandTypes {
  NumberType a;
  NumberType b;

  OperandTypes() = default;
  template <std::convertible_to<NumberType> Type>
  OperandTypes(const Type& both) : a(both), b(a) {}  // NOLINT(google-explicit-constructor)
  OperandTypes(NumberType first, NumberType second) : a(std::move(first)), b(std::move(second)) {}
};

struct MatmulOptions {
  std::optional<TensorView> c{};     ///< The accumulator's first value.
  std::optional<TensorView> bias{};  ///< Added to the finished, scaled sum.
  OperandTypes operands{};
  Accumulator accumulate{};
  NumberType output{};
};

/// The float32 product, with the shapes and batches of numpy.matmul.
Tensor matmul(const Operand& a, const Operand& b, const MatmulOptions& options = {});

struct ScaledMmOptions {
  std::optional<TensorView> bias{};
  Accumulator accumulate{};
  NumberType output{};     ///< A floating-point format with NaN, and without a scale.
  float scale_result = 1;  ///< Multiplies an FP8 output before its cast. Wider ones ignore it.
};

/// The product of two FP8 tensors, finished as cuBLASLt does it for `torch._scaled_mm`. The scales
/// are one number each, or one for each row of a and each column of b. Returns the output's stored
/// values as float32.
Tensor scaled_mm(const TensorView& a, const TensorView& b, const TensorView& scale_a,
                 const TensorView& scale_b, const ScaledMmOptions& options);

}  // namespace fewbits
