#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

struct Mode {
  Rounding rounding;
  const char* verb;

  [[nodiscard]] bool is_of(const Cast& cast) const {
    const auto* mode = std::get_if<Round>(&rounding);
    return mode != nullptr ? cast.rounds(*mode) : cast.is_stochastic();
  }
  void operator()(Cast& cast) const { cast.type.rounding = rounding; }
};

const std::array<Mode, 7>& all_modes() {
  static const std::array<Mode, 7> modes{{{Round::toward_zero, "truncated"},
                                          {Round::nearest_even, "rounded to nearest"},
                                          {Round::nearest_away, "rounded with ties away from zero"},
                                          {Round::up, "rounded up"},
                                          {Round::down, "rounded down"},
                                          {Round::odd, "rounded to odd"},
                                          {Stochastic{.seed = 0}, "rounded stochastically"}}};
  return modes;
}

/// Whether the casts of these operands can change a value, and may not be made in that mode.
bool can_misround(const Operands& chosen, const Mode& mode) {
  return std::ranges::all_of(chosen.casts, [&](const Ref& node) {
    const Cast& cast = *node->rounding;
    const bool is_legal =
        mode.is_of(cast) || (cast.format() == Format::tf32() && &mode == all_modes().data());
    return cast.format() != Format::fp32() && !is_legal && has_variant(cast, mode);
  });
}

Hypothesis of_operands(const Probe& probe, const Operands& chosen, const Mode& mode) {
  return {Cause::rounding_mode,
          fmt::format("the values of {} are {} on their way to {}", chosen.name, mode.verb,
                      chosen.first().name()),
          chosen.changing(probe.graph, mode), 0, mode.rounding.index() == 1};
}

Hypothesis of_result(const Probe& probe, const Ref& node, const Mode& mode) {
  return {
      Cause::rounding_mode,
      fmt::format("the result is {} on its way to {}", mode.verb, result_cast(probe, node)->name()),
      changing_result(probe, probe.graph, node, mode), &mode <= &all_modes()[1] ? 0.01 : 1,
      mode.rounding.index() == 1};
}

Hypotheses propose_modes(const Probe& probe, const Ref& node) {
  const std::vector<Operands> choices = operand_choices(*node);
  const Cast* result = result_cast(probe, node);
  if (result != nullptr && node != probe.last && result->format() == Format::fp32())
    result = nullptr;
  Hypotheses out;
  for (const Mode& mode : all_modes()) {
    // Later stages blur the finer differences, and make each try cost more.
    const bool is_common = &mode <= &all_modes()[1];
    if (!is_common && node != probe.last) break;
    const bool is_new = result != nullptr && !mode.is_of(*result) && has_variant(*result, mode);
    if (is_new) out.push_back(of_result(probe, node, mode));
    for (const Operands& chosen : choices) {
      if (!can_misround(chosen, mode)) continue;
      out.push_back(of_operands(probe, chosen, mode));
      if (&chosen != &choices.back() || !is_new || !is_common) continue;
      out.push_back({Cause::rounding_mode,
                     fmt::format("the operands and the result are {}", mode.verb),
                     changing_result(probe, out.back().graph, node, mode), 0.02});
    }
  }
  return out;
}

Hypothesis narrower_result(const Probe& probe, const Ref& node, const Format& format) {
  return {
      Cause::rounding_mode,
      fmt::format("the result is rounded to {} instead of {}", format.to_string(),
                  probe.graph.output->name()),
      changing_result(probe, probe.graph, node, [&](Cast& cast) { cast.type.format = format; })};
}

std::vector<Format> narrower_than(int digits) {
  std::vector<Format> formats{Format::fp16(), Format::bf16()};
  std::erase_if(formats, [&](const Format& format) { return format.man() >= digits; });
  return formats;
}

/// The 16-bit formats that the checkpoint's values may have passed through, and should not.
std::vector<Format> too_narrow_for_result(const Probe& probe, const Ref& node) {
  if (node != probe.last || node->rounds() || !probe.graph.output) return {};
  return narrower_than(std::min(probe.graph.output->format().man(), node->digits.man));
}

