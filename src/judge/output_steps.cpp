#include "judge/output_steps.hpp"

namespace fewbits::detail::diagnosis {

OutputSteps::OutputSteps(const Expectation& expected) : inf_may_be_nan_(expected.inf_may_be_nan) {
  if (!expected.output) return;
  const Cast& output = *expected.output;
  const NumberType& type = output.type;
  const Format& format = type.format;
  eps_ = format.eps();
  scale_ = type.scale;
  blur_ = output.scales_exactly() ? 0 : 0x1p-21;
  inverse_scale_ = (1 + blur_) / scale_;
  smallest_normal_ = format.smallest_normal();
  const bool flushes = !format.subnormals() || output.flush != Flush::never;
  lowest_step_ = scale_ * (flushes ? 2 * smallest_normal_ : format.smallest_subnormal());
  largest_ = std::min(format.max() * scale_ * (1 - blur_), output.limit);
  holds_nan_ = format.has_nan();
  holds_inf_ = format.has_inf();
  may_overflow_ = type.overflow_policy() != Overflow::saturate && output.limit == kInfinity;
  // Devices differ, so saturation is healthy unless the case rules it out.
  const auto* mode = std::get_if<Round>(&type.rounding);
  const bool nearest =
      mode != nullptr && (*mode == Round::nearest_even || *mode == Round::nearest_away);
  may_saturate_ = !may_overflow_ || !type.overflow || *type.overflow == Overflow::propagate ||
                  !holds_nan_ || !nearest;

  if (nearest) {
    share_above_ = share_below_ = 0.5;
  } else if (mode == nullptr || *mode == Round::odd) {
    share_above_ = share_below_ = 1;
  } else {
    (*mode == Round::toward_zero ? share_outward_
                                 : (*mode == Round::down ? share_above_ : share_below_)) = 1;
  }
}

Residual OutputSteps::at_range_end(double actual, double value, const Noise& noise) const {
  if (noise.is_only_finite() && !std::isfinite(actual)) return {kInfinity, kInfinity, 1};
  if (!noise.bounded() || (std::isnan(value) && !holds_nan_)) return {.judged = false};
  const double spacing = std::isfinite(value) ? step(value) : 0;
  const double expected = spacing / 2 + noise.sd + noise.slack;
  const Residual right{0, 0, expected};
  const Residual wrong{kInfinity, kInfinity, expected};
  const bool same_sign = std::isnan(actual) || std::isnan(value) || (actual < 0) == (value < 0);
  if (!std::isfinite(value)) {
    // A NaN may come of Inf - Inf, which another order does not meet.
    if (std::isnan(value)) return std::isfinite(actual) ? wrong : right;
    if (std::isnan(actual)) return inf_may_be_nan_ || !holds_inf_ ? right : wrong;
    return same_sign && std::abs(actual) >= largest_ ? right : wrong;
  }
  if (!std::isfinite(actual)) {
    const bool in_reach = std::abs(value) + noise.reach + noise.slack > largest_;
    return may_overflow_ && in_reach && same_sign ? right : wrong;
  }
  const bool beyond = same_sign && std::abs(value) >= std::abs(actual);
  if (beyond && may_saturate_ && std::abs(actual) <= largest_ * (1 + 4 * blur_)) return right;
  const double error = std::abs(actual - value);
  const double share = std::max({share_above_, share_below_, share_outward_});
  return {error, std::max(0.0, error - share * step(actual) - noise.slack), expected};
}

}  // namespace fewbits::detail::diagnosis
