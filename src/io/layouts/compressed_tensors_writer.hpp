#pragma once

#include <string>
#include <vector>

#include "fewbits/quantized.hpp"
#include "io/json_tree.hpp"
#include "io/writer.hpp"

namespace fewbits::detail {

/// How compressed-tensors stores and describes the weights of one number type.
class CompressedType {
 public:
  /// Throws Error for a type that the layout lacks. transformers rounds float32 scales to the
  /// model's `dtype`, so they are stored in that.
  CompressedType(const NumberType& type, const Format& dtype);

  /// What a layer's width must be a multiple of.
  [[nodiscard]] std::size_t width_step() const;
  /// The stored tensors of a weight, without data.
  [[nodiscard]] std::vector<FileTensor> plan(const std::string& name, const Shape& shape) const;
  /// The "quantization_config" of a model whose linear layers have this type, but for `ignore`.
  [[nodiscard]] Tree settings(const std::vector<std::string>& ignore) const;

 private:
  friend class CompressedSink;

  NumberType type_;
  Format scale_format_;
  std::string format_;
};

/// Writes one weight of a plan, as casts of consecutive whole rows.
class CompressedSink {
 public:
  CompressedSink(const CompressedType& type, TensorWriter& writer, std::string name, Shape shape);

  void append(const Quantized& rows);

 private:
  const NumberType& type_;
  Format scale_format_;
  TensorWriter& writer_;
  std::string name_;
  Shape shape_;
  std::size_t rows_done_ = 0;
  /// They are packed down the columns, and so wait for the last row.
  std::vector<std::uint8_t> zero_points_;
};

}  // namespace fewbits::detail
