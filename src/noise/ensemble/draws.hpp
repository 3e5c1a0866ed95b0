#pragma once

#include <bit>

#include "graph/builder.hpp"

namespace fewbits::detail::diagnosis {

/// From -1 to 1. Equal values get equal draws, as they get equal errors on a device.
inline double draw_for(double value, std::uint64_t seed) {
  const std::uint64_t bits = mixed(std::bit_cast<std::uint64_t>(value) ^ seed);
  return static_cast<double>(static_cast<std::int32_t>(bits >> 32)) * 0x1p-31;
}

/// The same, nearly normal and with a variance of 1.
inline double normal_draw_for(double value, std::uint64_t seed) {
  const std::uint64_t bits = mixed(std::bit_cast<std::uint64_t>(value) ^ seed);
  double sum = 0;
  for (int shift = 0; shift < 48; shift += 16) sum += static_cast<std::int16_t>(bits >> shift);
  return sum * 0x1p-15;
}

/// From -1/2 to 1/2, for one device. Each team of devices has one from each equal part.
double offset_for(std::size_t member, std::uint64_t seed);

/// Rounds on a grid that is shifted by `offset` steps: a device that scales its values before it
/// rounds them is as healthy as one that does not.
struct ShiftedRounding {
  Precision precision;
  double offset;
  double loudness = 1;     ///< A factor on the errors.
  bool is_forced = false;  ///< Values on the usual grid move too, unless they are zero.

  Value operator()(const Value& values) const;
};

}  // namespace fewbits::detail::diagnosis
