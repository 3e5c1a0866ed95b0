#pragma once

#include "noise/analytic/sum_noise.hpp"

namespace fewbits::detail::diagnosis {

/// The accumulator's noise in `sums` = a · b, in any order.
Grid<Noise> accumulator_noise(const SumRules& summation, const Terms& terms, const Doubles& sums,
                              Effort effort, double leeway = 0);

/// The sums that the accumulator really makes, in ascending and, if the operands allow it,
/// descending order of k. There are none if it cannot be run on these terms.
std::vector<Floats> simulate_orders(const SumRules& summation, const Terms& terms);

/// Adds what an operand brings whose values may each be off by `doubt`, or not.
void add_tie_noise(const Grid<Noise>& noise, const Floats& doubt, const Floats& other, bool is_b);

}  // namespace fewbits::detail::diagnosis