Hypotheses propose_operand_formats(const Probe& probe, const Ref& node) {
  Hypotheses out;
  for (const Format& format : too_narrow_for_result(probe, node))
    out.push_back(narrower_result(probe, node, format));
  for (const Operands& chosen : operand_choices(*node)) {
    const Cast& declared = chosen.first();
    if (std::ranges::any_of(chosen.casts, [](const Ref& cast) {
          return cast->rounding->type.has_coded_scales() || !cast->rounding->format().is_floating();
        }))
      continue;
    std::vector<NumberType> others{"e4m3fn", "e5m2"};
    if (declared.format().bits() > 8)
      others.insert(others.begin(), {"bf16", "fp16", "tf32", "tf32,rounding=toward-zero"});
    for (const NumberType& other : others) {
      // Another FP8 format is wrong either way, since the cast is part of the meaning.
      if (other.format.man() == declared.format().man() ||
          (other.format.man() > declared.format().man() && !declared.is_meaning()))
        continue;
      const auto edit = [&](Cast& cast) {
        cast.type.format = other.format;
        cast.type.rounding = other.rounding;
      };
      if (!has_variant(declared, edit)) continue;
      out.push_back(
          {Cause::rounding_mode,
           fmt::format("the values of {} are {} to {} instead of being cast to {}", chosen.name,
                       Cast{other}.rounds(Round::toward_zero) ? "truncated" : "rounded",
                       other.format.to_string(), declared.name()),
           chosen.changing(probe.graph, edit), 0.1});
    }
  }
  return out;
}

/// An inner value in a narrower format than is permitted, as RoPE's angles in bf16.
Hypotheses propose_narrow_step(const Probe& probe, const Ref& node) {
  if (!node->is_noisy || node == probe.last || node->op->accuracy == Accuracy::exact) return {};
  Hypotheses out;
  for (const Format& format : narrower_than(node->digits.man)) {
    out.push_back({Cause::rounding_mode,
                   fmt::format("{} is rounded to {}, which is too narrow for it", label(node),
                               format.to_string()),
                   replaced(probe.graph, node, Builder(node).cast(node, {format}, Duty::required)),
                   0.5});
  }
  return out;
}

/// Whether a device that rounds its result in this way can pass for a healthy one.
bool can_hide(const Probe& probe, const Ref& node, const Mode& mode) {
  const Cast& output = *probe.graph.output;
  const Accumulator sum = node->summation ? node->summation->accumulate : Accumulator{};
  if (mode.is_of({"fp32,rounding=toward-zero"})) {
    // Not where an accumulator may lean the same way.
    const bool leans = sum.kind == Accumulator::Kind::device || sum.rounding.index() == 1 ||
                       std::get<Round>(sum.rounding) != Round::nearest_even;
    return !leans && output.rounds(Round::nearest_even) &&
           (probe.is_lone() || output.format().bits() <= 16);
  }
  // A narrow accumulator has rounded to nearest already.
  return sum.partials == Format::fp32() && sum.kind != Accumulator::Kind::ipu &&
         output.is_stochastic() && probe.is_lone();
}

Hypotheses propose_hidden_modes(const Probe& probe, const Ref& node) {
  Hypotheses out;
  const auto& [truncating, nearest] = std::tie(all_modes()[0], all_modes()[1]);
  for (const Mode* mode : {&truncating, &nearest}) {
    if (node == probe.last && !node->rounds() && probe.graph.output && can_hide(probe, node, *mode))
      out.push_back(of_result(probe, node, *mode));
  }
  for (const Format& format : too_narrow_for_result(probe, node)) {
    if (!node->summation || node->summation->accumulate.partials.man() > format.man())
      out.push_back(narrower_result(probe, node, format));
  }
  const std::vector<Operands> choices = operand_choices(*node);
  for (const Operands& chosen : choices) {
    const bool is_drawn = chosen.first().is_stochastic();
    const bool is_tried = is_drawn ? &chosen == &choices.back()
                                   : chosen.casts.size() == 1 && chosen.casts[0]->is_noisy;
    const Mode& mode = is_drawn ? nearest : truncating;
    if (is_tried && (is_drawn || chosen.first().rounds(Round::nearest_even)) &&
        can_misround(chosen, mode))
      out.push_back(of_operands(probe, chosen, mode));
  }
  return out;
}

}  // namespace

CauseDefs rounding_mode_causes() {
  return {{Tier::subtle, propose_hidden_modes},
          {Tier::fine, propose_modes},
          {Tier::fine, propose_operand_formats},
          {Tier::fine, propose_narrow_step}};
}

}  // namespace fewbits::detail::diagnosis
