#pragma once

#include <string>

#include "causes/probe.hpp"
#include "core/text.hpp"
#include "fewbits/diagnose.hpp"

namespace fewbits::detail::diagnosis {

/// A fault that the device may have, as the graph which it would then compute.
struct Hypothesis {
  Cause cause = Cause::unknown;
  std::string detail{};
  Graph graph{};
  /// Fitted from the data; each has to earn its place. Fractions rank what is rare below what fits
  /// as well and is common.
  double parameters = 0;
  bool is_random = false;  ///< It adds noise, so it predicts means and not values.
  /// Its errors have a shape of their own, which no rounding and no legal approximation has.
  bool has_signature = false;
  Ref at{};  ///< Whose stage is at fault, if not that of the node for which it was proposed.
};
using Hypotheses = std::vector<Hypothesis>;
using Explanations = std::vector<Explanation>;

/// The order in which causes are tried. Simple ones go first, since free factors or added noise
/// can imitate them.
enum class Tier : std::uint8_t {
  subtle,  ///< It can hide within the noise, so it is tried on a checkpoint that passes.
  common,
  fine,
  rare,
  fitted,  ///< It has many parameters.
};

/// Proposes edits at one node, or none where it does not apply.
using Proposer = Hypotheses (*)(const Probe&, const Ref& node);

struct CauseDef {
  Tier tier;
  Proposer propose;
};
using CauseDefs = std::vector<CauseDef>;

/// All of one tier.
std::vector<Proposer> proposers_of(Tier tier);

/// Charges a finding to a node's stage. A leaf's is that of its first use.
Explanation explanation_at(const Probe& probe, const Ref& node, Cause cause, std::string detail);

/// For messages: "2", "0.5", "1.07".
inline std::string number_text(double value) { return fmt::format("{:.5g}", value); }

}  // namespace fewbits::detail::diagnosis
