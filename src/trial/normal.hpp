#pragma once

#include <cstdint>

#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// float32 draws from N(0, variance), with the same bits on every machine. Each of a seed's 256
/// streams is independent of the others, and a shorter tensor is the start of a longer one.
Tensor normal_tensor(const Shape& shape, double variance, std::uint64_t seed, std::uint8_t stream);

}  // namespace fewbits::detail
