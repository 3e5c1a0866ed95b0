#include "io/slab_cast.hpp"

#include <algorithm>
#include <numeric>

#include "fewbits/cast.hpp"
#include "quant/quantized_runs.hpp"

namespace fewbits::detail {
namespace {

bool is_part_of_a_row(const Slab& slab, const Shape& shape) {
  return !shape.empty() && slab.shape.back() < shape.back();
}

}  // namespace

bool needs_first_pass(const NumberType& type, const SlabReader& reader) {
  const Shape& shape = reader.shape();
  return type.has_tensor_scale() ||
         (type.has_row_scales() && !shape.empty() && shape.back() > reader.most());
}

void Reaches::add(const Shape& shape, const Slab& slab, const Reach& reach) {
  of_tensor.add(reach);
  if (!is_part_of_a_row(slab, shape)) return;
  of_rows.resize(slab.first / shape.back() + 1);
  of_rows.back().add(reach);
}

Shape common_block(std::span<const NumberType> types, const Shape& shape) {
  Shape common(shape.size(), 1);
  for (const NumberType& type : types) {
    if (type.has_one_scale() || type.has_row_scales()) continue;
    const Shape block = scheme_in(type, shape).levels[0].block;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (common[axis] >= shape[axis]) continue;
      common[axis] = std::min(std::lcm(common[axis], block[axis]), shape[axis]);
    }
  }
  return common;
}

Quantized cast_slab(const TensorView& values, const Slab& slab, const Shape& shape, NumberType type,
                    const Reaches& reaches, std::uint64_t first_draw) {
  if (auto* stochastic = std::get_if<Stochastic>(&type.rounding)) {
    stochastic->offset += first_draw + slab.first;
  }
  if (type.has_row_scales() && is_part_of_a_row(slab, shape)) {
    for (Level& level : type.levels) level.block.clear();
    return encode_with_chosen_scales(values, type, {}, reaches.of_rows[slab.first / shape.back()]);
  }
  return encode_with_chosen_scales(values, type, {}, reaches.of_tensor);
}

Tensor rounded_codes(const TensorView& values, const Format& format) {
  Tensor codes(ElementType::codes_of(format), values.shape);
  encode(values, codes, format);
  return codes;
}

std::vector<StoredLevel> planned_levels(const NumberType& type, const Shape& shape) {
  std::vector<StoredLevel> planned;
  if (element_count(shape) == 0 || type.is_unscaled()) return planned;
  for (const Level& level : scheme_in(type, shape).levels) {
    const bool is_single = type.has_one_scale() || type.levels[planned.size()].block.empty();
    planned.push_back(
        {level.role,
         level.block,
         {stored_type_of(level.format), is_single ? Shape{} : block_counts(shape, level.block)}});
  }
  return planned;
}

}  // namespace fewbits::detail
