#include "io/slab_cast.hpp"

#include <algorithm>

#include "quant/chosen_scales.hpp"
#include "quant/quantized_runs.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail {
namespace {

bool is_part_of_a_row(const Slab& slab, const Shape& shape) {
  return !shape.empty() && slab.shape.back() < shape.back();
}

}  // namespace

bool needs_first_pass(const NumberType& type, const SlabReader& reader) {
  const Shape& shape = reader.shape();
  return needs_largest_magnitude(type.scaling) ||
         (type.scaling == Scaling::per_row && !shape.empty() && shape.back() > reader.most());
}

void Largest::add(const Shape& shape, const Slab& slab, double largest) {
  of_tensor = std::max(of_tensor, largest);
  if (!is_part_of_a_row(slab, shape)) return;
  of_rows.resize(slab.first / shape.back() + 1);
  of_rows.back() = std::max(of_rows.back(), largest);
}

Quantized cast_slab(const TensorView& values, const Slab& slab, const Shape& shape, NumberType type,
                    const Largest& largest, std::uint64_t first_draw) {
  if (auto* stochastic = std::get_if<Stochastic>(&type.rounding)) {
    stochastic->offset += first_draw + slab.first;
  }
  if (type.scaling == Scaling::per_row && is_part_of_a_row(slab, shape)) {
    type.scaling = Scaling::per_tensor;
    return encode_with_chosen_scales(values, type, {}, largest.of_rows[slab.first / shape.back()]);
  }
  return encode_with_chosen_scales(values, type, {}, largest.of_tensor);
}

std::optional<StoredScales> planned_scales(const NumberType& type, const Shape& shape) {
  const bool fixed = type.scaling == Scaling::fixed;
  if (element_count(shape) == 0 || (fixed && type.scale == 1)) return std::nullopt;
  const StoredType float32{ElementType::of<float>()};
  if (fixed || type.scaling == Scaling::per_tensor) return StoredScales{{float32, {}}, shape};

  Shape block(shape.size(), 1);
  if (!block.empty()) block.back() = type.is_block() ? block_length(type.scaling) : shape.back();
  StoredScales scales{{float32, block_counts(shape, block)}, block};
  if (type.is_block()) scales.values.type = stored_type_of(block_scale_format(type.scaling));
  if (type.scaling == Scaling::nvfp4) scales.tensor_scale = 1;
  return scales;
}

}  // namespace fewbits::detail
