#include "diagnose/causes/causes.hpp"

namespace fewbits::detail::diagnosis {
namespace {

struct Mode {
  Rounding rounding;
  const char* verb;
};

bool same_mode(const Rounding& a, const Rounding& b) {
  return a.index() == b.index() && (a.index() == 1 || std::get<Round>(a) == std::get<Round>(b));
}

/// Whether the cast of some of these operands can change a value.
bool rounds(const Node& node, const Operands& chosen) {
  return std::ranges::all_of(chosen.slots, [&](std::size_t slot) {
    return node.operands[slot].type.format != Format::fp32();
  });
}

/// Whether a device that rounds its result in this way can pass for a healthy one.
bool can_hide(const Probe& probe, const Rounding& rounding) {
  const Node& node = probe.node();
  const Accumulator& sum = node.accumulate;
  if (same_mode(rounding, Round::toward_zero)) {
    // Not where an accumulator, here or further up, may lean the same way.
    return probe.whole().segment.nodes.size() == 1 && sum.kind != Accumulator::Kind::device &&
           same_mode(sum.rounding, Round::nearest_even) &&
           same_mode(node.output.type.rounding, Round::nearest_even);
  }
  // A narrow accumulator has rounded to nearest already.
  const bool wide = node.op != Op::matmul ||
                    (sum.partials == Format::fp32() && sum.kind != Accumulator::Kind::ipu);
  return wide && node.output.is_stochastic() && same_mode(rounding, Round::nearest_even);
}

void add_modes(const Probe& probe, Hypotheses& out) {
  const Node& node = probe.node();
  const std::array<Mode, 7> modes{{{Round::toward_zero, "truncated"},
                                   {Round::nearest_even, "rounded to nearest"},
                                   {Round::nearest_away, "rounded with ties away from zero"},
                                   {Round::up, "rounded up"},
                                   {Round::down, "rounded down"},
                                   {Round::odd, "rounded to odd"},
                                   {Stochastic{.seed = 0}, "rounded stochastically"}}};
  const std::vector<Operands> choices = operand_choices(node);
  for (const Mode& mode : modes) {
    const auto edit = [rounding = mode.rounding](Cast& cast) { cast.type.rounding = rounding; };
    const bool common = &mode <= &modes[1];
    if (!common && !probe.at_last()) break;
    const bool random = std::holds_alternative<Stochastic>(mode.rounding);
    const bool new_for_output = !same_mode(mode.rounding, node.output.type.rounding);
    if (new_for_output) {
      out.push_back({.cause = Cause::rounding_mode,
                     .detail = fmt::format("the result is {} on its way to {}", mode.verb,
                                           node.output.type.format.to_string()),
                     .change = [edit](Node& changed) { edit(changed.output); },
                     .subtle = can_hide(probe, mode.rounding),
                     .random = random});
    }
    for (const Operands& chosen : choices) {
      const NumberType& type = node.operands[chosen.slots[0]].type;
      if (!rounds(node, chosen) || same_mode(mode.rounding, type.rounding)) continue;
      const bool all = &chosen == &choices.back();
      const Change change = chosen.changing(edit);
      out.push_back(
          {.cause = Cause::rounding_mode,
           .detail = fmt::format("the values of {} are {} on their way to {}", chosen.name,
                                 mode.verb, type.format.to_string()),
           .change = change,
           .subtle = all && &mode == &modes[1] && node.operands[chosen.slots[0]].is_stochastic(),
           .random = random});
      if (!all || !new_for_output || !common) continue;
      out.push_back({Cause::rounding_mode,
                     fmt::format("the operands and the result are {}", mode.verb),
                     [edit, change](Node& changed) {
                       change(changed);
                       edit(changed.output);
                     }});
    }
  }
}

void add_formats(const Node& node, Hypotheses& out) {
  const Format& declared = node.output.type.format;
  for (const Format& format : {Format::fp16(), Format::bf16()}) {
    if (format.man() >= declared.man() || node.output.type.chooses_scales()) continue;
    out.push_back({.cause = Cause::rounding_mode,
                   .detail = fmt::format("the result is rounded to {} instead of {}",
                                         format.to_string(), declared.to_string()),
                   .change = [format](Node& changed) { changed.output.type.format = format; },
                   .subtle = node.accumulate.partials.man() > format.man()});
  }
  for (const Operands& chosen : operand_choices(node)) {
    const NumberType& type = node.operands[chosen.slots[0]].type;
    const std::string from = type.format.to_string();
    if (rounds(node, chosen)) {
      out.push_back(
          {Cause::rounding_mode,
           fmt::format("the values of {} are not rounded to {} at all", chosen.name, from),
           chosen.changing([](Cast& cast) { cast.type = {}; })});
    }
    if (node.operands[chosen.slots.back()].type.has_coded_scales() || type.has_coded_scales())
      continue;
    const std::vector<NumberType> others =
        type.format.bits() > 8
            ? std::vector<NumberType>{"bf16", "fp16", "tf32", "tf32,rounding=toward-zero"}
            : std::vector<NumberType>{"e4m3fn", "e5m2"};
    for (const NumberType& other : others) {
      if (other.format.man() == type.format.man()) continue;
      const bool cut = std::get<Round>(other.rounding) == Round::toward_zero;
      out.push_back(
          {Cause::rounding_mode,
           fmt::format("the values of {} are {} to {} instead of being cast to {}", chosen.name,
                       cut ? "truncated" : "rounded", other.format.to_string(), from),
           chosen.changing([other](Cast& cast) {
             cast.type.format = other.format;
             cast.type.rounding = other.rounding;
           })});
    }
  }
}

}  // namespace

Hypotheses propose_rounding_mode(const Probe& probe) {
  Hypotheses out;
  // Later stages blur the finer differences, and make each try cost more.
  add_modes(probe, out);
  if (probe.at_last()) add_formats(probe.node(), out);
  return out;
}

}  // namespace fewbits::detail::diagnosis
