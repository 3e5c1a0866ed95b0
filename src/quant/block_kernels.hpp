#pragma once

// The loops of the block formats, each on the active instruction set.

#include <cstddef>
#include <cstdint>

#include "quant/block_rows.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail {

/// `block_scale` of each largest magnitude. True if a divisor is zero.
bool choose_block_scales(const BlockRule& rule, const float* maxima, std::size_t count,
                         std::uint8_t* codes, float* divisors);
bool choose_block_scales(const BlockRule& rule, const double* maxima, std::size_t count,
                         std::uint8_t* codes, double* divisors);

/// Encodes blocks for the nearest-even plan of one-byte integers, a table or an element of a block
/// format. Codes mean nothing where the divisor is zero or the value NaN. As many floats are
/// prefetched from `upcoming`, which need not have that many.
void encode_blocks(const CastPlan& plan, const BlockRule& rule, const float* values,
                   const BlockRows& rows, const float* divisors, std::uint8_t* codes,
                   const float* upcoming);

}  // namespace fewbits::detail
