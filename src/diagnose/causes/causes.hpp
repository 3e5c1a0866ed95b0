#pragma once

// One function for each cause. Most propose changes to the probe's node, which the search tests.

#include <fmt/format.h>

#include <string>
#include <vector>

#include "diagnose/probe.hpp"
#include "fewbits/diagnose.hpp"

namespace fewbits::detail::diagnosis {

struct Hypothesis {
  Cause cause = Cause::unknown;
  std::string detail{};
  Change change{};
  double parameters = 0;  ///< Fitted from the data; each has to earn its place.
  /// Can hide within the noise, so it is tested even on a checkpoint that passes.
  bool subtle = false;
  bool random = false;  ///< Adds noise, so it predicts means and not values.
};
using Hypotheses = std::vector<Hypothesis>;

/// One or both operands of a product.
struct Operands {
  std::string name;  ///< "x", or "x and w".
  Indices slots;

  /// Applies `edit` to their casts.
  [[nodiscard]] Change changing(const std::function<void(Cast&)>& edit) const {
    return [chosen = slots, edit](Node& node) {
      for (const std::size_t slot : chosen) edit(node.operands[slot]);
    };
  }
};

/// Each choice among the operands that the node casts itself: singly, then both.
inline std::vector<Operands> operand_choices(const Node& node) {
  std::vector<Operands> choices;
  for (std::size_t slot = 0; slot < 2 && node.op == Op::matmul; ++slot) {
    if (!node.inputs[slot].precast) choices.push_back({node.inputs[slot].name, {slot}});
  }
  if (choices.size() == 2) choices.push_back({choices[0].name + " and " + choices[1].name, {0, 1}});
  return choices;
}

Hypotheses propose_scale(const Probe& probe);
Hypotheses propose_line_scales(const Probe& probe);
Hypotheses propose_block_scales(const Probe& probe);
Hypotheses propose_k_tail(const Probe& probe);
Hypotheses propose_missing_bias(const Probe& probe);
Hypotheses propose_transposed(const Probe& probe);
Hypotheses propose_rounding_mode(const Probe& probe);
Hypotheses propose_flush_to_zero(const Probe& probe);
Hypotheses propose_overflow(const Probe& probe);
Hypotheses propose_activation_variant(const Probe& probe);
Hypotheses propose_narrow_sum(const Probe& probe);

/// A narrower accumulator that has left its mark in the bits of the checkpoint.
std::optional<Explanation> explain_by_sum_bits(Probe& probe);

/// These change the noise and not the values. The explanations that fit, the best first.
std::vector<Explanation> explain_by_accumulator(Probe& probe);
std::vector<Explanation> explain_by_saturated_sum(Probe& probe);

/// Part of the checkpoint is wrong, and the rest passes. With `gross`, only if it is far off.
std::optional<Explanation> explain_by_region(const Assessment& assessment, bool gross);

/// The share of the error's energy that the mean of each row, or of each column, accounts for.
double share_of_offsets(const Assessment& assessment, bool of_columns);

/// Describes the errors.
Explanation describe_unknown(const Assessment& assessment);

/// For messages: "2", "0.5", "1.07".
inline std::string number_text(double value) { return fmt::format("{:.5g}", value); }

}  // namespace fewbits::detail::diagnosis
