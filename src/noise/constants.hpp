#pragma once

#include <cstddef>

namespace fewbits::detail::diagnosis {

// What decides between rounding and a fault. "Calibrated" ones are held against healthy and faulty
// populations by `make calibrate`, which prints how near the healthy runs come to them.

/// Standard deviations that chance never reaches: for a normal error, 1 element in 10^10.
inline constexpr double kReach = 6.5;

/// Simulated devices. With one offset from each of 24 equal parts of a step, the variance of a
/// single rounding is right within a few percent.
inline constexpr std::size_t kMembers = 24;
/// Before an alarm, there are this many times as many: the tails of Student's t are then nearly
/// those of a normal error.
inline constexpr std::size_t kThoroughTeams = 4;
/// Pairs of runs in which every value within reach of a boundary crosses it, in one or the other.
inline constexpr std::size_t kWildPairs = 3;
/// One crossing moves a result by at most 1.5 times the root mean square of those runs. Two that
/// coincide are the most that a rare one can be expected to meet.
inline constexpr double kWildReach = 3;
/// Before an alarm, a team with errors this many times as large finds the tails that a kink or an
/// exponential makes. The largest of 24 is near 2.2 deviations, so that 0.75 of it is near `kReach`
/// where all is linear.
inline constexpr double kLoudness = 4;
inline constexpr double kLoudReach = 0.75;

/// The relative error of a GPU's fast exp, division and root, by NVIDIA's PTX manual: 2 ULP.
inline constexpr double kFastError = 0x1p-22;
/// That of `tanh.approx`, by the same manual.
inline constexpr double kFastTanhError = 0x1p-11;
/// That of a float32 tanh or erf and the few steps around it. Calibrated.
inline constexpr double kActivationError = 0x1p-21;
/// The digits that an unknown float32 algorithm is trusted with. Calibrated.
inline constexpr int kOpaqueDigits = 19;
/// A value this near a boundary may fall on either side, where a device multiplies by the
/// reciprocal of a scale: one float32 step for the reciprocal, and a half for the product.
inline constexpr double kTieDoubt = 0x1.8p-23;

/// A bet on healthy errors wins e^12 times its stake once in 160,000 times, at the very most.
inline constexpr double kEnoughEvidence = 12;
/// Room for what the formulas for a lone product leave out, as a factor on the variance.
/// Calibrated.
inline constexpr double kModelMargin = 1.25;
/// The same for simulated devices. A sum of two 16-bit values is exact or a tie, and so has 1.5
/// times the variance of other roundings; the rest is calibrated.
inline constexpr double kEnsembleMargin = 2;
/// The mean square of a group of errors fails this many of its own deviations above the margin. If
/// the group is in truth one normal error, that is at 5.8 deviations of it.
inline constexpr double kGroupReach = 22;
/// The errors follow a direction if they do so by this many deviations. Student's t with 23 degrees
/// of freedom passes it once in 10^7 times, and a check tries about a hundred directions.
inline constexpr double kDirectionReach = 7.5;

}  // namespace fewbits::detail::diagnosis
