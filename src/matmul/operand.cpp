#include "matmul/operand.hpp"

#include <algorithm>

#include "cast/caster.hpp"
#include "matmul/lay_out.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

// Gives a vector the axis that makes it a row of a or a column of b.
template <class T>
std::vector<T> with_matrix_axes(std::vector<T> axes, Role role, T added) {
  if (axes.size() == 1) axes.insert(role == Role::left ? axes.begin() : axes.end(), added);
  return axes;
}

// Kernels would not flush the subnormal codes of a format that has no such values.
bool serves_as_codes(const TensorView& values, const NumberType& type) {
  return already_has_type(values.type, type) && type.format.subnormals();
}

// Chains see only the values, and have quicker ways for narrow ones.
bool is_only_widened(const TensorView& values, const NumberType& type,
                     const Accumulator& accumulator) {
  const bool is_chain =
      accumulator.kind == Accumulator::Kind::fp32 || accumulator.kind == Accumulator::Kind::rounded;
  const bool is_half = values.type == ElementType::coded(Format::bf16()) ||
                       values.type == ElementType::coded(Format::fp16());
  return is_chain && is_half && already_has_type(ElementType::of<float>(), type) &&
         std::holds_alternative<Round>(type.rounding);
}

Quantized cast_along_k(const TensorView& values, const NumberType& type, Role role) {
  const bool k_is_last = role == Role::left || values.rank() == 1;
  // A transposed tensor is cast in the order that it lies in, unless that would show in the draws.
  if (!std::holds_alternative<Stochastic>(type.rounding) && !is_dense(values) &&
      values.rank() > 1 && is_dense(values.transposed())) {
    try {
      return block_quantize(values.transposed(), type, {.axis = k_is_last ? -2 : -1}).transposed();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the cast below names the right index.
    }
  }
  return block_quantize(values, type, {.axis = k_is_last ? -1 : -2});
}

// Some NVFP4 checkpoints divide by their global scale. A kernel hands the blocks' scales to the
// matrix unit as they are, and multiplies the sum by the reciprocal.
Quantized as_kernels_take(const Quantized& tensor) {
  Scheme scheme = tensor.scheme();
  if (scheme.levels.size() != 2 || scheme.levels[1].role != Level::Role::divisor ||
      tensor.levels()[1].size() != 1 || tensor.scale_format() == Format::fp32()) {
    return tensor;
  }
  Tensor reciprocal = Tensor::copy_of(level_grid(tensor.as_tiles(), 1));
  reciprocal.values<float>()[0] = 1 / reciprocal.values<float>()[0];
  reciprocal.shape.clear();
  scheme.levels[1] = {Level::Role::scale, scheme.levels[1].block};
  return {scheme, tensor.codes(), {tensor.scales(), reciprocal}, tensor.group_index()};
}

// Lets kernels widen one-byte codes without looking for specials. The format has NaN.
bool all_finite_bytes(const Format& format, const std::byte* codes, std::size_t count) {
  const auto sign = static_cast<std::uint8_t>(1U << (format.exp() + format.man()));
  const auto largest = static_cast<std::uint8_t>(format.max_code());
  std::uint8_t found = 0;
  if (format.has_negative_zero()) {
    for (std::size_t i = 0; i < count; ++i) {
      found = std::max<std::uint8_t>(found, static_cast<std::uint8_t>(codes[i]) & (sign - 1));
    }
    return found <= largest;
  }
  for (std::size_t i = 0; i < count; ++i) {
    const auto code = static_cast<std::uint8_t>(codes[i]);
    found |= static_cast<std::uint8_t>(static_cast<std::uint8_t>(code & (sign - 1)) > largest) |
             static_cast<std::uint8_t>(code == sign);
  }
  return found == 0;
}

}  // namespace

Tensor as_tensor(const TensorView& view) {
  MutableView same(const_cast<std::byte*>(view.data), view.type, view.shape);  // NOLINT
  same.strides = view.strides;
  same.byte_swapped = view.byte_swapped;
  return {std::move(same), nullptr};
}

const Shape& shape_of(const Operand& operand) {
  const auto* values = std::get_if<TensorView>(&operand);
  return values != nullptr ? values->shape : std::get<Quantized>(operand).shape();
}

Format format_of(const Operand& operand, const NumberType& type) {
  const auto* quantized = std::get_if<Quantized>(&operand);
  return summed_format(quantized != nullptr ? quantized->scheme()
                                            : static_cast<const Scheme&>(type));
}

StoredOperand::StoredOperand(const Operand& operand, const NumberType& type, Role role,
                             const Accumulator& accumulator) {
  const Shape shape = with_matrix_axes<std::size_t>(shape_of(operand), role, 1);
  batch_shape_.assign(shape.begin(), shape.end() - 2);
  first_.format = format_of(operand, type);
  first_.rows = shape[shape.size() - 2];
  first_.columns = shape.back();
  if (element_count(shape) == 0) return;

  const auto* values = std::get_if<TensorView>(&operand);
  if (values != nullptr && serves_as_codes(*values, type)) {
    take_codes(as_tensor(*values), role, false);
    return;
  }
  if (values != nullptr && role != Role::weights && is_only_widened(*values, type, accumulator)) {
    first_.format = values->type.format;
    take_codes(as_tensor(*values), role, false);
    return;
  }
  const Quantized quantized =
      values != nullptr ? cast_along_k(*values, type, role) : std::get<Quantized>(operand);
  const PlainOperand plain(
      accumulator.kind == Accumulator::Kind::device ? as_kernels_take(quantized) : quantized);
  take_codes(plain.codes, role, values != nullptr);
  take_scales(plain, quantized.type().has_coded_scales(), role);
}

