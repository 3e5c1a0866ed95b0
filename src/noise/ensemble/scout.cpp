#include "noise/ensemble/scout.hpp"

#include "noise/lone_product.hpp"
#include "noise/ties.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// The product that a step scales by something that is not a power of two, or null.
const Node* product_scaled_by(const Node& node) {
  if ((!node.is("mul") && !node.is("div")) || node.compute.is_exact()) return nullptr;
  for (std::size_t slot = 0; slot < (node.is("mul") ? 2U : 1U); ++slot) {
    const Ref& scaled = unmoved(node.inputs[slot]);
    const Ref& scale = unmoved(node.inputs[1 - slot]);
    int exponent = 0;
    if (scaled->is("product") && scale->size() < scaled->size() &&
        std::abs(std::frexp(scale->constant().value_or(0), &exponent)) != 0.5) {
      return scaled.get();
    }
  }
  return nullptr;
}

template <class Map, class Key>
auto* entry_for(const Work& work, Map& map, const Key& key) {
  const auto found = work.is_slice ? map.end() : map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

}  // namespace

Scout::Scout(const Graph& graph, Effort effort, const Memo& known)
    : effort_(effort), known_(known) {
  if (graph.output) output_ = Precision::of(graph.output->format());
  for (const Ref& node : nodes_of(graph.root)) {
    const bool is_fed =
        std::ranges::any_of(node->inputs, [&](const Ref& input) { return wants(*input); });
    const bool is_doubted = effort >= Effort::careful && has_doubtful_ties(*node);
    const bool chooses = node->op->other_choice != nullptr;
    if (!node->is_noisy && !is_fed && !is_doubted && !chooses) continue;
    live_.insert(node.get());
    has_choices_ = has_choices_ || chooses;
    has_brinks_ = has_brinks_ || node->is_bound() || (node->op->jumps && is_fed);
    if (const Node* product = product_scaled_by(*node)) rescaled_.insert(product);
  }
}

Value Scout::evaluate(const Work& work) {
  const Node& node = work.node;
  if (!wants(node) || work.is_slice) return Rounder::evaluate(work);
  const std::optional<Value> sums = known_sums(work);
  Value result = sums ? *sums : node.op->evaluate(work);
  if (node.op->jumps || node.op->other_choice != nullptr) {
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot)
      note_brink(work, slot, work.inputs[slot]);
  }
  if (node.op->other_choice != nullptr) choices_[&node] = result;
  if (node.op->accuracy == Accuracy::summed && !node.compute.is_exact() &&
      work.inputs[0].size() > 0) {
    sums_[&node] = summation_noise(work, to_doubles(result), effort_);
  }
  if (node.is_bound()) note_brink(work, kResult, result);
  return finished(node, std::move(result));
}

std::optional<Value> Scout::known_sums(const Work& work) const {
  const Node& node = work.node;
  if (!is_first_product(node) || node.is_bound() || node.duty == Duty::in_range ||
      std::ranges::any_of(node.inputs, [&](const Ref& input) { return wants(*input); }))
    return std::nullopt;
  const Memo::Known* found = known_.find(node, work.region);
  if (found == nullptr) return std::nullopt;
  return selected(found->value, within(work.region, found->region));
}

void Scout::note_brink(const Work& work, std::size_t slot, const Value& values) {
  const Doubles centre = to_doubles(values);
  brinks_[{&work.node, slot}] = {centre, tabulate<double>(centre, [](std::size_t) { return 0; })};
}

const Grid<Noise>* Scout::sum_noise(const Work& work) const {
  return entry_for(work, sums_, &work.node);
}

const Value* Scout::choice(const Work& work) const { return entry_for(work, choices_, &work.node); }

Scout::Brink* Scout::brink(const Work& work, std::size_t slot) {
  return entry_for(work, brinks_, std::pair(&work.node, slot));
}

}  // namespace fewbits::detail::diagnosis
