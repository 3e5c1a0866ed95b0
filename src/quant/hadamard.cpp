#include "quant/hadamard.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "fewbits/hadamard.hpp"
#include "format/names.hpp"
#include "quant/hadamard_kernels.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

/// TransformerEngine's, for the products that give a weight's gradient.
constexpr std::array<double, kRotatedRun> kRotationSigns{1,  1,  1,  -1, 1,  -1, -1, -1,
                                                         -1, -1, -1, 1,  -1, 1,  -1, -1};
constexpr std::size_t kRotatedColumns = 256;  // Worked on side by side.

/// H / 4 is its own inverse.
Diagonals diagonals_of(bool inverse) {
  Diagonals diagonals{kRotationSigns, {}};
  diagonals.after.fill(0.25);
  if (inverse) std::swap(diagonals.before, diagonals.after);
  return diagonals;
}

template <class T>
void rotate_along(const Diagonals& diagonals, const TensorView& values, std::size_t length,
                  T* out) {
  if (length % kRotatedRun == 0) length = values.size();
  const std::size_t padded = round_up(length, kRotatedRun);
  const std::size_t parts = ceil_div(length, kRunLength);
  const std::size_t grain = kTaskElements / std::min(padded, kRunLength);
  parallel_for(values.size() / length * parts, grain, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<T, kRunLength> buffer;
    for (std::size_t i = begin; i < end; ++i) {
      const std::size_t column = i % parts * kRunLength;
      const std::size_t count = std::min(kRunLength, length - column);
      const std::size_t whole = count - count % kRotatedRun;
      const T* run = read_run(values, i / parts * length + column, count, buffer.data());
      T* const rotated = out + i / parts * padded + column;
      rotate_runs(diagonals, run, whole, rotated);
      if (whole == count) continue;
      std::array<T, kRotatedRun> last{};
      std::copy(run + whole, run + count, last.data());
      rotate_runs(diagonals, last.data(), last.size(), rotated + whole);
    }
  });
}

/// The tensor is [outer, length, inner].
template <class T>
void rotate_across(const Diagonals& diagonals, const TensorView& values, std::size_t length,
                   std::size_t inner, T* out) {
  const std::size_t bands = ceil_div(length, kRotatedRun);
  const std::size_t parts = ceil_div(inner, kRotatedColumns);
  const std::size_t count = values.size() / (length * inner) * bands * parts;
  const std::size_t grain = kTaskElements / (kRotatedRun * std::min(inner, kRotatedColumns));
  parallel_for(count, grain, [&](std::size_t begin, std::size_t end) {
    static constexpr std::array<T, kRotatedColumns> kZeros{};
    alignas(64) std::array<std::array<T, kRotatedColumns>, kRotatedRun> buffers;
    for (std::size_t i = begin; i < end; ++i) {
      const std::size_t band = i / parts;
      const std::size_t column = i % parts * kRotatedColumns;
      const std::size_t width = std::min(kRotatedColumns, inner - column);
      const std::size_t row = band % bands * kRotatedRun;
      const std::size_t first = (band / bands * length + row) * inner + column;
      std::array<const T*, kRotatedRun> rows;
      for (std::size_t j = 0; j < kRotatedRun; ++j) {
        rows[j] = row + j < length ? read_run(values, first + j * inner, width, buffers[j].data())
                                   : kZeros.data();
      }
      rotate_columns(diagonals, rows, width, out + band * kRotatedRun * inner + column, inner);
    }
  });
}

template <class T>
Tensor rotated_as(const TensorView& values, const HadamardOptions& options) {
  const std::size_t axis = resolve_axis(options.axis, values.rank());
  const std::size_t length = values.shape[axis];
  Shape shape = values.shape;
  shape[axis] = round_up(length, kRotatedRun);
  Tensor result(ElementType::of<T>(), shape);
  if (values.size() == 0) return result;
  std::size_t inner = 1;
  for (std::size_t later = axis + 1; later < shape.size(); ++later) inner *= shape[later];
  const Diagonals diagonals = diagonals_of(options.inverse);
  if (inner == 1) {
    rotate_along(diagonals, values, length, result.values<T>().data());
  } else {
    rotate_across(diagonals, values, length, inner, result.values<T>().data());
  }
  return result;
}

/// A transposed matrix is read in the order that it lies in.
[[gnu::cold]] Tensor rotated_operand(const Operand& operand, bool k_is_last) {
  const auto* values = std::get_if<TensorView>(&operand);
  if (values == nullptr) {
    fail(
        "hadamard=16 rotates values before their cast, so it cannot take a Quantized; rotate both "
        "operands with the function hadamard, and leave the key out");
  }
  if (values->rank() == 1) return hadamard(*values);
  if (is_dense(*values) || !is_dense(values->transposed())) {
    return hadamard(*values, {.axis = k_is_last ? -1 : -2});
  }
  return hadamard(values->transposed(), {.axis = k_is_last ? -2 : -1}).transposed();
}

}  // namespace

[[gnu::cold]] NumberType without_rotation(NumberType type) {
  require_castable(type);
  type.hadamard = 0;
  return type;
}

void quantize_rotated(const TensorView& values, const MutableView& out, const NumberType& type,
                      const CastOptions& options) {
  const Tensor rotated = hadamard(values);
  quantize(rotated, rotated, without_rotation(type), options);
  const Tensor restored = hadamard(rotated, {.inverse = true});
  const TensorView kept = slice(restored, values.rank() - 1, 0, values.shape.back());
  parallel_for(kept.size(), kTaskElements, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<double, kRunLength> buffer;
    for (std::size_t first = begin; first < end; first += kRunLength) {
      const std::size_t count = std::min(kRunLength, end - first);
      store_doubles(read_run(kept, first, count, buffer.data()), first, count, out);
    }
  });
}

[[gnu::cold]] RotatedPair::RotatedPair(const Operand& left, const NumberType& left_type,
                                       const Operand& right, const NumberType& right_type) {
  if (left_type.hadamard != right_type.hadamard) {
    fail("hadamard cancels only if both operands have it, but they are {} and {}",
         left_type.to_string(), right_type.to_string());
  }
  a = rotated_operand(left, true);
  b = rotated_operand(right, false);
}

}  // namespace detail

Tensor hadamard(const TensorView& values, const HadamardOptions& options) {
  return detail::exact_in_float32(values.type) ? detail::rotated_as<float>(values, options)
                                               : detail::rotated_as<double>(values, options);
}

}  // namespace fewbits
