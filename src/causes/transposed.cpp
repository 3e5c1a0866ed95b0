#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// The real values if the codes alone are read in the other layout, and the scales as they lie.
Value with_codes_misread(const Quantized& operand, bool read_turned) {
  Tensor codes = Tensor::copy_of(read_turned ? operand.codes() : operand.codes().transposed());
  std::swap(codes.shape[0], codes.shape[1]);
  codes.strides.clear();
  return Quantized(operand.scheme(), read_turned ? codes.transposed() : codes, operand.levels(),
                   operand.group_index())
      .dequantize();
}

Hypotheses propose_transposed(const Probe& probe, const Ref& node) {
  Hypotheses out;
  for (std::size_t slot = 0; slot < 2 && node->is("product"); ++slot) {
    const Ref cast = operand_cast(*node, slot);
    if (!cast || cast->inputs[0]->is_noisy || cast->shape.size() < 2) continue;
    const Ref& given = cast->inputs[0];
    // Rows of activations have their batch axes merged.
    Shape shape = given->shape;
    if (slot == 0 && node->inputs[1]->shape.size() == 2)
      shape = {given->size() / shape.back(), shape.back()};
    Shape turned = shape;
    std::swap(turned[shape.size() - 2], turned.back());
    if (shape.back() < 2 || turned.back() < 2) continue;

    const bool is_out_in = slot == 1 && node->inputs[1] != cast;
    std::array<const char*, 2> names{slot == 0 ? "[rows, k]" : "[k, columns]",
                                     slot == 0 ? "[k, rows]" : "[columns, k]"};
    if (is_out_in) std::swap(names[0], names[1]);
    Builder build(given);
    const auto add = [&](const Ref& values, bool read_turned) {
      out.push_back({Cause::transposed,
                     fmt::format("{} is read as {}, but lies in memory as {}", label(given),
                                 names[read_turned], names[!read_turned]),
                     with_input(probe, cast, 0, build.reshape(values, given->shape))});
    };
    const bool scales_stay =
        given->codes && given->shape.size() == 2 && given->codes->scales().size() > 1;
    // The two mistakes are the same for a square matrix; then the declared layout names it.
    for (const bool read_turned : {true, false}) {
      if (!read_turned && shape == turned) break;
      add(read_turned ? build("transpose", {build.reshape(given, turned)})
                      : build("transpose", {build.reshape(given, shape)}),
          read_turned);
      if (scales_stay)
        add(build.tensor(with_codes_misread(*given->codes, read_turned)), read_turned);
    }
  }
  return out;
}

}  // namespace

CauseDefs transposed_causes() { return {{Tier::common, propose_transposed}}; }

}  // namespace fewbits::detail::diagnosis
