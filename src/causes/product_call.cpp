#include "causes/product_call.hpp"

#include "graph/edit.hpp"
#include "noise/lone_product.hpp"
#include "quant/quantized_runs.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// The device kernels take this many columns in the time of one.
constexpr std::size_t kPartColumns = 16;
constexpr std::size_t kPartRows = 4;

/// Some rows of the matrix that a value is with its leading axes merged.
Value rows_taken(const Value& value, const Indices& rows) {
  const std::size_t width = last_extent(value.shape);
  return taken(reshaped(value, {value.size() / width, width}), 0, rows);
}

Quantized rows_taken(const Quantized& given, const Indices& rows) {
  const Quantized tensor = given.as_tiles();
  const Shape& shape = tensor.shape();
  Scheme scheme = tensor.scheme();
  std::vector<Tensor> levels = tensor.levels();
  for (std::size_t i = 0; i < levels.size(); ++i) {
    Shape& block = scheme.levels[i].block;
    if (levels[i].size() == 1) {
      levels[i] = reshaped(levels[i], {});
      block = {rows.size(), block.back()};
      continue;
    }
    const Shape counts = block_counts(shape, block);
    Indices block_rows;
    for (std::size_t row : rows) {
      std::size_t block_row = 0;
      for (std::size_t axis = shape.size() - 1, stride = 1; axis-- > 0; row /= shape[axis]) {
        block_row += row % shape[axis] / block[axis] * stride;
        stride *= counts[axis];
      }
      block_rows.push_back(block_row);
    }
    levels[i] = rows_taken(reshaped(levels[i], counts), block_rows);
    block = {1, block.back()};
  }
  return {std::move(scheme), rows_taken(tensor.codes(), rows), std::move(levels)};
}

Value columns_taken(const Value& matrix, const Indices& columns) {
  return taken(matrix, 1, columns);
}

Quantized columns_taken(const Quantized& matrix, const Indices& columns) {
  const Quantized part = rows_taken(matrix.transposed(), columns).transposed();
  return {part.scheme(), Tensor::copy_of(part.codes()), part.levels()};
}

}  // namespace

Indices first_differences(const Value& a, const Value& b) {
  RunReader left(a, a.shape);
  RunReader right(b, b.shape);
  Indices places;
  const std::size_t size = a.size();
  for (std::size_t first = 0; first < size; first += kRunLength) {
    const std::size_t count = std::min(kRunLength, size - first);
    const double* x = left.read(first, count);
    const double* y = right.read(first, count);
    for (std::size_t i = 0; i < count; ++i) {
      if (x[i] == y[i] || (std::isnan(x[i]) && std::isnan(y[i]))) continue;
      places.push_back(first + i);
      if (places.size() == kPartColumns) return places;
    }
  }
  return places;
}

std::optional<ProductCall> ProductCall::of(const Assessment& assessment) {
  const Ref product = lone_product(assessment.graph);
  if (!product || !assessment.graph.output || assessment.graph.output->is_stochastic())
    return std::nullopt;
  ProductCall call(product, *assessment.graph.output,
                   reshaped(assessment.checkpoint, product->shape));
  const RunOptions known{.known = &assessment.memo};
  for (std::size_t slot = 0; slot < 2; ++slot) {
    const Ref& operand = product->inputs[slot];
    const Ref cast = operand_cast(*product, slot);
    const bool is_turned =
        operand->is("transpose") && operand->inputs[0] == cast && !operand->has("axes");
    if (!cast || (operand != cast && !is_turned)) return std::nullopt;
    const Ref& given = cast->inputs[0];
    if (given->codes && !cast->rounds()) {
      call.operands_[slot] = is_turned ? given->codes->transposed() : *given->codes;
      continue;
    }
    Value values = evaluate(given, whole_region(given->shape), known);
    if (is_turned) values = values.transposed();
    call.operands_[slot] = values;
    if (cast->duty == Duty::skipped) continue;
    const Cast& rounding = call.casts_[slot] = *cast->rounding;
    // A part must keep the scales that its lines share with others.
    if (rounding.has_tensor_scale() || rounding.scaled_axes(2).size() > 1)
      call.operands_[slot] = block_quantize(values, rounding.type, {.axis = slot == 0 ? -1 : -2});
  }
  if (product->inputs.size() > 2) {
    const Ref& bias = product->inputs[2];
    call.bias_ = expanded(evaluate(bias, whole_region(bias->shape), known), product->shape);
  }
  return call;
}

std::optional<ProductCall> ProductCall::part_with(const Indices& outputs) const {
  if (product_->inputs[1]->shape.size() != 2) return std::nullopt;
  const std::size_t width = actual_.shape.back();
  Indices rows;
  Indices columns;
  for (const std::size_t output : outputs) {
    if (rows.empty() || rows.back() != output / width) {
      if (rows.size() == kPartRows) break;
      rows.push_back(output / width);
    }
    columns.push_back(output % width);
  }
  make_set(columns);
  ProductCall part = *this;
  std::visit([&](const auto& a) { part.operands_[0] = rows_taken(a, rows); }, operands_[0]);
  std::visit([&](const auto& b) { part.operands_[1] = columns_taken(b, columns); }, operands_[1]);
  part.actual_ = columns_taken(rows_taken(actual_, rows), columns);
  if (bias_) part.bias_ = columns_taken(rows_taken(*bias_, rows), columns);
  return part;
}

std::optional<Indices> ProductCall::misses(const Accumulator& accumulator) const {
  MatmulOptions options{.operands = {casts_[0].type, casts_[1].type},
                        .accumulate = accumulator,
                        .output = output_.type};
  const bool adds_bias_late = bias_ && summation().rounds_early;
  if (bias_ && !adds_bias_late) options.bias = *bias_;
  const auto operand = [&](std::size_t slot) {
    return std::visit([](const auto& held) { return Operand(held); }, operands_[slot]);
  };
  Value result;
  try {
    result = matmul(operand(0), operand(1), options);
  } catch (const Error&) {
    return std::nullopt;
  }
  if (adds_bias_late) {
    const Doubles sums = to_doubles(result);
    const Doubles bias = to_doubles(*bias_);
    const auto biased = [&](std::size_t i) { return static_cast<float>(sums[i] + bias[i]); };
    result = stored_value(tabulate<double>(sums, biased), output_);
  }
  return first_differences(result, actual_);
}

}  // namespace fewbits::detail::diagnosis
