#pragma once

// Casts whose scales are chosen for runs along one axis, or for tiles in the last two.

#include <cstddef>

#include "cast/caster.hpp"
#include "fewbits/number_type.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail {

/// A tensor seen as [outer, length, inner], with `block` x `across` elements per scale along the
/// last two.
struct BlockLayout {
  std::size_t outer = 1;
  std::size_t length = 1;
  std::size_t inner = 1;
  std::size_t block = 1;
  std::size_t across = 1;
};

/// Either `real`, or plain arrays for the codes and for each level that has blocks.
struct BlockOutput {
  const MutableView* real = nullptr;
  std::byte* codes = nullptr;
  std::byte* scales = nullptr;
  std::byte* zero_points = nullptr;
};

struct BlockCast {
  /// `block` is the type's `block_in` the shape. `largest_finite` is as for `make_block_rule`.
  BlockCast(const NumberType& type, const Shape& shape, const Shape& block, double largest_finite);

  Format format;
  bool has_zero_points;
  /// Whether NaN and infinities are left out of a scale.
  bool passes_over_specials;
  /// To `format`, or with zero points to its `signed_grid_of`.
  Caster caster;
  BlockRule rule;
  BlockLayout layout;
};

/// Uses every thread, and a fixed amount of memory. `out.real` may coincide with `values`. False if
/// a value is one that `fail_on_nan` or `refuses_infinity` is about.
bool cast_in_blocks(const BlockCast& cast, const TensorView& values, const BlockOutput& out);

}  // namespace fewbits::detail
