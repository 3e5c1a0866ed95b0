#include "diagnose/causes/causes.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool has_subnormals(const Cast& cast) {
  const Format& format = cast.type.format;
  return format.subnormals() && format.exp() > 0 && format.man() > 0;
}

/// Gives an operand that came as codes the values that it has with its subnormal codes flushed.
void flush_codes(Input& input) {
  const Quantized& codes = *input.codes;
  if (!codes.format().is_floating()) return;
  const Floats stored = to_floats(Quantized(codes.codes(), codes.format()), input.values.columns);
  const Floats real = input.values;
  const double normal = codes.format().smallest_normal();
  input.values = tabulate<float>(
      real, [&](std::size_t i) { return std::abs(stored[i]) < normal ? 0 : real[i]; });
  input.codes.reset();
}

}  // namespace

Hypotheses propose_flush_to_zero(const Probe& probe) {
  const Node& node = probe.node();
  Hypotheses out;
  for (const auto& [flush, when] :
       {std::pair{Flush::after_rounding, "after rounding"},
        {Flush::before_rounding, "before rounding"},
        {Flush::after_normal_rounding, "after rounding at full precision"}}) {
    const auto edit = [mode = flush](Cast& cast) {
      if (has_subnormals(cast)) cast.flush = mode;
    };
    const auto add = [&, time = when](const std::string& what, const Cast& cast, Change change,
                                      bool subtle) {
      if (!has_subnormals(cast)) return;
      out.push_back({.cause = Cause::flush_to_zero,
                     .detail = fmt::format("subnormal {} values of {} are flushed to zero {}",
                                           cast.type.format.to_string(), what, time),
                     .change = std::move(change),
                     .subtle = subtle});
    };
    const std::vector<Operands> choices = operand_choices(node);
    for (const Operands& chosen : choices) {
      add(chosen.name, node.operands[chosen.slots[0]], chosen.changing(edit),
          flush == Flush::after_rounding && &chosen == &choices.back());
    }
    add("the result", node.output, [edit](Node& changed) { edit(changed.output); }, false);
    if (choices.empty()) continue;
    add(
        "the operands and the result", node.operands[choices.back().slots[0]],
        [edit, operands = choices.back().changing(edit)](Node& changed) {
          operands(changed);
          edit(changed.output);
        },
        false);
  }
  if (node.op != Op::matmul) return out;
  for (const Indices& slots : {Indices{0}, Indices{1}, Indices{0, 1}}) {
    if (!node.inputs[slots[0]].codes && !node.inputs[slots.back()].codes) continue;
    out.push_back({Cause::flush_to_zero,
                   fmt::format("the subnormal codes of {} are flushed to zero",
                               slots.size() == 2 ? "both operands" : node.inputs[slots[0]].name),
                   [slots](Node& changed) {
                     for (const std::size_t slot : slots) {
                       if (changed.inputs[slot].codes) {
                         flush_codes(changed.inputs[slot]);
                       } else if (has_subnormals(changed.operands[slot])) {
                         changed.operands[slot].flush = Flush::after_rounding;
                       }
                     }
                   }});
  }
  return out;
}

}  // namespace fewbits::detail::diagnosis
