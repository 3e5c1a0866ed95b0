#pragma once

// The loops of the block formats, each on the active instruction set.

#include <cstddef>
#include <cstdint>

#include "quant/block_rows.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail {

/// `block_scale` of each of at most `BlockRows::kMostElements` largest magnitudes. True if a
/// divisor is zero. `maxima` and `divisors` need room for `BlockRows::kOverreach` more.
bool choose_block_scales(const BlockRule& rule, const float* maxima, std::size_t count,
                         std::uint8_t* codes, float* divisors);
bool choose_block_scales(const BlockRule& rule, const double* maxima, std::size_t count,
                         std::uint8_t* codes, double* divisors);

/// Encodes blocks to nearest-even, as one-byte integers, a table or the element of a block format.
/// `zeros` is null, or has the zero point of each block of whole numbers. Codes mean nothing where
/// the divisor is zero or the value NaN. The run after this one is prefetched, and need not exist.
void encode_blocks(const Format& format, const BlockRule& rule, const float* values,
                   const BlockRows& rows, const float* divisors, const float* zeros,
                   std::uint8_t* codes);

}  // namespace fewbits::detail
