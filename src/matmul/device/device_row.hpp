#pragma once

#include <cstddef>
#include <cstdint>

namespace fewbits::detail {

/// The structure of one step.
enum class Unit : std::uint8_t {
  nvidia,      ///< The products and c are aligned together, cut and added.
  mma_sync,    ///< Two `nvidia` steps on half of the products each, then an IEEE addition of c.
  mi300,       ///< The products are summed first, and c joins afterwards.
  mi300_fp8,   ///< As `mi300`, with even and odd k summed separately.
  rdna3,       ///< Terms that oppose c are added as ones' complements.
  mx,          ///< As `nvidia`, with the products shifted by their block's two scales.
  fp4_groups,  ///< Groups of products are summed exactly and scaled, then aligned with c.
};

/// Lower than the label of any term.
inline constexpr int kNoFloor = -1000;
/// Of the steps that label each product.
inline constexpr int kLongestStep = 32;
/// Products that share their scales in every block-scaled step.
inline constexpr std::size_t kGroupLength = 16;
/// Of `fp4_groups`.
inline constexpr std::size_t kGroupsInStep = 4;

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
  int scale_min_exponent = 0;  ///< The least label of a block's scale.

  [[nodiscard]] constexpr bool takes_scales() const {
    return unit == Unit::mx || unit == Unit::fp4_groups;
  }
};

}  // namespace fewbits::detail
