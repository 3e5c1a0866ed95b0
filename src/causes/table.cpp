#include "causes/cause.hpp"

namespace fewbits::detail::diagnosis {

// One row for each file of causes: X(name) stands for its function `name_causes`. Of two causes
// that fit equally well, the earlier one is named.
#define FEWBITS_CAUSE_FILES(X) \
  X(missing_bias)              \
  X(mask)                      \
  X(k_tail)                    \
  X(transposed)                \
  X(activation_variant)        \
  X(missing_step)              \
  X(constant)                  \
  X(frequencies)               \
  X(scale)                     \
  X(offset)                    \
  X(layout)                    \
  X(flush_to_zero)             \
  X(rounding_mode)             \
  X(overflow)                  \
  X(narrow_sum)                \
  X(online_softmax)            \
  X(order)                     \
  X(wrong_axis)                \
  X(partial_scales)            \
  X(wrong_tile)                \
  X(leading_dimension)         \
  X(early_activation)

#define FEWBITS_DECLARE_CAUSES(name) CauseDefs name##_causes();
FEWBITS_CAUSE_FILES(FEWBITS_DECLARE_CAUSES)

std::vector<Proposer> proposers_of(Tier tier) {
  std::vector<Proposer> proposers;
#define FEWBITS_LIST_CAUSES(name) name##_causes,
  for (const auto file : {FEWBITS_CAUSE_FILES(FEWBITS_LIST_CAUSES)}) {
    for (const CauseDef& cause : file()) {
      if (cause.tier == tier) proposers.push_back(cause.propose);
    }
  }
  return proposers;
}

Explanation explanation_at(const Probe& probe, const Ref& node, Cause cause, std::string detail) {
  Ref at = node;
  // A tensor is charged to the first step that computes with it.
  const bool is_given = unmoved(node)->is_leaf();
  while (!probe.uses.of(at).empty() && (!at->origin || (is_given && !at->origin->source.empty() &&
                                                        at->op->family <= Family::movement))) {
    at = probe.uses.of(at)[0];
  }
  return {at->origin->stage, cause, std::move(detail), at->origin->source};
}

}  // namespace fewbits::detail::diagnosis
