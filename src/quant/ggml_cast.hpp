#pragma once

// The casts to q8_0 and q4_0, step for step as in ggml's reference code, so with its bytes.

#include <cstddef>

#include "fewbits/quantized.hpp"

namespace fewbits::detail {

/// `scheme` is the `scheme_in` of one of the two types. A block with a NaN or an infinity gets a
/// scale of NaN.
Quantized encode_as_ggml(const TensorView& values, Scheme scheme, std::size_t axis);

}  // namespace fewbits::detail
