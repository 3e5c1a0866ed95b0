#include "graph/builder.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

void check_operands(const Ref& a, const Ref& b, bool transpose_b) {
  constexpr std::string_view kFlatHint = "; a raw file needs its shape stated";
  if (a->shape.empty())
    fail_at("inputs", "{} is a single number, not rows to multiply", described(a));
  const std::size_t rank = b->shape.size();
  if (rank < 2) {
    fail_at("inputs", "the second operand must be a matrix, not {}{}", described(b),
            rank == 1 ? kFlatHint : "");
  }
  const std::size_t k = b->shape[rank - (transpose_b ? 1 : 2)];
  const std::size_t n = b->shape[rank - (transpose_b ? 2 : 1)];
  if (a->shape.back() == k) return;
  std::string hint(a->shape.size() == 1 ? kFlatHint : "");
  if (a->shape.back() == n) hint = fmt::format("; set transpose_b = {}", !transpose_b);
  fail_at("inputs", "cannot multiply {} by {}: k is {} in one and {} in the other{}", described(a),
          described(b), a->shape.back(), k, hint);
}

void check_bias(const Ref& bias, const Shape& shape) {
  if (!broadcasts_to(bias->shape, shape))
    fail_at("inputs", "the bias {} does not fit a product of shape {}", described(bias),
            shape_text(shape));
}

Ref expand_matmul(Builder& build, const Node& call) {
  const bool transpose_b = call.flag("transpose_b");
  check_operands(call.inputs[0], call.inputs[1], transpose_b);
  const Ref a = build.operand(call.inputs[0], 0, -1);
  Ref b = build.operand(call.inputs[1], 1, transpose_b ? -1 : -2);
  if (transpose_b) b = build("transpose", {b});
  Ref sum = build.product(a, b);
  Ref bias = call.inputs.size() > 2 ? call.inputs[2] : nullptr;
  if (bias) check_bias(bias, sum->shape);
  if (!bias && call.has("beta")) fail_at("beta", "'beta' scales a third input, and there is none");

  const double alpha = call.number("alpha", 1);
  const double beta = call.number("beta", 1);
  // As in BLAS, a `beta` of 0 leaves the third input unread.
  if (beta == 0) bias = nullptr;
  if (alpha == 1 && beta == 1 && bias) return build.product(a, b, bias);
  // The factors, and either term before they are added, may be stored like the result.
  const auto stored = [&](const Ref& x) {
    return build.output.is_meaning() || build.compute != Precision{}
               ? x
               : build.cast(x, build.output, Duty::permitted);
  };
  if (alpha != 1) sum = build("mul", {sum, stored(build.number(alpha, "alpha"))});
  if (!bias) return sum;
  if (beta != 1) bias = build("mul", {bias, stored(build.number(beta, "beta"))});
  return build("add", {stored(sum), stored(bias)});
}

}  // namespace

// alpha (a · b) + beta c, with NumPy's batches.
Ops matmul_ops() {
  return {{.name = "matmul",
           .least_inputs = 2,
           .most_inputs = 3,
           .attributes = {"transpose_b", "alpha", "beta"},
           .expand = expand_matmul,
           .multiplies = true}};
}

}  // namespace fewbits::detail::diagnosis
