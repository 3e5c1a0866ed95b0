#include "causes/edits.hpp"
#include "fewbits/cast.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool is_fp8(const Format& format) {
  return format.is_floating() && format.bits() == 8 && format.exp() > 1;
}

/// What else has that effect.
std::string hint(const Node& node, double factor) {
  if (!node.is("product")) return {};
  std::string text;
  const auto& [first, second] = node.summation->operands;
  const double a = first.type.scale;
  const double b = second.type.scale;
  const auto near = [&](double other) { return std::abs(factor / other - 1) < 1e-3; };
  if (a * b != 1 && near(1 / (a * b))) {
    text = "the operands' scales were not applied";
  } else if ((a != 1 && near(1 / a)) || (b != 1 && near(1 / b))) {
    text = "one operand's scale was not applied";
  }
  const bool fp8 = is_fp8(first.format()) || is_fp8(second.format());
  if (fp8 && (factor == 2 || factor == 4 || factor == 0.5 || factor == 0.25)) {
    text += text.empty() ? "" : ", or ";
    text += factor < 1 ? "FP8 fn codes were read as fnuz"
                       : "FP8 fnuz codes were read as fn (the reverse of reading fn as fnuz)";
  }
  return text.empty() ? text : fmt::format(" (as if {})", text);
}

void add_tensor_factor(const Probe& probe, const Ref& node, bool with_bias, Hypotheses& out) {
  const bool is_product = node->is("product");
  const auto scaled = [&](double factor) {
    if (!is_product) return replaced(probe.graph, node, combined("mul", node, factor));
    // On the operands, which leaves a lone product its own noise model.
    return with_changed(probe.graph, {node}, [&](Node& copy) {
      copy.inputs[0] = combined("mul", copy.inputs[0], factor);
      if (with_bias) copy.inputs[2] = combined("mul", copy.inputs[2], factor);
    });
  };
  // Of equal fits, a factor on the sum of a product is the likeliest.
  const double rarity = !is_product ? 0.4 : (with_bias ? 0.2 : 0);
  const bool is_inner = node != probe.last && !node->origin->source.empty();
  const std::string step = is_inner && node->inputs.size() < 3 ? " of " + node->origin->op : "";
  const auto add = [&](double factor, double error, double parameters) {
    const bool has_bias = is_product && node->inputs.size() > 2;
    const char* what = node->is("sum") || (has_bias && !with_bias)
                           ? "the sum"
                           : (has_bias ? "the result, bias included," : "the result");
    out.push_back({Cause::scale,
                   fmt::format("{}{} is multiplied by {}{}", what, step, number_text(factor),
                               hint(*node, factor)),
                   scaled(factor), parameters + rarity});
    out.back().graph.leeway = error;
  };
  const Fitted fitted = probe.fit(1, node == probe.last || probe.whole.passed() ? 1 : 5, scaled);
  const double size = std::abs(fitted.value);
  if (!std::isfinite(size) || fitted.value == 1) return;
  if (size < fitted.error || size < 1e-9) add(0, 0, 0.5);
  if (size == 0) return;
  const double power = std::copysign(std::exp2(std::round(std::log2(size))), fitted.value);
  if (power != 1 && std::abs(fitted.value / power - 1) < 0.1) add(power, 0, 0.5);
  add(fitted.value, probe.is_lone() ? 2 * fitted.error / size : 0, 2);
}

Hypotheses propose_factor(const Probe& probe, const Ref& node) {
  const bool ends_stage = !node->name.empty() && node->origin && node->origin->source.empty() &&
                          node->op->family > Family::movement;
  if (!node->summation && node != probe.last && !ends_stage) return {};
  Hypotheses out;
  add_tensor_factor(probe, node, false, out);
  if (node->is("product") && node->inputs.size() > 2) add_tensor_factor(probe, node, true, out);
  return out;
}

/// The judge has tested the direction of the result's own scale.
Hypotheses propose_inner_factor(const Probe& probe, const Ref& node) {
  Hypotheses out;
  if (node->is("product") && node != probe.last) add_tensor_factor(probe, node, false, out);
  return out;
}

std::string name_of_both(const Operands& chosen) {
  return chosen.casts.size() == 2 ? "both operands" : chosen.name;
}

/// With the NaNs that go with it, which a factor alone would not explain.
Hypotheses propose_misread_codes(const Probe& probe, const Ref& node) {
  const auto format_of = [](const Ref& cast) {
    const Ref leaf = coded_leaf(cast);
    return leaf ? leaf->codes->format() : cast->rounding->format();
  };
  Hypotheses out;
  for (const Operands& chosen : operand_choices(*node, true)) {
    if (!std::ranges::all_of(chosen.casts, is_fp8, format_of)) continue;
    const bool fn = format_of(chosen.casts[0]).has_negative_zero();
    out.push_back(
        {Cause::scale,
         fmt::format("the FP8 codes of {} are read as {}, which {} their values and makes {} a NaN",
                     name_of_both(chosen), fn ? "fnuz" : "fn instead of fnuz",
                     fn ? "halves" : "doubles", fn ? "-0" : "the largest"),
         chosen.changing(probe.graph, [](Cast& cast) { cast.misread = true; }), 1});
  }
  return out;
}

/// An operand's real values if its float32 scales were left out, or first rounded to a format.
Value with_other_scales(const Quantized& given, const std::optional<Format>& rounded_to) {
  if (!rounded_to) return Quantized(given.codes(), given.format()).dequantize();
  const Tensor scales = Tensor::copy_of(given.scales());
  quantize(scales, scales, *rounded_to);
  return Quantized(given.codes(), given.format(), scales,
                   {.block = given.block(), .tensor_scale = given.tensor_scale()})
      .dequantize();
}

/// Free factors cannot stand in for these where both operands have many scales.
Hypotheses propose_mishandled_scales(const Probe& probe, const Ref& node) {
  const auto has_many = [](const Ref& leaf) {
    return leaf && leaf->codes->scales().size() > 1 &&
           leaf->codes->scale_format() == Format::fp32() &&
           !leaf->codes->level(Level::Role::zero) && !leaf->codes->level(Level::Role::offset) &&
           leaf->codes->scheme().grouping == Grouping::tiles;
  };
  Hypotheses out;
  for (const Operands& chosen : operand_choices(*node, true)) {
    Refs leaves;
    std::ranges::transform(chosen.casts, std::back_inserter(leaves), coded_leaf);
    if (!std::ranges::all_of(leaves, has_many)) continue;
    for (const std::optional<Format>& format : {std::optional<Format>{}, {Format::bf16()}}) {
      out.push_back({Cause::scale,
                     fmt::format("the scales of {} are {}", name_of_both(chosen),
                                 format ? "rounded to bf16" : "not applied"),
                     with_changed(probe.graph, leaves, [&](Node& leaf) {
                       leaf.value = with_other_scales(*leaf.codes, format);
                     })});
    }
  }
  return out;
}

}  // namespace

CauseDefs scale_causes() {
  return {{Tier::subtle, propose_inner_factor},
          {Tier::common, propose_factor},
          {Tier::common, propose_misread_codes},
          {Tier::common, propose_mishandled_scales}};
}

}  // namespace fewbits::detail::diagnosis
