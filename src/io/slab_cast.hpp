#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "fewbits/quantized.hpp"
#include "io/slabs.hpp"
#include "quant/chosen_scales.hpp"

namespace fewbits::detail {

/// Whether a cast to the type needs more than a slab to choose that slab's scales.
bool needs_first_pass(const NumberType& type, const SlabReader& reader);

/// What a first pass finds.
struct Reaches {
  Reach of_tensor{};
  /// Only where a row is longer than a slab.
  std::vector<Reach> of_rows{};

  void add(const Shape& shape, const Slab& slab, const Reach& reach);
};

/// The least block that a slab must not cut in two, for a cast to any of the types.
Shape common_block(std::span<const NumberType> types, const Shape& shape);

/// Casts a slab to the bits that one `block_quantize` of the whole tensor would give it. Element 0
/// of the tensor takes draw `first_draw` of a stochastic rounding, which must have its seed.
Quantized cast_slab(const TensorView& values, const Slab& slab, const Shape& shape, NumberType type,
                    const Reaches& reaches, std::uint64_t first_draw);

/// `encode` into a new tensor.
Tensor rounded_codes(const TensorView& values, const Format& format);

/// The types and shapes of the levels that such a cast gives a whole tensor.
std::vector<StoredLevel> planned_levels(const NumberType& type, const Shape& shape);

}  // namespace fewbits::detail
