#include "graph/builder.hpp"

#include <numeric>

#include "matmul/roundings.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

std::int64_t as_integer(std::size_t index) { return static_cast<std::int64_t>(index); }

/// The leaf with codes that a node only moves, or null.
const Quantized* codes_behind(const Ref& node) {
  const Node* at = node.get();
  while (at->op->family == Family::movement && at->inputs.size() == 1 && !at->rounds())
    at = at->inputs[0].get();
  return at->codes.get();
}

}  // namespace

std::vector<std::int64_t> as_attribute(const Indices& indices) {
  return {indices.begin(), indices.end()};
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  const auto fits = [](std::size_t given, std::size_t wanted) {
    return given == wanted || given == 1;
  };
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits);
}

Ref leaf_of(const CaseTensor& tensor, std::string name) {
  Node node{.op = &op_named("leaf"), .value = value_of(tensor), .name = std::move(name)};
  if (const auto* codes = std::get_if<Quantized>(&tensor))
    node.codes = std::make_shared<const Quantized>(*codes);
  for (const char letter : node.name) node.seed = mixed(node.seed + letter);
  return finish(std::move(node));
}

Ref operand_cast(const Node& product, std::size_t slot) {
  Ref at = product.inputs[slot];
  while (!at->is_operand && !at->inputs.empty() && at->origin == product.origin) at = at->inputs[0];
  return at->is_operand ? at : nullptr;
}

Builder::Builder(const Ref& near)
    : Builder(near->origin ? near->origin : std::make_shared<const Origin>(), Precision::exact(),
              mixed(near->seed)) {}

Ref Builder::add(Node node) {
  if (node.op->expand != nullptr) return node.op->expand(*this, node);
  node.compute = compute;
  node.origin = origin_;
  node.seed = mixed(++seed_);
  if (node.op->accuracy == Accuracy::summed && !node.summation) {
    // A matrix unit takes no part in other sums.
    const bool applies = accumulate.kind == Accumulator::Kind::rounded;
    node.summation =
        std::make_shared<const SumRules>(SumRules{applies ? accumulate : Accumulator{}});
  }
  return finish(std::move(node));
}

Ref Builder::operator()(std::string_view op, std::vector<Ref> inputs, Attributes attributes) {
  return add(
      {.op = &op_named(op), .inputs = std::move(inputs), .attributes = std::move(attributes)});
}

Ref Builder::number(double value, std::string name) {
  return add({.op = &op_named("leaf"), .value = scalar_value(value), .name = std::move(name)});
}

Ref Builder::tensor(Value value) {
  return add({.op = &op_named("table"), .value = std::move(value)});
}

Ref Builder::list(const std::vector<double>& values, Shape shape) {
  const Doubles copy = grid_for<double>(shape);
  std::ranges::copy(values, copy.values);
  return tensor(value_of(copy, std::move(shape)));
}

Ref Builder::iota(std::size_t count, std::size_t trailing) {
  Shape shape(trailing + 1, 1);
  shape[0] = count;
  return reshape((*this)("iota", {}, {{"count", as_integer(count)}}), shape);
}

Ref Builder::reshape(const Ref& x, const Shape& shape) {
  return x->shape == shape ? x : (*this)("reshape", {x}, {{"shape", as_attribute(shape)}});
}

Ref Builder::broadcast(const Ref& x, const Shape& shape) {
  return x->shape == shape ? x : (*this)("broadcast", {x}, {{"shape", as_attribute(shape)}});
}

Ref Builder::transpose(const Ref& x, const Indices& axes) {
  return (*this)("transpose", {x}, {{"axes", as_attribute(axes)}});
}

Ref Builder::swap_axes(const Ref& x, std::size_t first, std::size_t second) {
  Indices axes(x->shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[first], axes[second]);
  return transpose(x, axes);
}

Ref Builder::slice(const Ref& x, std::size_t axis, std::size_t begin, std::size_t end,
                   std::size_t step) {
  return (*this)("slice", {x},
                 {{"axis", as_integer(axis)},
                  {"start", as_integer(begin)},
                  {"stop", as_integer(end)},
                  {"step", as_integer(step)}});
}

Ref Builder::concat(std::vector<Ref> parts, std::size_t axis) {
  if (parts.size() == 1) return parts[0];
  return (*this)("concat", std::move(parts), {{"axis", as_integer(axis)}});
}

Ref Builder::pad(const Ref& x, std::size_t axis, std::size_t before, std::size_t after,
                 double fill) {
  const auto margin = [&](std::size_t width) {
    Shape shape = x->shape;
    shape[axis] = width;
    // In the type of `x` where that can be, so that the whole keeps its digits.
    Value one = scalar_value(fill);
    if (fill == 0) one.type = ElementType::of<std::uint8_t>();
    return tensor(expanded(one, shape));
  };
  std::vector<Ref> parts{x};
  if (before > 0) parts.insert(parts.begin(), margin(before));
  if (after > 0) parts.push_back(margin(after));
  return concat(std::move(parts), axis);
}

Ref Builder::take(const Ref& x, std::size_t axis, const Indices& indices) {
  const Ref places = list({indices.begin(), indices.end()}, {indices.size()});
  return (*this)("gather", {x, places}, {{"axis", as_integer(axis)}});
}

Ref Builder::reduce(std::string_view op, const Ref& x, const Indices& axes) {
  return (*this)(op, {x}, {{"axis", as_attribute(axes)}, {"keepdims", true}});
}

Ref Builder::cast(const Ref& x, const Cast& cast, Duty duty) {
  return add({.op = &op_named("cast"), .inputs = {x}, .rounding = cast, .duty = duty});
}

Ref Builder::operand(const Ref& x, std::size_t slot, int axis) {
  Cast declared{.type = slot == 0 ? operands.a : operands.b, .axis = axis};
  if (codes_behind(x) != nullptr || compute.man > Precision{}.man) declared = {.axis = axis};
  Node node{.op = &op_named("cast"), .inputs = {x}, .is_operand = true};
  // Float64 and integer products keep their operands as they are.
  if (compute.man <= Precision{}.man) node.rounding = declared;
  node.duty = declared.is_meaning() || !x->is_noisy ? Duty::optional : Duty::permitted;
  // What the declaration says of an operand with codes, for the kernels that widen it first.
  node.attributes["declared"] = (slot == 0 ? operands.a : operands.b).to_string();
  return add(std::move(node));
}

Ref Builder::product(const Ref& a, const Ref& b, const Ref& bias) {
  Node node{.op = &op_named("product"), .inputs = {a, b}, .origin = origin_};
  SumRules summation{.accumulate = accumulate, .is_narrow = true, .early = output};
  for (std::size_t slot = 0; slot < 2; ++slot) {
    const Ref cast = operand_cast(node, slot);
    Cast& operand = summation.operands[slot];
    if (cast && cast->rounding) operand = *cast->rounding;
    const Ref& given = cast ? cast->inputs[0] : node.inputs[slot];
    if (const Quantized* codes = codes_behind(given)) {
      operand = {summed_format(codes->scheme())};
      summation.has_codes = true;
    }
    summation.is_narrow = summation.is_narrow && (Precision::of(operand.format()).is_narrow() ||
                                                  given->digits.is_narrow());
  }
  try {
    roundings_of(accumulate, summation.summed(0), summation.summed(1));
  } catch (const Error& error) {
    fail_at("accumulate", "{}", error.what());
  }
  if (bias) node.inputs.push_back(bias);
  node.summation = std::make_shared<const SumRules>(std::move(summation));
  return add(std::move(node));
}

}  // namespace fewbits::detail::diagnosis
