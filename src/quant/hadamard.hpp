#pragma once

// Number types with `hadamard=16`: they rotate the values, and then cast as the type without it.

#include "fewbits/cast.hpp"
#include "fewbits/quantized.hpp"

namespace fewbits::detail {

NumberType without_rotation(NumberType type);

/// `quantize`: rotates along the last axis, casts, and rotates back.
void quantize_rotated(const TensorView& values, const MutableView& out, const NumberType& type,
                      const CastOptions& options);

/// The two operands of a product, rotated along k.
struct RotatedPair {
  /// Throws Error unless both are real values, and both types rotate.
  RotatedPair(const Operand& left, const NumberType& left_type, const Operand& right,
              const NumberType& right_type);

  Tensor a;
  Tensor b;
};

}  // namespace fewbits::detail
