#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

bool is_whole_numbers(const Ref& node) {
  return node->is("iota") || (node->is("leaf") && node->value.type.is_integer());
}

/// Whether positions only decide a mask, whose own causes say it better.
bool only_masks(const Probe& probe, const Ref& node) {
  if (node->is("le") || node->is("lt") || node->is("ge") || node->is("gt")) return true;
  const Refs& users = probe.uses.of(node);
  return !node->is_data && !users.empty() &&
         std::ranges::all_of(users, [&](const Ref& user) { return only_masks(probe, user); });
}

/// `1 + weight`, a zero point or a position off by one.
Hypotheses propose_off_by_one(const Probe& probe, const Ref& node) {
  // Of packed codes, the values that are unpacked.
  const bool is_unpacked = node->is("sub") && std::ranges::none_of(node->inputs, &Node::is_data);
  if ((!node->is("leaf") && !node->is("iota") && !is_unpacked) || node->size() < 2) return {};
  if (node->is("iota") && only_masks(probe, node)) return {};
  Hypotheses out;
  for (const double amount : {1.0, -1.0}) {
    const std::string what = node->is("iota") ? "each position" : label(node);
    out.push_back(
        {Cause::offset,
         is_whole_numbers(node) || is_unpacked
             ? fmt::format("{} is 1 too {}", what, amount > 0 ? "large" : "small")
             : fmt::format("{} {} 1 is used in place of {}", what, amount > 0 ? "+" : "-", what),
         replaced(probe.graph, node, combined("add", node, amount)), is_unpacked ? 0.3 : 0.2});
  }
  return out;
}

Hypotheses propose_fitted_offset(const Probe& probe, const Ref& node) {
  const bool is_codes = node->is("leaf") && is_whole_numbers(node) && node->size() > 1;
  if (node != probe.last && !is_codes) return {};
  const auto shifted = [&](double amount) {
    if (!node->is("product")) return replaced(probe.graph, node, combined("add", node, amount));
    // As a bias, which leaves a lone product its own noise model.
    return replaced(probe.graph, node, changed(node, [&](Node& copy) {
                      const Ref constant = Builder(node).tensor(scalar_value(amount));
                      copy.inputs = {copy.inputs[0], copy.inputs[1],
                                     copy.inputs.size() > 2
                                         ? combined("add", copy.inputs[2], amount)
                                         : constant};
                    }));
  };
  const auto [fitted, error] = probe.fit(0, is_codes ? 2 : 1, shifted, 1);
  const double amount = is_codes ? std::round(fitted) : fitted;
  if (!(std::abs(amount) > 1e-300 && std::abs(amount) < 1e300) ||
      (is_codes && std::abs(amount) == 1))
    return {};
  Graph graph = shifted(amount);
  // The fit's error, as a share of a typical value.
  std::vector<double> sizes;
  for (const double value : probe.sample().part.expected.value.span())
    sizes.push_back(std::isfinite(value) ? std::abs(value) : 0);
  if (const double typical = median(sizes); !is_codes && typical > 0)
    graph.leeway = 2 * error / typical;
  const std::string detail = fmt::format("a constant offset of {:.3g} is added to {}", amount,
                                         is_codes ? label(node) : "the result");
  if (is_codes) return {{Cause::offset, detail, graph, 1}};
  return {{Cause::offset, detail, shifted(std::stod(fmt::format("{:.2e}", amount))), 1.5},
          {Cause::offset, detail, graph, 1.9}};
}

}  // namespace

CauseDefs offset_causes() {
  return {{Tier::common, propose_off_by_one}, {Tier::fine, propose_fitted_offset}};
}

}  // namespace fewbits::detail::diagnosis
