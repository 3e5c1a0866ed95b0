#include "graph/edit.hpp"

#include <unordered_set>

namespace fewbits::detail::diagnosis {

Refs nodes_of(const Ref& root) {
  Refs order;
  std::unordered_set<const Node*> seen{root.get()};
  std::vector<std::pair<const Ref*, std::size_t>> path{{&root, 0}};
  while (!path.empty()) {
    const Ref& node = *path.back().first;
    const std::size_t slot = path.back().second++;
    if (slot == node->inputs.size()) {
      order.push_back(node);
      path.pop_back();
    } else if (seen.insert(node->inputs[slot].get()).second) {
      path.emplace_back(&node->inputs[slot], 0);
    }
  }
  return order;
}

Ref rewritten(const Ref& root, FunctionRef<Ref(const Ref&, const Ref&)> change) {
  std::unordered_map<const Node*, Ref> fresh;
  Ref current;
  for (const Ref& node : nodes_of(root)) {
    const auto is_fresh = [&](const Ref& input) { return fresh.contains(input.get()); };
    current = node;
    if (std::ranges::any_of(node->inputs, is_fresh)) {
      current = changed(node, [&](Node& copy) {
        for (Ref& input : copy.inputs) {
          if (is_fresh(input)) input = fresh[input.get()];
        }
      });
    }
    current = change(node, current);
    if (current != node) fresh[node.get()] = current;
  }
  return current;
}

Graph replaced(Graph graph, const Ref& old, const Ref& fresh) {
  // A step may have had its shape from the very input that an edit took away.
  const bool spreads = broadcasts_to(fresh->shape, old->shape);
  const Ref whole = spreads ? Builder(old).broadcast(fresh, old->shape) : fresh;
  graph.root = rewritten(graph.root, [&](const Ref& original, const Ref& current) {
    return original == old ? whole : current;
  });
  return graph;
}

Ref changed(const Ref& node, FunctionRef<void(Node&)> change) {
  Node copy = *node;
  change(copy);
  return finish(std::move(copy));
}

Ref with_input(const Ref& node, std::size_t slot, Ref input) {
  return changed(node, [&](Node& copy) { copy.inputs[slot] = std::move(input); });
}

Ref with_summation(const Ref& node, FunctionRef<void(SumRules&)> change) {
  SumRules summation = *node->summation;
  change(summation);
  return changed(node,
                 [&](Node& copy) { copy.summation = std::make_shared<const SumRules>(summation); });
}

Graph with_changed(Graph graph, const Refs& chosen, FunctionRef<void(Node&)> change) {
  graph.root = rewritten(graph.root, [&](const Ref& original, const Ref& current) {
    return std::ranges::count(chosen, original) > 0 ? changed(current, change) : current;
  });
  return graph;
}

Graph unfused(Graph graph) {
  graph.root = rewritten(graph.root, [](const Ref&, const Ref& node) {
    // Float32's roundings cannot be predicted: they depend on the order of every sum.
    if (node->duty != Duty::permitted || !node->rounds() || node->rounding->is_stochastic() ||
        node->rounding->format() == Format::fp32()) {
      return node;
    }
    return changed(node, [](Node& copy) { copy.duty = Duty::required; });
  });
  return graph;
}

const Ref& unwrapped(const Ref& node) {
  const Ref* at = &node;
  while (((*at)->is("reshape") || (*at)->is("cast")) && !(*at)->rounds()) at = (*at)->inputs.data();
  return *at;
}

const Ref& unmoved(const Ref& node) {
  const Ref* at = &node;
  while ((*at)->op->family == Family::movement && (*at)->inputs.size() == 1 &&
         !((*at)->rounds() && (*at)->rounding->is_meaning())) {
    at = (*at)->inputs.data();
  }
  return *at;
}

Uses::Uses(const Refs& nodes) {
  for (const Ref& node : nodes) {
    const std::size_t place = entries_.size();
    entries_[node.get()].place = place;
    for (const Ref& input : node->inputs) {
      Refs& users = entries_[input.get()].users;
      if (users.empty() || users.back() != node) users.push_back(node);
    }
  }
  for (std::size_t place = nodes.size(); place-- > 0;) {
    Entry& entry = entries_[nodes[place].get()];
    // NOLINTNEXTLINE(performance-for-range-copy): `earlier` moves it on.
    for (Ref user : entry.users) {
      Ref& met = entry.funnel;
      if (!met) met = user;
      while (met != user) {
        Ref& earlier = entries_[met.get()].place < entries_[user.get()].place ? met : user;
        earlier = entries_[earlier.get()].funnel;
      }
    }
  }
}

const Refs& Uses::of(const Ref& node) const { return entries_.at(node.get()).users; }

Ref Uses::funnel(const Ref& node) const { return entries_.at(node.get()).funnel; }

}  // namespace fewbits::detail::diagnosis
