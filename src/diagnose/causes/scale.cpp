#include "diagnose/causes/causes.hpp"
#include "fewbits/cast.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool is_fp8(const Format& format) { return format.bits() == 8 && format.exp() > 1; }

/// What else has that effect.
std::string hint(const Node& node, double factor) {
  if (node.op != Op::matmul) return {};
  std::string text;
  const double a = node.operands[0].type.scale;
  const double b = node.operands[1].type.scale;
  const auto near = [&](double other) { return std::abs(factor / other - 1) < 1e-3; };
  if (a * b != 1 && near(1 / (a * b))) {
    text = "the operands' scales were not applied";
  } else if ((a != 1 && near(1 / a)) || (b != 1 && near(1 / b))) {
    text = "one operand's scale was not applied";
  }
  const bool fp8 = is_fp8(node.operand_format(0)) || is_fp8(node.operand_format(1));
  if (fp8 && (factor == 2 || factor == 4 || factor == 0.5 || factor == 0.25)) {
    text += text.empty() ? "" : ", or ";
    text += factor < 1 ? "FP8 fn codes were read as fnuz"
                       : "FP8 fnuz codes were read as fn (the reverse of reading fn as fnuz)";
  }
  return text.empty() ? text : fmt::format(" (as if {})", text);
}

void add_tensor_factor(const Probe& probe, bool after_bias, Hypotheses& out) {
  const Node& node = probe.node();
  const auto scaled = [after_bias](double factor, double error = 0) -> Change {
    return [=](Node& changed) {
      changed.factors = {.all = factor, .after_bias = after_bias, .error = error};
    };
  };
  // Of equal fits, a factor on the sum of a product is the likeliest.
  const double rarity = node.op != Op::matmul ? 0.4 : (after_bias ? 0.2 : 0);
  const auto add = [&](double factor, double error, double parameters) {
    const char* what =
        !node.has_bias() ? "the result" : (after_bias ? "the result, bias included," : "the sum");
    out.push_back(
        {Cause::scale,
         fmt::format("{} is multiplied by {}{}", what, number_text(factor), hint(node, factor)),
         scaled(factor, error), parameters + rarity});
  };
  const Fitted fitted =
      probe.fit(1, probe.at_last() ? 1 : 5, [&](double factor) { return scaled(factor); });
  const double size = std::abs(fitted.value);
  if (!std::isfinite(size) || fitted.value == 1) return;
  if (size < fitted.error || size < 1e-9) add(0, 0, 0.5);
  if (size == 0) return;
  const double power = std::copysign(std::exp2(std::round(std::log2(size))), fitted.value);
  if (power != 1 && std::abs(fitted.value / power - 1) < 0.1) add(power, 0, 0.5);
  add(fitted.value, 2 * fitted.error / size, 2);
}

/// With the NaNs that go with it, which a factor alone would not explain.
void add_misread_codes(const Node& node, Hypotheses& out) {
  if (node.op != Op::matmul) return;
  for (const Indices& slots : {Indices{0}, Indices{1}, Indices{0, 1}}) {
    const Format& format = node.operand_format(slots[0]);
    if (!is_fp8(format) || !is_fp8(node.operand_format(slots.back()))) continue;
    const Operands chosen{slots.size() == 2 ? "both operands" : node.inputs[slots[0]].name, slots};
    const bool fn = format.has_negative_zero();
    out.push_back(
        {Cause::scale,
         fmt::format("the FP8 codes of {} are read as {}, which {} their values and makes {} a NaN",
                     chosen.name, fn ? "fnuz" : "fn instead of fnuz", fn ? "halves" : "doubles",
                     fn ? "-0" : "the largest"),
         chosen.changing([](Cast& cast) { cast.misread = true; }), 1});
  }
}

/// An operand's real values if its float32 scales were left out, or first rounded to a format.
Floats with_other_scales(const Input& input, const std::optional<Format>& rounded_to) {
  const Quantized& given = *input.codes;
  if (!rounded_to) return to_floats(Quantized(given.codes(), given.format()), input.values.columns);
  const Tensor scales = Tensor::copy_of(given.scales());
  quantize(scales, scales, *rounded_to);
  return to_floats(Quantized(given.codes(), given.format(), scales,
                             {.block = given.block(), .tensor_scale = given.tensor_scale()}),
                   input.values.columns);
}

/// Free factors cannot stand in for these where both operands have many scales.
void add_mishandled_scales(const Node& node, Hypotheses& out) {
  const auto has_many = [&](std::size_t slot) {
    const std::optional<Quantized>& codes = node.inputs[slot].codes;
    return codes && codes->scales().size() > 1 && codes->scale_format() == Format::fp32();
  };
  if (node.op != Op::matmul) return;
  for (const Indices& slots : {Indices{0}, Indices{1}, Indices{0, 1}}) {
    if (!std::ranges::all_of(slots, has_many)) continue;
    for (const std::optional<Format>& format : {std::optional<Format>{}, {Format::bf16()}}) {
      out.push_back({Cause::scale,
                     fmt::format("the scales of {} are {}",
                                 slots.size() == 2 ? "both operands" : node.inputs[slots[0]].name,
                                 format ? "rounded to bf16" : "not applied"),
                     [=](Node& changed) {
                       for (const std::size_t slot : slots) {
                         Input& input = changed.inputs[slot];
                         input.values = with_other_scales(input, format);
                         input.codes.reset();
                       }
                     }});
    }
  }
}

void add_scale_rules(const Node& node, Hypotheses& out) {
  const auto is_mx = [](const Cast& cast) {
    return cast.type.has_coded_scales() && cast.type.scales_exactly();
  };
  if (!is_mx(node.output) && !is_mx(node.operands[0]) && !is_mx(node.operands[1])) return;
  for (const auto& [name, rule] : {std::pair{"ceil", ScaleRule::ceil},
                                   {"even", ScaleRule::even},
                                   {"rceil", ScaleRule::rceil}}) {
    out.push_back(
        {Cause::scale, fmt::format("the MX scales follow the rule {} instead of floor", name),
         [chosen = rule](Node& changed) {
           for (Cast* cast : {&changed.operands[0], &changed.operands[1], &changed.output}) {
             if (cast->type.has_coded_scales() && cast->type.scales_exactly())
               cast->scale_rule = chosen;
           }
         }});
  }
}

}  // namespace

Hypotheses propose_scale(const Probe& probe) {
  Hypotheses out;
  add_tensor_factor(probe, false, out);
  if (probe.node().has_bias()) add_tensor_factor(probe, true, out);
  add_misread_codes(probe.node(), out);
  add_mishandled_scales(probe.node(), out);
  add_scale_rules(probe.node(), out);
  return out;
}

}  // namespace fewbits::detail::diagnosis
