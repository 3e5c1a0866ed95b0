#include "graph/node.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Shape batch_of(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<std::ptrdiff_t>(2, std::ssize(shape))};
}

Shape product_shape(const Node& node) {
  const Shape& a = node.inputs[0]->shape;
  const Shape& b = node.inputs[1]->shape;
  Shape shape = broadcast_shapes(batch_of(a), batch_of(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  shape.push_back(b.back());
  return shape;
}

Region product_needs(const Node& node, std::size_t slot, const Region& region) {
  Region wanted = needs_broadcast(node, slot, region);
  if (slot < 2) wanted[wanted.size() - 1 - slot] = {0, node.inputs[0]->shape.back()};
  return wanted;
}

/// A vector times matrices has no axis for its one row, so `b` may have more axes than the result.
Region vector_safe_needs(const Node& node, std::size_t slot, const Region& region) {
  if (slot != 1 || node.inputs[0]->shape.size() > 1) return product_needs(node, slot, region);
  Region padded = region;
  padded.insert(padded.end() - 1, Pick(0, 1));
  return product_needs(node, slot, padded);
}

/// The pairs of matrices to multiply. Where `b` is one matrix, all rows of `a` make the other.
class Batches {
 public:
  explicit Batches(const Work& work) : a_(work.inputs[0]), b_(work.inputs[1]) {
    const std::size_t depth = a_.shape.back();
    columns = work.shape.back();
    if (element_count(batch_of(b_.shape)) == 1) {
      rows = element_count(work.shape) / columns;
      a_ = reshaped(a_, {rows, depth});
      b_ = reshaped(b_, {depth, columns});
      return;
    }
    rows = a_.rank() > 1 ? a_.shape[a_.rank() - 2] : 1;
    batch_ = broadcast_shapes(batch_of(a_.shape), batch_of(b_.shape));
    const auto in_batch = [&](const Value& value, std::size_t height, std::size_t width) {
      Shape shape = batch_;
      shape.insert(shape.end(), {height, width});
      return expanded(value, shape);
    };
    a_ = in_batch(a_, rows, depth);
    b_ = in_batch(b_, depth, columns);
  }

  std::size_t rows = 0;
  std::size_t columns = 0;

  [[nodiscard]] std::size_t count() const { return element_count(batch_); }
  [[nodiscard]] Value a(std::size_t index) const { return matrix(a_, index); }
  [[nodiscard]] Value b(std::size_t index) const { return matrix(b_, index); }
  [[nodiscard]] Value run(const Accumulator& accumulator) const {
    return matmul(a_, b_, {.accumulate = accumulator});
  }

 private:
  [[nodiscard]] Value matrix(const Value& all, std::size_t index) const {
    Value one = strided(all);
    for (std::size_t axis = batch_.size(); axis-- > 0; index /= batch_[axis])
      one.data += one.strides[axis] * static_cast<std::ptrdiff_t>(index % batch_[axis]);
    one.shape.erase(one.shape.begin(), one.shape.end() - 2);
    one.strides.erase(one.strides.begin(), one.strides.end() - 2);
    return one;
  }

  Value a_;
  Value b_;
  Shape batch_;
};

/// Calls `use` with the matrix as float32 or float64, where it lies if that can be.
template <class Use>
void with_matrix(const Value& matrix, const Use& use) {
  const bool is_turned = matrix.shape[1] > 1 && matrix.stride(0) < matrix.stride(1);
  const Value rows = is_turned ? matrix.transposed() : matrix;
  const auto hand_over = [&](const auto& grid) {
    use(is_turned ? grid.matrix().transposed() : grid.matrix());
  };
  exact_in_float32(matrix.type) ? hand_over(to_floats(rows)) : hand_over(to_doubles(rows));
}

Value exact_sums(const Work& work, const Batches& batches) {
  const Doubles out = grid_for<double>(work.shape);
  const std::size_t size = batches.rows * batches.columns;
  const std::size_t grain = 1 + kGridGrain / size;
  parallel_for(batches.count(), grain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      with_matrix(batches.a(i), [&](const auto& a) {
        with_matrix(batches.b(i), [&](const auto& b) { product64(a, b, out.values + i * size); });
      });
    }
  });
  return value_of(out, work.shape);
}

Value product_work(const Work& work) {
  const SumRules& summation = *work.node.summation;
  if (work.inputs[0].shape.back() == 0)
    return expanded(work.inputs.size() > 2 ? work.inputs[2] : scalar_value(0), work.shape);
  const Batches batches(work);
  Value sums = summation.runs_on || work.rough
                   ? reshaped(batches.run(summation.runs_on.value_or(Accumulator{})), work.shape)
                   : exact_sums(work, batches);
  if (work.inputs.size() == 2) return sums;
  if (summation.rounds_early) sums = cast_value(sums, summation.early);
  const auto add = [](const double* x, const double* y, double* __restrict out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) out[i] = x[i] + y[i];
  };
  return map_runs(work.shape, add, sums, work.inputs[2]);
}

std::vector<Terms> product_terms(const Work& work) {
  const Batches batches(work);
  Floats bias;
  if (work.inputs.size() > 2) {
    const Value& given = work.inputs[2];
    const bool is_row = given.size() == last_extent(given.shape);
    bias = to_floats(is_row ? expanded(reshaped(given, {given.size()}), {batches.columns})
                            : expanded(given, work.shape));
  }
  std::vector<Terms> terms;
  for (std::size_t i = 0; i < batches.count(); ++i) {
    Terms& one = terms.emplace_back(to_floats(batches.a(i)), to_floats(batches.b(i)), bias);
    if (bias.rows <= 1) continue;
    one.bias.rows = batches.rows;
    one.bias.values += i * batches.rows * batches.columns;
  }
  return terms;
}

}  // namespace

// a [..., m, k] times b [..., k, n], plus a bias if there is one. The operands are cast already.
Ops product_ops() {
  return {{.name = "product",
           .family = Family::product,
           .least_inputs = 2,
           .most_inputs = 3,
           .shape = product_shape,
           .evaluate = product_work,
           .needs = vector_safe_needs,
           .accuracy = Accuracy::summed,
           .terms = product_terms,
           .is_internal = true}};
}

}  // namespace fewbits::detail::diagnosis
