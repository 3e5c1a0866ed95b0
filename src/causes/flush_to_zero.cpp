#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool has_subnormals(const Cast& cast) {
  const Format& format = cast.format();
  return format.is_floating() && format.subnormals() && format.exp() > 0 && format.man() > 0 &&
         has_variant(cast, [](Cast& each) { each.flush = Flush::after_rounding; });
}

std::function<void(Cast&)> flushing(Flush mode) {
  return [mode](Cast& cast) {
    if (has_subnormals(cast)) cast.flush = mode;
  };
}

std::string flushed_text(const Cast& cast, const std::string& what, const char* when) {
  return fmt::format("subnormal {} values of {} are flushed to zero {}", cast.name(), what, when);
}

/// The values that an operand which came as codes has with its subnormal codes flushed.
void flush_codes(Node& leaf) {
  const Quantized& codes = *leaf.codes;
  if (!codes.format().is_floating()) return;
  const Floats stored = to_floats(Quantized(codes.codes(), codes.format()).dequantize());
  const Floats real = to_floats(leaf.value);
  const double normal = codes.format().smallest_normal();
  leaf.value =
      value_of(tabulate<float>(
                   real, [&](std::size_t i) { return std::abs(stored[i]) < normal ? 0 : real[i]; }),
               leaf.shape);
}

void add_flushed_codes(const Probe& probe, const Ref& node, Hypotheses& out) {
  for (const Operands& chosen : operand_choices(*node, true)) {
    if (!coded_leaf(chosen.casts.front()) && !coded_leaf(chosen.casts.back())) continue;
    Operands uncoded;
    Refs leaves;
    for (const Ref& cast : chosen.casts)
      coded_leaf(cast) ? leaves.push_back(coded_leaf(cast)) : uncoded.casts.push_back(cast);
    out.push_back({Cause::flush_to_zero,
                   fmt::format("the subnormal codes of {} are flushed to zero",
                               chosen.casts.size() == 2 ? "both operands" : chosen.name),
                   with_changed(uncoded.changing(probe.graph, flushing(Flush::after_rounding)),
                                leaves, &flush_codes)});
  }
}

Hypotheses propose_flush_to_zero(const Probe& probe, const Ref& node) {
  Hypotheses out;
  const std::vector<Operands> choices = operand_choices(*node);
  const Cast* result = result_cast(probe, node);
  // Inner results are many, and only a narrow range makes theirs matter.
  if (result != nullptr && node != probe.last &&
      (result->format().exp() > 5 || !node->origin->source.empty()))
    result = nullptr;
  for (const auto& [mode, when] :
       {std::pair{Flush::after_rounding, "after rounding"},
        {Flush::before_rounding, "before rounding"},
        {Flush::after_normal_rounding, "after rounding at full precision"}}) {
    const auto edit = flushing(mode);
    for (const Operands& chosen : choices) {
      if (!has_subnormals(chosen.first()) ||
          (!probe.is_lone() && chosen.first().format().exp() > 5))
        continue;
      const Graph graph = chosen.changing(probe.graph, edit);
      out.push_back({Cause::flush_to_zero, flushed_text(chosen.first(), chosen.name, when), graph});
      if (&chosen != &choices.back() || result == nullptr) continue;
      out.push_back({Cause::flush_to_zero,
                     flushed_text(chosen.first(), "the operands and the result", when),
                     changing_result(probe, graph, node, edit), 0.01});
    }
    if (result != nullptr && has_subnormals(*result))
      out.push_back({Cause::flush_to_zero, flushed_text(*result, "the result", when),
                     changing_result(probe, probe.graph, node, edit)});
  }
  add_flushed_codes(probe, node, out);
  return out;
}

/// In a longer graph, only a narrow range has subnormals that weigh anything.
Hypotheses propose_flushed_operands(const Probe& probe, const Ref& node) {
  const std::vector<Operands> choices = operand_choices(*node);
  if (choices.empty()) return {};
  const Cast& cast = choices.back().first();
  if (!has_subnormals(cast) || (!probe.is_lone() && cast.format().exp() > Format::fp16().exp()))
    return {};
  return {{Cause::flush_to_zero, flushed_text(cast, choices.back().name, "after rounding"),
           choices.back().changing(probe.graph, flushing(Flush::after_rounding)), 0, false, true}};
}

}  // namespace

CauseDefs flush_to_zero_causes() {
  return {{Tier::subtle, propose_flushed_operands}, {Tier::fine, propose_flush_to_zero}};
}

}  // namespace fewbits::detail::diagnosis
