#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// A number of the user's that a kernel may have got wrong. Masks' fillers are none.
std::optional<double> tunable(const Probe& probe, const Ref& node) {
  const std::optional<double> value = node->is("leaf") ? node->constant() : std::nullopt;
  if (!value || *value == 0 || !(std::abs(*value) < 1e9)) return std::nullopt;
  const auto is_tunable = [&](const Ref& user) {
    const bool is_square = user->is("pow") && unmoved(user->inputs[1]) == node;
    return user->op->family == Family::elementwise && !user->compute.is_exact() &&
           !user->is("where") && user->op->accuracy != Accuracy::exact && !is_square;
  };
  const auto is_limit = [](const Ref& user) {
    return user->is_data && (user->is("minimum") || user->is("maximum"));
  };
  const Refs users = computing_users(probe, node);
  return std::ranges::any_of(users, is_tunable) || std::ranges::any_of(users, is_limit)
             ? value
             : std::nullopt;
}

bool is_epsilon(const Probe& probe, const Ref& node) {
  const Refs users = computing_users(probe, node);
  return users.size() == 1 && users[0]->is("add") && *node->constant() > 0 &&
         *node->constant() <= 1e-2;
}

std::string name_of_constant(const Probe& probe, const Ref& node) {
  if (node->origin || probe.uses.of(node)[0]->origin->source.empty()) return node->name;
  if (is_epsilon(probe, node)) return "epsilon";
  const Ref user = computing_users(probe, node)[0];
  if (user->is("pow")) return "the base";
  return user->is("mul") ? "the factor" : (user->is("div") ? "the divisor" : "the constant");
}

/// The numbers near a fitted one that a programmer might have written.
std::vector<double> round_neighbours(double value) {
  std::vector<double> found;
  for (const int digits : {0, 1}) found.push_back(std::stod(fmt::format("{:.{}e}", value, digits)));
  // A count: small, or padded.
  if (std::abs(value) > 1)
    found.push_back(value < 128 ? std::round(value) : 8 * std::round(value / 8));
  // Attention's scale, and its inverse.
  if (value > 0 && value < 1) found.push_back(1 / std::sqrt(std::round(1 / (value * value))));
  if (value > 1 && value < 100) found.push_back(std::sqrt(std::round(value * value)));
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

std::vector<double> usual_bases(double given) {
  std::vector<double> found;
  for (int power = -3; power <= 3; ++power) {
    for (const double digit : {1.0, 2.5, 5.0})
      found.push_back(std::stod(fmt::format("{:.3e}", given * digit * std::pow(10, power))));
  }
  return found;
}

/// A kernel's default may be far from the reference's: 1e-5 for BERT's 1e-12.
std::vector<double> usual_epsilons() {
  return {1e-12, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1};
}

void add_values(const Probe& probe, const Refs& copies, Hypotheses& out) {
  const Ref& node = copies[0];
  const double given = *node->constant();
  const auto with_value = [&](double value) {
    return with_changed(probe.graph, copies, [&](Node& copy) {
      copy.value = reshaped(scalar_value(value), copy.shape);
    });
  };
  const auto add = [&](double value, double parameters, double leeway = 0) {
    if (value == given || !std::isfinite(value)) return;
    out.push_back({Cause::constant,
                   fmt::format("{} is {}, not {}", name_of_constant(probe, node),
                               number_text(value), number_text(given)),
                   with_value(value), parameters});
    out.back().graph.leeway = leeway;
  };
  if (probe.whole.passed()) {
    // Within the noise, the errors are linear in the constant.
    add(probe.fit(given, 1, with_value).value, 1);
    return;
  }
  const bool is_base = computing_users(probe, node)[0]->is("pow");
  double start = given;
  if (is_base || is_epsilon(probe, node)) {
    start =
        probe.best_of(is_base ? usual_bases(given) : usual_epsilons(), with_value).value_or(given);
    add(start, 0.5);
  } else {
    // The fit finds only what is near.
    start = probe.best_of({-given, given / 16, given / 4, given * 4, given * 16}, with_value)
                .value_or(given);
    add(start, 0.9);
  }
  const Fitted fitted = probe.fit(start, 5, with_value, is_base ? 1e-6 : 0.02);
  if (fitted.value == given || !(std::abs(fitted.value) > 1e-30 && std::abs(fitted.value) < 1e30) ||
      !probe.may_explain(with_value(fitted.value))) {
    return;
  }
  for (const double value : round_neighbours(fitted.value)) add(value, 0.9);
  add(fitted.value,
      2.5);  // A factor on the result is likelier than a constant that nobody would write.
}

Hypotheses propose_constant(const Probe& probe, const Ref& node) {
  const std::optional<double> value = tunable(probe, node);
  if (!value) return {};
  Hypotheses out;
  add_values(probe, {node}, out);
  // One variable of the kernel may stand for several equal numbers of the reference.
  Refs copies;
  std::ranges::copy_if(probe.nodes, std::back_inserter(copies), [&](const Ref& other) {
    return other->is("leaf") && tunable(probe, other) == value;
  });
  if (copies.size() > 1 && copies[0] == node && !probe.whole.passed())
    add_values(probe, copies, out);
  return out;
}

Hypotheses propose_epsilon_outside(const Probe& probe, const Ref& node) {
  if (!node->is("rsqrt") && !node->is("sqrt")) return {};
  const Ref& sum = node->inputs[0];
  if (!sum->is("add") || !unmoved(sum->inputs[1])->constant()) return {};
  const Ref root = changed(node, [&](Node& copy) {
    copy.op = &op_named("sqrt");
    copy.inputs = {sum->inputs[0]};
  });
  Ref outside = with_input(sum, 0, root);
  if (node->is("rsqrt")) outside = Builder(node)("reciprocal", {outside});
  return {{Cause::constant, "epsilon is added outside the root",
           replaced(probe.graph, node, outside), 0.6}};
}

}  // namespace

CauseDefs constant_causes() {
  return {{Tier::subtle, propose_constant},
          {Tier::common, propose_constant},
          {Tier::common, propose_epsilon_outside}};
}

}  // namespace fewbits::detail::diagnosis
