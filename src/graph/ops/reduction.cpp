#include "graph/builder.hpp"
#include "graph/ops/elementwise.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool is_reduced(const Indices& axes, std::size_t axis) {
  return std::ranges::binary_search(axes, axis);
}

Shape reduced_shape(const Node& node) {
  const Indices axes = node.axes();
  Shape shape;
  for (std::size_t axis = 0; axis < node.inputs[0]->shape.size(); ++axis) {
    if (!is_reduced(axes, axis)) {
      shape.push_back(node.inputs[0]->shape[axis]);
    } else if (node.flag("keepdims")) {
      shape.push_back(1);
    }
  }
  return shape;
}

Region reduction_needs(const Node& node, std::size_t /*slot*/, const Region& region) {
  const Indices axes = node.axes();
  Region wanted = whole_region(node.inputs[0]->shape);
  const bool keeps = region.size() == wanted.size();
  for (std::size_t axis = 0, from = 0; axis < wanted.size(); ++axis) {
    if (!is_reduced(axes, axis)) wanted[axis] = region[from];
    if (keeps || !is_reduced(axes, axis)) ++from;
  }
  return wanted;
}

/// A row of terms for each result.
Value rows_of_terms(const Work& work) {
  const Indices axes = work.node.axes();
  const Value& input = work.inputs[0];
  Indices order;
  for (std::size_t axis = 0; axis < input.rank(); ++axis) {
    if (!is_reduced(axes, axis)) order.push_back(axis);
  }
  order.insert(order.end(), axes.begin(), axes.end());
  const std::size_t rows = element_count(work.shape);
  return reshaped(permuted(input, order), {rows, input.size() / rows});
}

/// In eight lanes, which vectors can hold.
template <class Combine>
double folded(const double* terms, std::size_t count, double start) {
  std::array<double, 8> lanes;
  lanes.fill(start);
  std::size_t i = 0;
  for (; i + lanes.size() <= count; i += lanes.size()) {
    for (std::size_t lane = 0; lane < lanes.size(); ++lane)
      lanes[lane] = Combine()(lanes[lane], terms[i + lane]);
  }
  for (; i < count; ++i) start = Combine()(start, terms[i]);
  for (const double lane : lanes) start = Combine()(start, lane);
  return start;
}

template <class Combine, int kStart>
Value reduce_work(const Work& work) {
  const Doubles terms = to_doubles(rows_of_terms(work));
  const Doubles out = grid_for<double>(work.shape);
  const double start = kStart == 0 ? 0 : kStart * kInfinity;
  for_each_row(terms, [&](std::size_t row) {
    out[row] = folded<Combine>(terms.values + row * terms.columns, terms.columns, start);
  });
  return value_of(out, work.shape);
}

Value sum_work(const Work& work) {
  const std::optional<Accumulator>& runs_on = work.node.summation->runs_on;
  if (!runs_on) return reduce_work<std::plus<>, 0>(work);
  const Terms terms = work.node.op->terms(work)[0];
  return reshaped(matmul(terms.a.view(), terms.b.view(), {.accumulate = *runs_on}), work.shape);
}

std::vector<Terms> sum_terms(const Work& work) {
  const Floats terms = to_floats(rows_of_terms(work));
  return {{terms, to_floats(expanded(scalar_value(1), {terms.columns, 1}))}};
}

struct Larger {
  double operator()(double x, double y) const { return pick_if((x > y) | std::isnan(x), x, y); }
};
struct Smaller {
  double operator()(double x, double y) const { return pick_if((x < y) | std::isnan(x), x, y); }
};

OpDef reduction(std::string_view name, Value (*evaluate)(const Work&)) {
  return {.name = name,
          .family = Family::reduction,
          .attributes = {"axis", "keepdims"},
          .shape = reduced_shape,
          .evaluate = evaluate,
          .needs = reduction_needs};
}

Ref expand_mean(Builder& build, const Node& call) {
  double count = 1;
  for (const std::size_t axis : call.axes())
    count *= static_cast<double>(call.inputs[0]->shape[axis]);
  return build("div", {build("sum", call.inputs, call.attributes),
                       build.number(count, "the number of terms in the mean")});
}

}  // namespace

Ops reduction_ops() {
  OpDef sum = reduction("sum", sum_work);
  sum.accuracy = Accuracy::summed;
  sum.terms = sum_terms;
  sum.sums = true;
  return {sum,
          reduction("max", reduce_work<Larger, -1>),
          reduction("min", reduce_work<Smaller, 1>),
          {.name = "mean", .attributes = sum.attributes, .expand = expand_mean, .sums = true}};
}

}  // namespace fewbits::detail::diagnosis
