#pragma once

#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

/// A leaf for one of a case's tensors, or for a checkpoint.
Ref leaf_of(const CaseTensor& tensor, std::string name);

/// Makes the nodes of one stage, or of one edit.
class Builder {
 public:
  Builder(std::shared_ptr<const Origin> origin, Precision precision, std::uint64_t seed)
      : compute(precision), origin_(std::move(origin)), seed_(seed) {}
  /// For an edit beside a node. Its steps are exact.
  explicit Builder(const Ref& near);

  Precision compute;
  OperandTypes operands{};
  Accumulator accumulate{};
  Cast output{};
  /// An op with two legal algorithms takes the second, and sets `took_second`.
  bool wants_second = false;
  bool took_second = false;

  /// Throws StageError.
  Ref operator()(std::string_view op, std::vector<Ref> inputs, Attributes attributes = {});
  Ref add(Node node);

  Ref number(double value, std::string name = {});
  Ref tensor(Value value);
  Ref list(const std::vector<double>& values, Shape shape);
  /// 0, 1, 2, ... along the last of `trailing` + 1 axes but `trailing`.
  Ref iota(std::size_t count, std::size_t trailing = 0);

  Ref reshape(const Ref& x, const Shape& shape);
  Ref broadcast(const Ref& x, const Shape& shape);
  Ref transpose(const Ref& x, const Indices& axes);
  Ref swap_axes(const Ref& x, std::size_t first, std::size_t second);
  Ref slice(const Ref& x, std::size_t axis, std::size_t begin, std::size_t end,
            std::size_t step = 1);
  Ref concat(std::vector<Ref> parts, std::size_t axis);
  Ref pad(const Ref& x, std::size_t axis, std::size_t before, std::size_t after, double fill = 0);
  /// The entries at `indices` along one axis.
  Ref take(const Ref& x, std::size_t axis, const Indices& indices);
  /// Keeps the axes, with one element each.
  Ref reduce(std::string_view op, const Ref& x, const Indices& axes);
  Ref cast(const Ref& x, const Cast& cast, Duty duty);

  /// Operand number `slot` of a product, cast as declared, with k along `axis`.
  Ref operand(const Ref& x, std::size_t slot, int axis);
  /// Of two such operands, which may have been moved since. The bias may be null.
  Ref product(const Ref& a, const Ref& b, const Ref& bias = {});

 private:
  std::shared_ptr<const Origin> origin_;
  std::uint64_t seed_;
};

std::vector<std::int64_t> as_attribute(const Indices& indices);

/// The node that rounds operand number `slot` of a product, or null.
Ref operand_cast(const Node& product, std::size_t slot);

/// Scrambles bits. Each result is as good as random, and the same every time.
constexpr std::uint64_t mixed(std::uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

/// Whether `Builder::broadcast` can give a tensor of shape `from` the shape `to`.
bool broadcasts_to(const Shape& from, const Shape& to);

}  // namespace fewbits::detail::diagnosis
