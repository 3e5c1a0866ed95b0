#pragma once

#include <cstdint>

namespace fewbits::detail {

/// The structure of one step.
enum class Unit : std::uint8_t {
  nvidia,     ///< The products and c are aligned together, cut and added.
  mma_sync,   ///< Two `nvidia` steps on half of the products each, then an IEEE addition of c.
  mi300,      ///< The products are summed first, and c joins afterwards.
  mi300_fp8,  ///< As `mi300`, with even and odd k summed separately.
};

/// Lower than the label of any term.
inline constexpr int kNoFloor = -1000;
inline constexpr int kLongestStep = 32;

/// Everything that decides one step of a device on two operand formats. Plain data.
struct DeviceRow {
  Unit unit = Unit::nvidia;
  int length = 0;              ///< L: products in a step.
  int fraction_bits = 0;       ///< F: terms are cut to multiples of 2^(E - F).
  int result_bits = 23;        ///< P: fraction bits of a step's result.
  bool nearest_even = false;   ///< How the result is rounded; otherwise toward zero.
  bool half_partials = false;  ///< c and the result are fp16.
  int floor = kNoFloor;        ///< The least E.
  int a_min_exponent = 0;      ///< The least label of a nonzero element of a.
  int b_min_exponent = 0;
  int a_man = 0;  ///< Fraction bits of an element of a.
  int b_man = 0;
};

}  // namespace fewbits::detail
