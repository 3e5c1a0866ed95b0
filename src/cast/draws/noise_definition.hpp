#pragma once

// The definition of stochastic rounding with shaped noise.

#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

#include "cast/definition.hpp"
#include "cast/draws/noise.hpp"

namespace fewbits::detail {
namespace shaped {

using Real = double;
using Flag = bool;
using Word = std::uint64_t;

FEWBITS_PORTABLE Real real(double value) { return value; }
FEWBITS_PORTABLE Word word(Word value) { return value; }
FEWBITS_PORTABLE Word bits_of(Real value) { return std::bit_cast<Word>(value); }
FEWBITS_PORTABLE Real values_of(Word bits) { return std::bit_cast<Real>(bits); }
FEWBITS_PORTABLE Real choose(Flag flag, Real yes, Real no) { return flag ? yes : no; }

#define FEWBITS_FORMULA FEWBITS_PORTABLE
#include "cast/draws/noise_formulas.inc"
#undef FEWBITS_FORMULA

}  // namespace shaped

/// `encode_value`, with `noise` in place of the plain stochastic rule.
FEWBITS_PORTABLE std::uint32_t encode_shaped(const CastPlan& plan, const ShapedNoise& noise,
                                             double value, std::uint32_t word) {
  return encode_choosing(plan, value, [&](const Position& at) {
    const double cut =
        static_cast<double>(cut_fraction(plan, at.fraction)) * two_to_the(-plan.random_bits);
    return !(word * two_to_the(-32) < shaped::chance_toward_zero(noise, cut, at.fraction > 0));
  });
}

}  // namespace fewbits::detail
