#pragma once

// Casts whose scales are chosen for blocks along one axis: MX, NVFP4 and "@auto-row".

#include <cstddef>

#include "cast/caster.hpp"
#include "fewbits/number_type.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail {

/// A tensor seen as [outer, length, inner], with `block` elements per scale along the middle.
struct BlockLayout {
  std::size_t outer;
  std::size_t length;
  std::size_t inner;
  std::size_t block;
};

/// Either `real`, or plain arrays for the codes and for the scales (codes, or float32 for rows).
struct BlockOutput {
  const MutableView* real = nullptr;
  std::byte* codes = nullptr;
  std::byte* scales = nullptr;
};

struct BlockCast {
  Scaling scaling;
  Caster caster;
  BlockRule rule;
  BlockLayout layout;
};

/// Uses every thread, and a fixed amount of memory. `out.real` may coincide with `values`. False if
/// a row has a NaN that the format cannot hold.
bool cast_in_blocks(const BlockCast& cast, const TensorView& values, const BlockOutput& out);

}  // namespace fewbits::detail
