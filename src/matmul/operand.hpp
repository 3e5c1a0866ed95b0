#pragma once

#include <cstddef>
#include <cstdint>

#include "fewbits/accumulator.hpp"
#include "fewbits/quantized.hpp"
#include "matmul/plain_operand.hpp"
#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

enum class Role : std::uint8_t {
  left,     ///< a, with k along its last axis.
  right,    ///< b, with k down its columns.
  weights,  ///< A b for many products: it is copied into panels, and shares nothing.
};

/// The same elements, which must outlive it, and which nothing may write to.
Tensor as_tensor(const TensorView& view);

const Shape& shape_of(const Operand& operand);

/// The format that an operand's stored values have, or get from `type`.
Format format_of(const Operand& operand, const NumberType& type);

/// A batch of matrices, cast and laid out for the engines. A vector is one row of a, or one column
/// of b. Codes that are usable as they lie are not copied, so they must outlive this.
class StoredOperand {
 public:
  /// The operand has at least one axis. A Quantized is taken as it is, whatever `type` says.
  StoredOperand(const Operand& operand, const NumberType& type, Role role,
                const Accumulator& accumulator);
  /// One matrix, whose elements and scales must outlive this.
  StoredOperand(const StoredMatrix& matrix, const Scales& scales, bool scaled);

  [[nodiscard]] const Format& format() const { return first_.format; }
  [[nodiscard]] const Shape& batch_shape() const { return batch_shape_; }
  /// Matrix `index` of the batch, in C order. The rows of a run on into the next matrix's.
  [[nodiscard]] StoredMatrix matrix(std::size_t index) const;
  [[nodiscard]] Scales scales(std::size_t index) const;
  /// Whether any scale is not 1.
  [[nodiscard]] bool is_scaled() const { return scaled_; }
  /// Of the codes and scales.
  [[nodiscard]] std::size_t bytes() const;

 private:
  void take_codes(const Tensor& codes, Role role, bool are_ours);
  void take_scales(const PlainOperand& operand, bool is_block_format, Role role);

  Shape batch_shape_;
  Tensor codes_;
  StoredMatrix first_;
  std::size_t matrix_bytes_ = 0;
  Tensor scale_values_;
  Scales first_scales_;
  std::size_t matrix_scales_ = 0;
  bool scaled_ = false;
};

}  // namespace fewbits::detail
