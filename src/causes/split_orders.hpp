#pragma once

#include <vector>

#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

/// Accumulators that differ only in the number of splits, and in the order that adds them.
using SplitFamily = std::vector<Accumulator>;

/// Ways in which a library may have split a sum of `depth` products, the likeliest first:
/// cuBLASLt's for FP8, and common ones on the declared device. No two have the same cuts and order.
std::vector<SplitFamily> split_orders(const SumRules& summation, std::size_t depth);

}  // namespace fewbits::detail::diagnosis
