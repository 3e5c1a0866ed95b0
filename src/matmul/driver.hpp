#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "fewbits/matmul.hpp"
#include "matmul/addend.hpp"
#include "matmul/engine.hpp"
#include "matmul/operand.hpp"
#include "matmul/sum_definition.hpp"

namespace fewbits::detail {

/// The shape that numpy.matmul gives. Throws Error if the operands' shapes do not fit.
Shape product_shape(const Shape& a, const Shape& b);

/// The options as a product applies them: a, b and the output, in that order, are `DrawStreams`.
MatmulOptions with_separate_draws(MatmulOptions options);

/// Throws Error for an operand type whose scales would make every float32 sum overflow.
void require_summable(const NumberType& type, const Accumulator& accumulator);

/// Takes finished outputs, which it may overwrite, and their first place in C order. It is called
/// from several threads, for at most `kRunLength` outputs at a time.
using OutputSink = std::function<void(std::size_t first, float* values, std::size_t count)>;

/// Writes the outputs into a float32 tensor in C order.
OutputSink copy_into(const Tensor& result);

/// Multiplies operands of two given formats with one accumulator, and casts to one output type.
class Multiplier {
 public:
  /// Throws Error if the accumulator does not take these formats.
  Multiplier(const Format& a, const Format& b, const Accumulator& accumulator,
             const NumberType& output, Epilogue epilogue = Epilogue::separate);

  /// The operands' shapes fit each other, and give the result's `shape`.
  void multiply(const StoredOperand& a, const StoredOperand& b, const Shape& shape, const Addend& c,
                const Addend& bias, const OutputSink& sink) const;

 private:
  Accumulator accumulator_;
  NumberType output_;
  Epilogue epilogue_;
  /// One of the two is set.
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<ExactEngine> exact_;
};

}  // namespace fewbits::detail
