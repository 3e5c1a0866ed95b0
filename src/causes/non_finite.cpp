#include "causes/explainers.hpp"

namespace fewbits::detail::diagnosis {

Explanations explain_by_non_finite(const Probe& probe) {
  const Assessment& whole = probe.whole;
  std::size_t swallowed = 0;
  std::size_t made = 0;
  bool has_nan = false;
  const Mask wrong = tabulate<std::uint8_t>(whole.actual, [&](std::size_t i) {
    return whole.judgement.marked[i] != 0 &&
           !(std::isfinite(whole.actual[i]) && std::isfinite(whole.expected.value[i]));
  });
  for (std::size_t i = 0; i < wrong.size(); ++i) {
    if (wrong[i] == 0) continue;
    const bool is_swallowed = !std::isfinite(whole.expected.value[i]);
    ++(is_swallowed ? swallowed : made);
    has_nan = has_nan || std::isnan(is_swallowed ? whole.expected.value[i] : whole.actual[i]);
  }
  // A product of finite values makes no NaN: one in its result is memory that was never written.
  if (swallowed + made == 0 || (swallowed == 0 && probe.is_lone()) || !passes_without(whole, wrong))
    return {};
  const char* kind = has_nan ? "NaN" : "Inf";
  const std::string where = pattern_of(whole, wrong).description;
  return {explanation_at(
      probe, probe.last, Cause::non_finite,
      swallowed > 0
          ? fmt::format("the inputs give {} in {}, which the result does not have", kind, where)
          : fmt::format("the result has {} in {}, which does not follow from the inputs", kind,
                        where))};
}

}  // namespace fewbits::detail::diagnosis
