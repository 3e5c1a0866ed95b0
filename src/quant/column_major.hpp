#pragma once

// Reading a transposed matrix in C order touches a new cache line for each element. These read it
// in tiles instead.

#include <cstddef>

#include "core/function_ref.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// Whether the view is a matrix whose columns are plain arrays, and large enough for tiles.
bool is_large_and_column_major(const TensorView& view);

/// Calls `body(tile, offset, first, count)` on every thread. Elements [first, first + count) of the
/// matrix, at most a run's length of them, are those of the plain array `tile` from `offset` on.
void for_each_tiled_run(
    const TensorView& matrix,
    FunctionRef<void(const TensorView&, std::size_t, std::size_t, std::size_t)> body);

}  // namespace fewbits::detail
