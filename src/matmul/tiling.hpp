#pragma once

#include <cstddef>
#include <functional>

#include "matmul/engine.hpp"

namespace fewbits::detail {

/// A batch of products of [rows, depth] by [depth, columns].
struct ProductSize {
  std::size_t batch = 1;
  std::size_t rows = 0;
  std::size_t depth = 0;
  std::size_t columns = 0;
  /// Whether each tile must have all of the rows, which are within the limits.
  bool keeps_rows_together = false;
};

/// Covers the outputs with tiles within `limits`, in a number that keeps every thread busy, and
/// calls `body(matrix, rows, columns)` for each, in parallel.
void for_each_tile(const ProductSize& size, const TileLimits& limits,
                   const std::function<void(std::size_t, Range, Range)>& body);

/// The calling thread's working memory, aligned to 64 bytes and valid until its next call. It is
/// kept between products, whose time would otherwise go to page faults.
std::byte* thread_scratch(std::size_t bytes);

}  // namespace fewbits::detail
