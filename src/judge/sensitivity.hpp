#pragma once

#include "fewbits/diagnose.hpp"
#include "judge/assess.hpp"

namespace fewbits::detail::diagnosis {

/// The smallest faults that would have shown. Its scale error is at most `must_see` if an error of
/// that size would.
BlindSpot blind_spot(const Assessment& assessment, double must_see);

NoiseMap noise_map(const Floats& ratios);
NoiseHistogram noise_histogram(const Assessment& assessment);

}  // namespace fewbits::detail::diagnosis
