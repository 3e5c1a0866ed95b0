#pragma once

#include <optional>
#include <source_location>
#include <stdexcept>

#include "fewbits/accumulator.hpp"
#include "fewbits/case.hpp"
#include "fewbits/matmul.hpp"
#include "fewbits/number_type.hpp"
#include "fewbits/quantized.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits::testing {

/// A result is wrong. The message is the diagnosis. A wrong argument throws Error instead.
class AssertionError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The arithmetic that a kernel is meant to use.
struct AssertMatmulOptions {
  std::optional<TensorView> bias{};
  OperandTypes operands{};
  Accumulator accumulate{};
  NumberType output{};
  double must_see = kMustSee;
};

/// Throws AssertionError, with the caller's file and line, unless the verdict is `rounding`. Data
/// that cannot tell fails too.
void assert_rounding(const Case& input,
                     const std::source_location& caller = std::source_location::current());

/// The same for `actual` as a x b, with the shapes of numpy.matmul. Integers as wide as a declared
/// float type are read as its codes.
void assert_matmul(const TensorView& actual, const Operand& a, const Operand& b,
                   const AssertMatmulOptions& options,
                   const std::source_location& caller = std::source_location::current());

}  // namespace fewbits::testing
