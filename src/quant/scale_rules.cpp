#include "quant/scale_rules.hpp"

#include "cast/caster.hpp"
#include "core/fail.hpp"
#include "format/ggml.hpp"

namespace fewbits::detail {

BlockRule make_block_rule(const NumberType& type, double largest_finite) {
  if (is_ggml_type(type)) fail("{} is cast only on the CPU", type.to_string());
  const Format& element = type.format;
  BlockRule rule{.rule = type.rule_for_scales(),
                 .format = type.levels.at(0).format,
                 .target = element.reach()};
  rule.strict = !rule.is_coded() && needs_strict_scale(Caster(type).plan());
  if (rule.is_nvfp4()) {
    constexpr float kRange = 6 * 448;
    rule.tensor_scale = scale_to_fit(largest_finite, kRange);
    if (rule.multiplies() && largest_finite != 0) {
      const auto largest = static_cast<float>(std::fmin(largest_finite, FLT_MAX));
      const float inverse = std::fmin(kRange / largest, FLT_MAX);
      rule.tensor_scale = 1 / inverse;
      rule.to_block_scale = inverse * (1.0F / 6);
    }
    return rule;
  }
  constexpr std::uint64_t kFraction = (std::uint64_t{1} << 52) - 1;
  rule.top_exponent = std::ilogb(rule.target);
  const int fraction_bits =
      std::min(element.man(), rule.top_exponent - (element.min_exponent() - element.man()));
  if (rule.rule == ScaleRule::ceil) rule.carry = kFraction;
  if (rule.rule == ScaleRule::even) rule.carry = std::uint64_t{1} << (51 - fraction_bits);
  if (rule.rule == ScaleRule::rceil) {
    rule.carry = kFraction - (std::bit_cast<std::uint64_t>(rule.target) & kFraction);
  }
  return rule;
}

}  // namespace fewbits::detail
