#include "noise/ties.hpp"

#include "noise/constants.hpp"

namespace fewbits::detail::diagnosis {

bool has_doubtful_ties(const Node& node) {
  if (!node.is_bound() || node.rounding->is_stochastic()) return false;
  const Cast& cast = *node.rounding;
  const bool is_wide = node.inputs.empty() || node.inputs[0]->digits.man > Precision{}.man;
  return !cast.scales_exactly() || (is_wide && cast.format() != Format::fp32());
}

std::pair<Value, Value> tie_sides(const Value& values, const Cast& cast) {
  const Value centre = cast_value(values, cast);
  const auto side = [&](double factor) {
    const auto nudge = [=](const double* x, const double* y, double* out, std::size_t count) {
      // What the cast leaves alone stays, and with it the values that set the scales.
      for (std::size_t i = 0; i < count; ++i)
        out[i] = std::abs(x[i] - y[i]) <= 4 * kTieDoubt * std::abs(x[i]) ? x[i] : x[i] * factor;
    };
    return cast_value(map_runs(values.shape, nudge, values, centre), cast);
  };
  // Twice, since the scale is itself rounded.
  return {side(1 - 2 * kTieDoubt), side(1 + 2 * kTieDoubt)};
}

}  // namespace fewbits::detail::diagnosis