StoredOperand::StoredOperand(const StoredMatrix& matrix, const Scales& scales, bool scaled)
    : first_(matrix), first_scales_(scales), scaled_(scaled) {}

void StoredOperand::take_codes(const Tensor& codes, Role role, bool are_ours) {
  const bool as_they_lie = role != Role::weights && is_dense(codes);
  first_.in_panels = !as_they_lie && role != Role::left;
  matrix_bytes_ = first_.rows * first_.columns * codes.type.bytes;

  if (as_they_lie) {
    codes_ = codes;
  } else if (are_ours && first_.in_panels && codes.rank() == 2 && is_dense(codes.transposed())) {
    lay_out_in_place(codes);
    codes_ = codes;
  } else {
    Tensor source = codes.byte_swapped ? Tensor::copy_of(codes) : codes;
    source.shape = with_matrix_axes<std::size_t>(source.shape, role, 1);
    if (!source.strides.empty()) {
      source.strides = with_matrix_axes<std::ptrdiff_t>(source.strides, role, 0);
    }
    codes_ = Tensor(codes.type, codes.shape);
    lay_out(source, first_, matrix_bytes_, codes_.data);
  }
  first_.codes = codes_.data;
  first_.known_finite =
      codes.type.bytes == 1 &&
      (!format().has_nan() || all_finite_bytes(format(), codes_.data, codes_.size()));
}

// Scales that differ between lines or matrices are repeated until each line has its own. So a
// tile's columns find theirs side by side, and a's matrices can be taken as one.
void StoredOperand::take_scales(const PlainOperand& operand, bool is_block_format, Role role) {
  const Shape shape = with_matrix_axes<std::size_t>(operand.codes.shape, role, 1);
  const Shape block = with_matrix_axes<std::size_t>(operand.block, role, 1);
  const std::size_t rank = shape.size();
  const std::size_t k_axis = role == Role::left ? rank - 1 : rank - 2;
  const std::size_t line_axis = role == Role::left ? rank - 2 : rank - 1;
  const auto given = operand.scales.values<const float>();
  const std::size_t k_blocks = ceil_div(shape[k_axis], block[k_axis]);

  first_scales_.tensor = operand.tensor_scale;
  first_scales_.format = operand.scale_format;
  // A block format's only block is treated like any other, so that padding k changes nothing.
  if (k_blocks > 1 || is_block_format) first_scales_.k_block = block[k_axis];
  scaled_ = operand.tensor_scale != 1 ||
            std::ranges::any_of(given, [](float scale) { return scale != 1; });
  if (!scaled_ && k_blocks == 1) return;
  if (given.size() == k_blocks) {
    scale_values_ = operand.scales;
    first_scales_.values = given.data();
    first_scales_.k_stride = 1;
    return;
  }

  Shape given_stride(rank, 1);
  for (std::size_t axis = rank - 1; axis > 0; --axis) {
    given_stride[axis - 1] = given_stride[axis] * ceil_div(shape[axis], block[axis]);
  }
  const std::size_t lines = shape[line_axis];
  const std::size_t batch = element_count(batch_shape_);
  matrix_scales_ = lines * k_blocks;
  const bool complete = given.size() == batch * matrix_scales_;
  scale_values_ =
      complete ? operand.scales : Tensor(ElementType::of<float>(), {batch, matrix_scales_});
  first_scales_.values = scale_values_.values<float>().data();
  first_scales_.line_block = 1;
  first_scales_.line_stride = role == Role::left ? k_blocks : 1;
  first_scales_.k_stride = role == Role::left ? 1 : lines;
  if (complete) return;
  for (std::size_t index = 0; index < batch; ++index) {
    std::size_t first = 0;
    for (std::size_t axis = rank - 2, rest = index; axis-- > 0; rest /= shape[axis]) {
      first += rest % shape[axis] / block[axis] * given_stride[axis];
    }
    float* const to = &scale_values_.values<float>()[index * matrix_scales_];
    for (std::size_t line = 0; line < lines; ++line) {
      const float* from = &given[first + line / block[line_axis] * given_stride[line_axis]];
      for (std::size_t k = 0; k < k_blocks; ++k) {
        to[line * first_scales_.line_stride + k * first_scales_.k_stride] =
            from[k * given_stride[k_axis]];
      }
    }
  }
}

StoredMatrix StoredOperand::matrix(std::size_t index) const {
  StoredMatrix matrix = first_;
  matrix.codes += index * matrix_bytes_;
  return matrix;
}

Scales StoredOperand::scales(std::size_t index) const {
  Scales scales = first_scales_;
  scales.values += index * matrix_scales_;
  return scales;
}

std::size_t StoredOperand::bytes() const {
  const std::size_t scales = scale_values_.data != nullptr ? scale_values_.size() : 0;
  return codes_.size() * codes_.type.bytes + scales * sizeof(float);
}

}  // namespace fewbits::detail
