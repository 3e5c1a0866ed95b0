#pragma once

#include <array>
#include <optional>

#include "judge/assess.hpp"

namespace fewbits::detail::diagnosis {

/// Where two arrays of one size differ, in C order, up to what a sample needs. NaNs are alike.
Indices first_differences(const Value& a, const Value& b);

/// A lone product as the library's `matmul` takes it, so that it can be run as a device would.
class ProductCall {
 public:
  static std::optional<ProductCall> of(const Assessment& assessment);

  [[nodiscard]] const SumRules& summation() const { return *product_->summation; }
  [[nodiscard]] std::size_t depth() const { return product_->inputs[0]->shape.back(); }
  /// In multiply-adds.
  [[nodiscard]] double work() const {
    return static_cast<double>(actual_.size()) * static_cast<double>(depth());
  }

  /// A few rows and columns, which hold the first of these outputs. A batch of b's has no parts.
  [[nodiscard]] std::optional<ProductCall> part_with(const Indices& outputs) const;

  /// The first outputs that the accumulator does not reproduce. Nothing if it lacks these operands.
  [[nodiscard]] std::optional<Indices> misses(const Accumulator& accumulator) const;

 private:
  ProductCall(Ref product, Cast output, Value actual)
      : product_(std::move(product)), output_(std::move(output)), actual_(std::move(actual)) {}

  Ref product_;
  std::array<CaseTensor, 2> operands_;
  std::array<Cast, 2> casts_;
  std::optional<Value> bias_;
  Cast output_;
  Value actual_;
};

}  // namespace fewbits::detail::diagnosis
