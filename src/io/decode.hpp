#pragma once

#include <span>

#include "io/stored.hpp"

namespace fewbits::detail {

/// The part of a level's grid that a slab's elements use.
Slab grid_slab(const FileTensor& tensor, const StoredLevel& level, const Slab& slab);

/// Writes the real values of a slab, from its codes and each level's numbers in its `grid_slab`. A
/// scale that is not finite spoils its own block, and no more.
void decode_slab(const FileTensor& tensor, const Slab& slab, const Tensor& codes,
                 std::span<const Tensor> levels, float* out);

}  // namespace fewbits::detail
