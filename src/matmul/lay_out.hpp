#pragma once

#include <cstddef>

#include "fewbits/tensor.hpp"
#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

/// Copies each matrix of `codes` to the layout of `layout`, `matrix_bytes` apart.
void lay_out(const TensorView& codes, const StoredMatrix& layout, std::size_t matrix_bytes,
             std::byte* out);

/// Turns a matrix whose columns follow each other into panels. Each stays in its columns' place.
void lay_out_in_place(const Tensor& codes);

}  // namespace fewbits::detail
