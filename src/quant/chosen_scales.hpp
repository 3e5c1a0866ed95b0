#pragma once

// Casts to number types that choose their own scales.
//
// Some depend on the whole tensor. To cast a part of one, pass the whole tensor's `reach_of`, and
// the part's first index as a Stochastic's `offset`.

#include <algorithm>
#include <optional>

#include "fewbits/quantized.hpp"

namespace fewbits::detail {

/// How far finite values reach below and above zero.
struct Reach {
  double below = 0;
  double above = 0;

  [[nodiscard]] double largest() const { return std::max(below, above); }
  void add(const Reach& other) {
    below = std::max(below, other.below);
    above = std::max(above, other.above);
  }
};

/// As much as the type needs to know: without zero points, both sides get the largest magnitude.
Reach reach_of(const TensorView& values, const NumberType& type);

/// The type with the options' rounding and scale rule. Throws Error if they do not go together.
NumberType checked_type(NumberType type, const BlockOptions& options);

/// The scheme of `block_quantize`'s result, for a tensor of this shape.
Scheme scheme_in(const NumberType& type, const Shape& shape, int axis = -1);

/// The real values of `block_quantize`, without a temporary that grows with the input. `out` may be
/// the same memory as `values`.
void quantize_with_chosen_scales(const TensorView& values, const MutableView& out,
                                 const NumberType& type, const BlockOptions& options = {},
                                 std::optional<Reach> whole = {});

/// `block_quantize`.
Quantized encode_with_chosen_scales(const TensorView& values, const NumberType& type,
                                    const BlockOptions& options = {},
                                    std::optional<Reach> whole = {});

}  // namespace fewbits::detail
