#include "noise/ensemble/draws.hpp"

#include "graph/ops/elementwise.hpp"
#include "noise/constants.hpp"

namespace fewbits::detail::diagnosis {
namespace {

FEWBITS_WIDE_LOOPS void round_shifted(const ShiftedRounding how, const double* x,
                                      double* __restrict out, std::size_t count) {
  constexpr double kShift = 0x1.8p52;
  constexpr std::uint64_t kExponent = 0x7FF0000000000000;
  const double eps = std::ldexp(1, -how.precision.man);
  const double least = std::ldexp(1, how.precision.min_exponent);
  const double stays = how.is_forced ? -1 : 0;
  for (std::size_t i = 0; i < count; ++i) {
    const double power = std::bit_cast<double>(std::bit_cast<std::uint64_t>(x[i]) & kExponent);
    const double step = pick_if(power > least, power, least) * eps;
    const double steps = x[i] * std::bit_cast<double>((std::uint64_t{2046} << 52) -
                                                      std::bit_cast<std::uint64_t>(step));
    const double plain = steps + kShift - kShift - steps;
    const double moved = steps + how.offset;
    double error = moved + kShift - kShift - moved;
    // Sums of narrow values are often ties, whose error is the largest that there is. Ties of
    // different values go their own ways, as they do to even.
    const double turns = steps * how.offset;
    error =
        pick_if(std::abs(plain) == 0.5, std::copysign(0.5, turns + kShift - kShift - turns), error);
    // No shift moves zero, or what underflows.
    error = pick_if((std::abs(steps) < 1) | (std::abs(plain) == stays), plain, error);
    out[i] = pick_if(power < kInfinity, x[i] + error * step * how.loudness, x[i]);
  }
}

}  // namespace

double offset_for(std::size_t member, std::uint64_t seed) {
  const std::size_t first = member - member % kMembers;
  const auto ticket = [&](std::size_t each) {
    return mixed(seed + 0x9E3779B97F4A7C15 * (each + 1));
  };
  std::size_t rank = 0;
  for (std::size_t other = first; other < first + kMembers; ++other)
    rank += static_cast<std::size_t>(ticket(other) < ticket(member));
  const double within = static_cast<double>(ticket(member) & 0xFFFF) * 0x1p-16;
  return (static_cast<double>(rank) + within) / kMembers - 0.5;
}

Value ShiftedRounding::operator()(const Value& values) const {
  const auto run = [this](const double* x, double* out, std::size_t count) {
    round_shifted(*this, x, out, count);
  };
  return map_runs(values.shape, run, values);
}

}  // namespace fewbits::detail::diagnosis
