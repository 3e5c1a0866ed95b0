#pragma once

// Casts to number types that choose their own scales.
//
// NVFP4 and "@auto" depend on the whole tensor. To cast a part of one, pass the whole tensor's
// `largest_finite_magnitude` as `largest`, and the part's first index as a Stochastic's `offset`.

#include <optional>

#include "core/text.hpp"
#include "fewbits/quantized.hpp"
#include "quant/magnitudes.hpp"

namespace fewbits::detail {

inline constexpr Names<ScaleRule, 4> kScaleRuleNames{{{"floor", ScaleRule::floor},
                                                      {"ceil", ScaleRule::ceil},
                                                      {"even", ScaleRule::even},
                                                      {"rceil", ScaleRule::rceil}}};

constexpr bool needs_largest_magnitude(Scaling scaling) {
  return scaling == Scaling::per_tensor || scaling == Scaling::nvfp4;
}

/// The type with the options' rounding. Throws Error if the two do not go together.
NumberType checked_type(NumberType type, const BlockOptions& options);

/// The real values of `block_quantize`, without a temporary that grows with the input. `out` may be
/// the same memory as `values`.
void quantize_with_chosen_scales(const TensorView& values, const MutableView& out,
                                 const NumberType& type, const BlockOptions& options = {},
                                 std::optional<double> largest = {});

/// `block_quantize`.
Quantized encode_with_chosen_scales(const TensorView& values, const NumberType& type,
                                    const BlockOptions& options = {},
                                    std::optional<double> largest = {});

}  // namespace fewbits::detail
