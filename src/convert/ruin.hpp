#pragma once

#include <optional>
#include <string>

#include "fewbits/number_type.hpp"
#include "measure/statistics.hpp"

// Telling a cast that destroys a tensor from one that rounds it. The texts are clauses about it.
namespace fewbits::detail {

/// An rms error past this share of the values' own rms leaves little of them. Rounding to nearest
/// within a format's range errs by at most a third, even with no fraction bits.
inline constexpr double kRuinousError = 0.5;

/// If a type with a fixed scale has no room for a tensor's largest finite magnitude, how so.
std::optional<std::string> outside_range(const NumberType& type, double largest);

/// If the error of a cast is ruinous, what it did.
std::optional<std::string> ruin_of(const ValueStatistics& values, const CastDamage& damage);

}  // namespace fewbits::detail
