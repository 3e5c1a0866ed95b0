#include "graph/plan.hpp"

#include <numeric>
#include <set>

#include "core/fail.hpp"
#include "graph/edit.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// In elements. A step is held whole if it is small, or no larger than twice the largest input.
constexpr std::size_t kAlwaysHeld = std::size_t{2} << 20;
constexpr std::size_t kNeverHeld = std::size_t{16} << 20;
// A slice's steps stay in the cache.
constexpr std::size_t kSlice = std::size_t{128} << 10;
// 2 GiB of float64, of which a run holds several.
constexpr std::size_t kLargestStep = std::size_t{1} << 28;
// Smaller slices are not worth more repeated work than this.
constexpr double kDearerSlices = 1.1;

// In nanoseconds.
constexpr double kCostOfStep = 1500;
constexpr double kCostOfElement = 1.5;
constexpr double kCostOfCalledElement = 20;  // It is copied to another library, and back.
constexpr double kCostOfMultiplyAdd = 0.05;

bool is_computed(const Step& step) { return step.region && !step.is_known; }

bool must_be_whole(const Node& node) {
  return node.callback != nullptr || (node.is_bound() && node.rounding->chooses_scales());
}

/// Numbers each set of virtual steps that use each other.
Indices virtual_groups(const Plan& plan) {
  Indices groups(plan.size());
  std::iota(groups.begin(), groups.end(), 0);
  const auto find = [&](std::size_t i) {
    while (groups[i] != i) i = groups[i] = groups[groups[i]];
    return i;
  };
  for (std::size_t i = 0; i < plan.size(); ++i) {
    for (const std::size_t input : plan[i].inputs) {
      if (plan[i].is_virtual && plan[input].is_virtual) groups[find(input)] = find(i);
    }
  }
  for (std::size_t i = 0; i < plan.size(); ++i) groups[i] = find(i);
  return groups;
}

/// A small step that leaves a group and comes back to it, as a row's maximum does, joins the group.
/// Otherwise the group would be computed twice.
void absorb_detours(Plan& plan) {
  const Indices groups = virtual_groups(plan);
  std::vector<std::set<std::size_t>> before(plan.size());
  std::vector<std::set<std::size_t>> after(plan.size());
  const auto pass_on = [&](auto& sets, std::size_t from, std::size_t to) {
    if (!is_computed(plan[from]) || plan[to].is_virtual) return;
    if (plan[from].is_virtual) sets[to].insert(groups[from]);
    sets[to].insert(sets[from].begin(), sets[from].end());
  };
  for (std::size_t i = 0; i < plan.size(); ++i) {
    for (const std::size_t input : plan[i].inputs) pass_on(before, input, i);
  }
  for (std::size_t i = plan.size(); i-- > 0;) {
    for (const std::size_t input : plan[i].inputs) pass_on(after, i, input);
  }
  for (std::size_t i = 0; i < plan.size(); ++i) {
    if (!is_computed(plan[i]) || must_be_whole(*plan[i].node)) continue;
    for (const std::size_t group : before[i]) plan[i].is_virtual |= after[i].contains(group);
  }
}

void mark_virtual(Plan& plan) {
  std::size_t largest = size_of(*plan.back().region);
  for (const Step& step : plan) {
    if (step.node->is_leaf() && step.node->is_data) largest = std::max(largest, step.node->size());
  }
  const std::size_t held = std::clamp(2 * largest, kAlwaysHeld, kNeverHeld);
  bool any = false;
  for (Step& step : std::span(plan).first(plan.size() - 1)) {
    if (!is_computed(step) || must_be_whole(*step.node)) continue;
    step.is_virtual = size_of(*step.region) > held;
    any = any || step.is_virtual;
  }
  if (any) absorb_detours(plan);
}

void mark_last_uses(Plan& plan) {
  plan.back().last_use = plan.size();
  for (std::size_t i = plan.size(); i-- > 0;) {
    if (!is_computed(plan[i])) continue;
    for (const std::size_t input : plan[i].inputs) {
      plan[input].last_use =
          std::max(plan[input].last_use, plan[i].is_virtual ? plan[i].last_use : i);
    }
  }
}

std::size_t largest_step(const Plan& plan) {
  std::size_t largest = 0;
  for (const Step& step : plan) {
    if (is_computed(step)) largest = std::max(largest, size_of(*step.region));
  }
  return largest;
}

}  // namespace

Region scale_context(const Node& node, Region region, const Memo* known) {
  if (!node.is_bound() || !node.rounding->chooses_scales() || region.empty()) return region;
  if (node.rounding->has_tensor_scale()) {
    if (known == nullptr || !known->anchors.contains(node.seed)) return whole_region(node.shape);
    const Region& anchor = known->anchors.at(node.seed);
    if (!covers(whole_region(node.shape), anchor)) return whole_region(node.shape);
    region = united(region, anchor);
  }
  for (const std::size_t axis : node.rounding->scaled_axes(region.size()))
    region[axis] = {0, node.shape[axis]};
  return region;
}

void demand_inputs(Plan& plan, std::size_t index) {
  const Step& step = plan[index];
  if (size_of(*step.region) == 0) return;
  for (std::size_t slot = 0; slot < step.inputs.size(); ++slot) {
    Step& input = plan[step.inputs[slot]];
    if (input.is_known) continue;
    const Region wanted = step.node->op->needs(*step.node, slot, *step.region);
    if (size_of(wanted) > 0) input.region = input.region ? united(*input.region, wanted) : wanted;
  }
}

