#include "judge/liberties.hpp"

#include <ranges>
#include <set>

#include "core/text.hpp"
#include "format/names.hpp"
#include "noise/lone_product.hpp"

namespace fewbits::detail::diagnosis {
namespace {

using Liberties = std::vector<Liberty>;
using Change = std::function<void(Node&)>;

// Beyond this many nodes of a kind, a kernel is taken to treat them all alike.
constexpr std::size_t kMostSingly = 16;

std::function<Graph(const Graph&)> changing(const Refs& nodes, Change change) {
  std::set<std::uint64_t> seeds;
  for (const Ref& node : nodes) seeds.insert(node->seed);
  return [seeds, change = std::move(change)](const Graph& graph) {
    Refs chosen = nodes_of(graph.root);
    std::erase_if(chosen, [&](const Ref& node) { return !seeds.contains(node->seed); });
    return with_changed(graph, chosen, change);
  };
}

/// For all the nodes that `applies` to, and then for each. `note` takes what they are called.
void add_each(const Refs& nodes, FunctionRef<bool(const Node&)> applies, const Change& change,
              FunctionRef<std::string(const std::string&, const Node&)> note, Liberties& out) {
  Refs chosen;
  std::ranges::copy_if(nodes, std::back_inserter(chosen),
                       [&](const Ref& node) { return applies(*node); });
  if (chosen.size() > 1)
    out.push_back({note("the operands", *chosen[0]), changing(chosen, change)});
  if (chosen.size() > kMostSingly) return;
  for (const Ref& node : chosen)
    out.push_back({note("the values of " + label(node), *node), changing({node}, change)});
}

void add_casts(const Refs& nodes, Liberties& out) {
  const auto is_optional = [](const Node& node) {
    return node.duty == Duty::optional && node.rounds();
  };
  add_each(
      nodes, is_optional, [](Node& node) { node.duty = Duty::skipped; },
      [](const std::string& what, const Node& node) {
        return fmt::format("{} are not rounded to {}, which is more accurate than declared", what,
                           node.rounding->name());
      },
      out);
  add_each(
      nodes,
      [&](const Node& node) {
        return is_optional(node) && node.rounding->format() == Format::tf32();
      },
      [](Node& node) { node.rounding = node.rounding->with_rounding(Round::toward_zero); },
      [](const std::string& what, const Node&) {
        return what + " are truncated to tf32, as tensor cores do";
      },
      out);
}

/// An operand that comes as codes may be widened to the declared type, with its scales applied.
void add_widenings(const Refs& nodes, Liberties& out) {
  const auto declared = [](const Node& node) {
    return Cast{std::get<std::string>(node.attributes.at("declared"))};
  };
  add_each(
      nodes,
      [&](const Node& node) {
        if (!node.is_operand || !unmoved(node.inputs[0])->codes) return false;
        return !declared(node).is_meaning() && declared(node).format() != Format::fp32();
      },
      [=](Node& node) {
        node.rounding = declared(node);
        node.duty = Duty::required;
      },
      [&](const std::string& what, const Node& node) {
        return fmt::format("{} are dequantised to {} before the product", what,
                           declared(node).name());
      },
      out);
}

void add_scale_rules(const Refs& nodes, Liberties& out) {
  for (const auto& [name, rule] : kScaleRuleNames) {
    add_each(
        nodes,
        [chosen = rule](const Node& node) {
          return node.is_bound() && node.rounding->with_scale_rule(chosen);
        },
        [chosen = rule](Node& node) {
          node.rounding = node.rounding->with_scale_rule(chosen).value_or(*node.rounding);
        },
        [text = name](const std::string& what, const Node&) {
          return fmt::format("the scales of {} follow the rule {}", what, text);
        },
        out);
  }
}

void add_overflows(const Refs& nodes, Liberties& out) {
  add_each(
      nodes,
      [](const Node& node) {
        return node.duty == Duty::permitted && node.rounds() &&
               node.rounding->format().exp() < Format::fp32().exp();
      },
      [](Node& node) { node.duty = Duty::in_range; },
      [](const std::string& what, const Node& node) {
        return fmt::format("{} leave the range of {}", what, node.rounding->name());
      },
      out);
}

/// Fused attention rounds its weights before it divides them by their sum.
void add_late_divisions(const Refs& nodes, Liberties& out) {
  Refs casts;
  std::ranges::copy_if(nodes, std::back_inserter(casts), [](const Ref& node) {
    if (!node->is_operand || !node->is_bound() || !node->is_noisy) return false;
    const Ref& source = unmoved(node->inputs[0]);
    return source->is("div") && unmoved(source->inputs[0])->is("exp");
  });
  if (casts.empty()) return;
  out.push_back({"the weights of the softmax are cast on another scale, before they are normalised",
                 changing(casts, [](Node& node) { node.duty = Duty::permitted; }),
                 Liberty::Kind::both});
}

/// Two scores that lie alike between their neighbours get like errors on every shifted grid, and
/// the softmax cancels those. A real boundary may still lie between them.
void add_stored_scores(const Refs& nodes, Liberties& out) {
  const auto stored_as = [](const Node& node) -> std::optional<Format> {
    if (!node.is("product") || node.is_bound()) return std::nullopt;
    for (const Format& format : {Format::bf16(), Format::fp16()}) {
      if (node.digits == Precision::of(format)) return format;
    }
    return std::nullopt;
  };
  Refs scores;
  std::set<const Node*> before_exp;
  for (const Ref& node : nodes | std::views::reverse) {
    if (!node->is("exp") && !before_exp.contains(node.get())) continue;
    if (stored_as(*node)) scores.push_back(node);
    if (node->is("product")) continue;
    for (const Ref& input : node->inputs) before_exp.insert(input.get());
  }
  if (scores.empty()) return;
  out.push_back({"the scores are rounded before the softmax", changing(scores, [=](Node& node) {
                   if (const auto format = stored_as(node)) {
                     node.compute = {};
                     node.rounding = Cast{*format};
                     node.duty = Duty::required;
                   }
                 })});
}

/// Each part of a split of k has roundings of its own, however short it is.
void add_short_splits(const Refs& nodes, Liberties& out) {
  Refs sums;
  std::ranges::copy_if(nodes, std::back_inserter(sums), [](const Ref& node) {
    return node->summation && node->summation->accumulate.kind == Accumulator::Kind::rounded &&
           node->summation->accumulate.interval > 1;
  });
  if (sums.empty()) return;
  for (std::size_t most = sums[0]->summation->accumulate.interval / 2; most > 0; most /= 2) {
    const auto shorten = [most](Node& node) {
      SumRules summation = *node.summation;
      summation.accumulate.interval = std::min(summation.accumulate.interval, most);
      node.summation = std::make_shared<const SumRules>(summation);
    };
    out.push_back({fmt::format("the sum is as noisy as one that is split into parts of {}",
                               counted(most, "product")),
                   changing(sums, shorten), Liberty::Kind::noise});
  }
}

bool may_round_early(const Node& node) {
  return node.is("product") && node.inputs.size() > 2 && !node.summation->rounds_early &&
         node.summation->early.format() != Format::fp32() &&
         node.summation->early.has_known_steps();
}

}  // namespace

Graph rounding_early(const Graph& graph) {
  Graph early = graph;
  early.root = rewritten(graph.root, [](const Ref&, const Ref& node) {
    if (!may_round_early(*node)) return node;
    return with_summation(node, [](SumRules& summation) { summation.rounds_early = true; });
  });
  return early;
}

std::vector<Liberty> liberties_of(const Graph& graph) {
  const Refs nodes = nodes_of(graph.root);
  Liberties out;
  // Simulated devices round early anyway, unless that is to 8 bits or fewer.
  const Ref& last = unwrapped(graph.root);
  if (may_round_early(*last) && (lone_product(graph) || last->summation->early.is_meaning())) {
    out.push_back({fmt::format("{} rounds its sum to {} before it adds the bias",
                               last->origin->stage, last->summation->early.name()),
                   rounding_early, Liberty::Kind::both});
  }
  for (const auto add : {add_casts, add_widenings, add_scale_rules, add_overflows,
                         add_late_divisions, add_stored_scores, add_short_splits}) {
    add(nodes, out);
  }
  // Shifted roundings never make two values equal, as real ones do.
  if (std::ranges::any_of(nodes, [](const Ref& node) {
        return (node->is("eq") || node->is("ne")) && node->is_noisy;
      }))
    out.push_back({"the values that are compared are rounded first", unfused});
  return out;
}

}  // namespace fewbits::detail::diagnosis
