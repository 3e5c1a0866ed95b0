#include "causes/edits.hpp"

namespace fewbits::detail::diagnosis {

Ref combined(std::string_view op, const Ref& node, double constant) {
  Builder build(node);
  return build(op, {node, build.tensor(scalar_value(constant))});
}

Ref with_factors(const Ref& node, std::size_t axis, const std::vector<double>& factors) {
  Builder build(node);
  Shape shape(node->shape.size() - axis, 1);
  shape[0] = factors.size();
  const Ref table = build.list(factors, shape);
  const bool only_drops = std::ranges::all_of(factors, [](double x) { return x == 0 || x == 1; });
  const Ref scaled = only_drops ? node : build("mul", {node, table});
  return build("where", {table, scaled, build.tensor(scalar_value(0))});
}

Ref without_bias(const Ref& product) {
  return changed(product, [](Node& node) { node.inputs.resize(2); });
}

std::optional<std::size_t> axis_of_terms(const Node& node) {
  if (node.is("product")) return node.inputs[0]->shape.size() - 1;
  if (!node.is("sum") || node.axes().empty()) return std::nullopt;
  return node.axes().back();
}

Graph with_empty_rows_zero(const Probe& probe, Graph graph) {
  if (std::ranges::any_of(probe.sample().part.actual.span(),
                          [](double x) { return std::isnan(x); }))
    return graph;
  graph.root = rewritten(graph.root, [](const Ref&, const Ref& node) {
    if (!node->is("div")) return node;
    // A softmax may keep its sum as a logarithm.
    const Ref total = node->inputs[1];
    if (!unmoved(total)->is("sum") && !unmoved(total)->is("exp")) return node;
    Builder build(node);
    return build("where", {build("gt", {total, build.tensor(scalar_value(0))}), node,
                           build.tensor(scalar_value(0))});
  });
  return graph;
}

Graph Operands::changing(const Graph& graph, FunctionRef<void(Cast&)> edit) const {
  return with_changed(graph, casts, [&](Node& node) {
    edit(*node.rounding);
    node.duty = Duty::required;
  });
}

Ref coded_leaf(const Ref& cast) {
  const Ref& source = unmoved(cast->inputs[0]);
  return source->codes ? source : nullptr;
}

std::vector<Operands> operand_choices(const Node& node, bool with_codes) {
  std::vector<Operands> choices;
  for (std::size_t slot = 0; slot < 2 && node.is("product"); ++slot) {
    const Ref cast = operand_cast(node, slot);
    if (cast && cast->rounding && (with_codes || !coded_leaf(cast)))
      choices.push_back({label(cast), {cast}});
  }
  if (choices.size() == 2) {
    choices.push_back(
        {choices[0].name + " and " + choices[1].name, {choices[0].casts[0], choices[1].casts[0]}});
  }
  return choices;
}

const Cast* result_cast(const Probe& probe, const Ref& node) {
  if (node == probe.last && !node->rounds())
    return probe.graph.output ? &*probe.graph.output : nullptr;
  return node->rounds() && !node->is_operand ? &*node->rounding : nullptr;
}

Graph changing_result(const Probe& probe, Graph graph, const Ref& node,
                      FunctionRef<void(Cast&)> edit) {
  if (node == probe.last && !node->rounds()) {
    edit(*graph.output);
    return graph;
  }
  graph.root = rewritten(graph.root, [&](const Ref&, const Ref& current) {
    if (current->seed != node->seed) return current;
    return changed(current, [&](Node& copy) {
      edit(*copy.rounding);
      copy.duty = Duty::required;
    });
  });
  return graph;
}

bool has_variant(Cast cast, FunctionRef<void(Cast&)> edit) {
  try {
    edit(cast);
    cast.axis = -1;
    cast_value(expanded(scalar_value(1), {1, 1}), cast);
    return true;
  } catch (const Error&) {
    return false;
  }
}

Ref end_of_stage(const Probe& probe, const Ref& node) {
  Ref end = node;
  while (end->name.empty() && !probe.uses.of(end).empty()) end = probe.uses.of(end)[0];
  return end;
}

Refs computing_users(const Probe& probe, const Ref& node) {
  Refs users;
  Refs open{node};
  while (!open.empty()) {
    const Ref next = open.back();
    open.pop_back();
    for (const Ref& user : probe.uses.of(next)) {
      const bool moves = user->op->family == Family::movement && user->inputs.size() == 1;
      (moves ? open : users).push_back(user);
    }
  }
  return users;
}

}  // namespace fewbits::detail::diagnosis