Plan plan_run(const Ref& root, const Region& region, const RunOptions& options) {
  Plan plan;
  std::unordered_map<const Node*, std::size_t> places;
  for (Ref& node : nodes_of(root)) {
    places[node.get()] = plan.size();
    Step& step = plan.emplace_back(Step{std::move(node)});
    for (const Ref& input : step.node->inputs) step.inputs.push_back(places[input.get()]);
    if (!step.node->is_leaf()) continue;
    step.region = whole_region(step.node->shape);
    step.value = step.node->value;
    step.is_known = true;
  }
  if (!plan.back().is_known) plan.back().region = region;
  for (std::size_t i = plan.size(); i-- > 0;) {
    Step& step = plan[i];
    if (!is_computed(step)) continue;
    if (options.known != nullptr &&
        (options.rounder == nullptr || !options.rounder->wants(*step.node))) {
      if (const Memo::Known* found = options.known->find(*step.node, *step.region)) {
        step.region = found->region;
        step.value = found->value;
        step.is_known = true;
        continue;
      }
    }
    step.region = scale_context(*step.node, *step.region, options.known);
    demand_inputs(plan, i);
  }
  mark_virtual(plan);
  mark_last_uses(plan);
  return plan;
}

double cost_of_plan(const Plan& plan) {
  double cost = 0;
  for (const Step& step : plan) {
    if (!is_computed(step)) continue;
    const Node& node = *step.node;
    const auto size = static_cast<double>(size_of(*step.region));
    cost += kCostOfStep + kCostOfElement * size;
    for (const Ref& input : node.callback ? node.inputs : Refs{})
      cost += kCostOfCalledElement * (size + static_cast<double>(input->size()));
    if (node.op->family != Family::product && node.op->family != Family::reduction) continue;
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot)
      cost += static_cast<double>(size_of(node.op->needs(node, slot, *step.region)));
    if (node.op->family == Family::product)
      cost += kCostOfMultiplyAdd * size * static_cast<double>(node.inputs[0]->shape.back());
  }
  return cost;
}

Slicer::Slicer(const Plan& plan, std::size_t index)
    : region_(*plan[index].region), chunk_(extents_of(region_)) {
  std::set<std::size_t, std::greater<>> needed{index};
  for (const std::size_t i : needed) {
    if (i == index || plan[i].is_virtual)
      needed.insert(plan[i].inputs.begin(), plan[i].inputs.end());
  }
  const Indices order(needed.rbegin(), needed.rend());
  for (const std::size_t i : order) {
    Step& step = steps_.emplace_back(plan[i]);
    step.is_known = step.region && i != index && !step.is_virtual;
    if (i != index && !step.is_virtual) step.inputs.clear();
    if (!step.is_known) step.region.reset();
    step.is_virtual = false;
    for (std::size_t& input : step.inputs) {
      input = std::ranges::lower_bound(order, input) - order.begin();
      steps_[input].last_use = steps_.size() - 1;
    }
  }
  steps_.back().last_use = steps_.size();
  if (!must_be_whole(*plan[index].node)) choose_chunk();
  if (const std::size_t largest = largest_step(plan_for(0)); largest > kLargestStep) {
    fail(
        "{} needs an intermediate of {} elements that cannot be computed in slices; the limit is "
        "{}, so check a smaller shape",
        plan[index].node->origin->stage, largest, kLargestStep);
  }
}

void Slicer::choose_chunk() {
  const auto measure = [&] {
    const Plan first = plan_for(0);
    return std::pair(cost_of_plan(first) * static_cast<double>(count()), largest_step(first));
  };
  for (auto now = measure(); now.second > kSlice;) {
    const Shape before = chunk_;
    Shape best;
    std::pair<double, std::size_t> least{kInfinity, 0};
    for (std::size_t axis = 0; axis < before.size(); ++axis) {
      chunk_ = before;
      chunk_[axis] = ceil_div(before[axis], 2);
      const auto tried = measure();
      if (tried.second < now.second && tried < least)
        std::tie(least, best) = std::pair(tried, chunk_);
    }
    const bool is_worth = now.second > kAlwaysHeld || least.first < kDearerSlices * now.first;
    chunk_ = !best.empty() && is_worth ? best : before;
    if (chunk_ == before) return;
    now = least;
  }
}

std::size_t Slicer::count() const {
  std::size_t slices = 1;
  for (std::size_t axis = 0; axis < chunk_.size(); ++axis)
    slices *= ceil_div(region_[axis].size(), chunk_[axis]);
  return slices;
}

Region Slicer::places(std::size_t slice) const {
  Region found(chunk_.size());
  for (std::size_t axis = chunk_.size(); axis-- > 0;) {
    const std::size_t along = ceil_div(region_[axis].size(), chunk_[axis]);
    const std::size_t begin = slice % along * chunk_[axis];
    found[axis] = {begin, std::min(begin + chunk_[axis], region_[axis].size())};
    slice /= along;
  }
  return found;
}

Plan Slicer::plan_for(std::size_t slice) const {
  Plan plan = steps_;
  Region region = places(slice);
  for (std::size_t axis = 0; axis < region.size(); ++axis)
    region[axis] = region_[axis].part(region[axis][0], region[axis][0] + region[axis].size());
  plan.back().region = region;
  for (std::size_t i = plan.size(); i-- > 0;) {
    if (!is_computed(plan[i])) continue;
    demand_inputs(plan, i);
  }
  return plan;
}

}  // namespace fewbits::detail::diagnosis
