#include "trial/sr_check.hpp"

#include <cmath>
#include <memory>

#include "cast/definition.hpp"
#include "cast/draws/stochastic_names.hpp"
#include "command.hpp"
#include "core/fail.hpp"
#include "report/trials.hpp"

namespace fewbits::cli {
namespace {

constexpr std::int64_t kMostCopies = std::int64_t{1} << 32;

// Whether each choice rounds the input to fp16 first.
constexpr detail::Names<bool, 2> kInputTypes{{{"float", false}, {"half", true}}};
constexpr detail::Names<bool, 3> kCalcTypes{{{"AUTO", false}, {"FP32", false}, {"FP16", true}}};

// The names and defaults are those of popfloat's test program.
struct SrCheckSettings {
  double value = 0.1;
  std::int64_t size = 1024;
  std::int64_t man = 10;
  std::int64_t exp = 5;
  std::int64_t bias = 15;
  std::optional<bool> denorms;
  std::optional<bool> infs_and_nans;
  std::optional<bool> nanoo;
  std::string density = "Uniform";
  std::int64_t bits = 23;
  Stochastic noise;
  std::string in_type = "float";
  std::string calc_type = "AUTO";
  std::int64_t seed = 12352345;
  std::int64_t seed_modifier = 785439;
  std::optional<double> expected;
  std::optional<std::string> json;
};

template <class Integer>
Integer within(std::int64_t value, std::string_view flag, std::int64_t least, std::int64_t most) {
  if (value < least || value > most) {
    detail::fail("{} must be from {} to {}, not {}", flag, least, most, value);
  }
  return static_cast<Integer>(value);
}

float input_value(const SrCheckSettings& settings) {
  const bool half_input = detail::parse_name(kInputTypes, settings.in_type, "input type");
  const bool half_calc = detail::parse_name(kCalcTypes, settings.calc_type, "calculation type");
  const auto rounded = [](const Format& format, double value) {
    return detail::round_value(detail::make_plan(format, Round::nearest_even, Overflow::ieee),
                               value);
  };
  const Format stored = half_input ? Format::fp16() : Format::fp32();
  const Format calculated = half_input || half_calc ? Format::fp16() : Format::fp32();
  const float value = rounded(calculated, rounded(stored, settings.value));
  if (!std::isfinite(value)) {
    detail::fail("--input-value must be finite in {}, not {}", calculated.to_string(),
                 settings.value);
  }
  return value;
}

detail::SrCheck check_of(const SrCheckSettings& settings) {
  Stochastic rounding = settings.noise;
  rounding.seed = within<std::uint64_t>(settings.seed, "--seed", 0, UINT32_MAX) |
                  within<std::uint64_t>(settings.seed_modifier, "--seed-modifier", 0, UINT32_MAX)
                      << 32;
  rounding.bits = within<int>(settings.bits, "--number-sr-bits", 1, 32);
  rounding.density = detail::parse_name(detail::kDensityNames, settings.density, "noise density");
  const FormatOptions options{
      .bias = within<int>(settings.bias, "--bias", -1000, 1000),
      .subnormals = settings.denorms.value_or(true),
      .specials = settings.infs_and_nans.value_or(true) ? Specials::ieee : Specials::none};
  return {.format = Format(within<int>(settings.exp, "--exp", 0, 8),
                           within<int>(settings.man, "--man", 0, 23), options),
          .rounding = rounding,
          .nan_on_overflow = settings.nanoo.value_or(true),
          .value = input_value(settings),
          .count = within<std::uint64_t>(settings.size, "--input-size", 1, kMostCopies),
          .expected = settings.expected};
}

Exit run_check(const SrCheckSettings& settings, Outputs& outputs) {
  const detail::SrCheck check = check_of(settings);
  const detail::SrCheckResult result = detail::run_sr_check(check);
  outputs.report(detail::sr_check_report(check, result), settings.json);
  return result.passed() ? Exit::success : Exit::check_failed;
}

}  // namespace

Command sr_check_command() {
  const auto s = std::make_shared<SrCheckSettings>();
  return {"sr-check",
          "Compare measured with predicted stochastic rounding",
          {{"--input-value", &s->value, "The value to round"},
           {"--input-size", &s->size, "How many copies to round, at most 2^32"},
           {"--man", &s->man, "Fraction bits"},
           {"--exp", &s->exp, "Exponent bits"},
           {"--bias", &s->bias, "Exponent bias"},
           {"--enable-denorms", &s->denorms, "Whether the format has subnormals (true)"},
           {"--enable-infs-and-nans", &s->infs_and_nans, "Whether it has Inf and NaN (true)"},
           {"--enable-nanoo-mode", &s->nanoo, "NaN on overflow, instead of saturation (true)"},
           {"--sr-noise-density", &s->density,
            "Uniform, Bernoulli, or Normal, Laplace, Logistic or LogitNormal, which may start "
            "with Truncated"},
           {"--number-sr-bits", &s->bits, "Random bits, 1 to 32"},
           {"--sr-noise-min", &s->noise.low, "The noise's lower limit (its whole range)"},
           {"--sr-noise-max", &s->noise.high, "The noise's upper limit (its whole range)"},
           {"--sr-noise-offset", &s->noise.loc, "The noise's location"},
           {"--sr-noise-scale", &s->noise.spread, "The noise's scale"},
           {"--sr-prob-truncate", &s->noise.p_down, "Bernoulli's chance of going toward zero"},
           {"--in-type", &s->in_type, "float, or half to round the input to fp16 first"},
           {"--calc-type", &s->calc_type, "AUTO or FP32, or FP16 to round the input to fp16 first"},
           {"--seed", &s->seed, "The low 32 bits of the seed"},
           {"--seed-modifier", &s->seed_modifier, "The high 32 bits of the seed"},
           {"--expect", &s->expected, "Test against this share, instead of the predicted one"},
           json_argument(s->json)},
          [s](Outputs& outputs) { return run_check(*s, outputs); }};
}

}  // namespace fewbits::cli
