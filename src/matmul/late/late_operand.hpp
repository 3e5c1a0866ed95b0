#pragma once

#include <cstddef>
#include <functional>

#include "matmul/operand.hpp"

namespace fewbits::detail {

/// Calls `multiply` with a b that is cast late, and again if a guessed scale was wrong. False if
/// that is not for this product of `rows` rows, or if a value needs more than rounding: then
/// whatever `multiply` wrote is void.
bool multiply_casting_late(std::size_t rows, const Operand& b, const NumberType& type,
                           const Accumulator& accumulator,
                           const std::function<void(const StoredOperand&)>& multiply);

}  // namespace fewbits::detail
