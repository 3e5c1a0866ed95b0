#pragma once

// Float32 arithmetic on a row of a tile. Counts are multiples of `kPanelColumns`. An output's scale
// is `row_scale` x its entry of `column_scales`, rounded.

#include <cstddef>

#include "matmul/sum_definition.hpp"

namespace fewbits::detail {

/// total = fma(piece, scale, total), and piece = +0 for the next chain.
void fold_piece(float* piece, float row_scale, const float* column_scales, float* total,
                std::size_t count);

/// sums = sums x scale + bias. `bias` may be null.
void scale_and_add_bias(Epilogue epilogue, float* sums, float row_scale, const float* column_scales,
                        const float* bias, std::size_t count);

/// Copies any number of results as floats. Every NaN becomes the positive quiet one.
void copy_with_one_nan(const float* values, std::size_t count, float* out);
void copy_with_one_nan(const double* values, std::size_t count, float* out);

}  // namespace fewbits::detail
