#include "graph/interpreter.hpp"

#include <stdexcept>

#include "core/interrupt.hpp"
#include "graph/plan.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Past this, later runs compute values again.
constexpr std::size_t kLargestMemo = std::size_t{512} << 20;

/// The part of a step's values that another one needs.
Value part_of(const Step& step, const Region& wanted) {
  if (size_of(wanted) == 0) return {ElementType::of<double>(), extents_of(wanted)};
  return selected(step.value, within(wanted, *step.region));
}

Value gathered_part(const Step& step, const Region& wanted, Memo& parts) {
  const Memo::Known* found = parts.find(*step.node, wanted);
  if (found != nullptr && size_of(found->region) == size_of(wanted)) return found->value;
  Value part = part_of(step, wanted);
  parts.values.insert_or_assign(step.node.get(), Memo::Known{step.node, wanted, part});
  return part;
}

Value run_step(const Plan& plan, const Step& step, const RunOptions& options, bool is_slice) {
  const Node& node = *step.node;
  const Region& region = *step.region;
  if (size_of(region) == 0) return part_of(step, region);
  std::vector<Value> inputs;
  inputs.reserve(step.inputs.size());
  for (std::size_t slot = 0; slot < step.inputs.size(); ++slot) {
    const Step& input = plan[step.inputs[slot]];
    const Region wanted = node.op->needs(node, slot, region);
    // A leaf that an edit has made is not met again.
    const bool is_kept = options.parts != nullptr && !is_slice && input.is_known &&
                         (!input.node->is_leaf() || !input.node->origin) &&
                         size_of(wanted) > kGridGrain && !wanted.back().is_range();
    inputs.push_back(is_kept ? gathered_part(input, wanted, *options.parts)
                             : part_of(input, wanted));
  }
  const bool rough = options.rough && node.compute.man <= Precision{}.man;
  const Work work{node, inputs, region, extents_of(region), rough, is_slice};
  return options.rounder != nullptr ? options.rounder->evaluate(work) : Rounder().evaluate(work);
}

void record(const Step& step, const RunOptions& options) {
  const Node& node = *step.node;
  Memo& memo = *options.record;
  if (node.is_bound() && node.rounding->has_tensor_scale() &&
      size_of(*step.region) == node.size() && node.size() > 0) {
    const Floats values = to_floats(step.value);
    const auto all = values.span();
    const std::size_t largest =
        std::ranges::max_element(all, {}, [](float x) { return std::abs(x); }) - all.begin();
    memo.anchors[node.seed] = hull_of({largest}, node.shape);
  }
  const bool is_wanted = options.keep == Keep::all || !node.is_noisy || is_first_product(node);
  if (!is_wanted || memo.bytes > kLargestMemo || memo.find(node, *step.region) != nullptr) return;
  memo.values.insert_or_assign(&node, Memo::Known{step.node, *step.region, step.value});
  if (node.op->family != Family::movement || node.rounds())
    memo.bytes += step.value.size() * step.value.type.bytes;
}

Value run_in_slices(const Plan& plan, std::size_t index, const RunOptions& options);

// NOLINTNEXTLINE(misc-no-recursion): a slice has no virtual steps.
void run_plan(Plan& plan, const RunOptions& options, bool is_slice) {
  std::multimap<std::size_t, std::size_t> held;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    Step& step = plan[i];
    if (!step.region || step.is_known || step.is_virtual) continue;
    check_interrupt();
    const bool is_sliced =
        std::ranges::any_of(step.inputs, [&](std::size_t input) { return plan[input].is_virtual; });
    step.value =
        is_sliced ? run_in_slices(plan, i, options) : run_step(plan, step, options, is_slice);
    if (options.record != nullptr && !is_slice) record(step, options);
    held.emplace(step.last_use, i);
    for (; !held.empty() && held.begin()->first <= i; held.erase(held.begin()))
      plan[held.begin()->second].value = {};
  }
}

// NOLINTNEXTLINE(misc-no-recursion)
Value run_in_slices(const Plan& plan, std::size_t index, const RunOptions& options) {
  const Slicer slicer(plan, index);
  const Shape shape = extents_of(*plan[index].region);
  Value whole = value_of(grid_for<double>(shape), shape);
  parallel_for(slicer.count(), 1, [&](std::size_t begin, std::size_t end) {
    const GridMemory memory;
    for (std::size_t slice = begin; slice < end; ++slice) {
      Plan part = slicer.plan_for(slice);
      run_plan(part, options, true);
      place(part.back().value, slicer.places(slice), whole);
    }
  });
  return whole;
}

}  // namespace

const Memo::Known* Memo::find(const Node& node, const Region& region) const {
  const auto found = values.find(&node);
  return found != values.end() && covers(found->second.region, region) ? &found->second : nullptr;
}

bool is_first_product(const Node& node) {
  return node.is("product") && std::ranges::none_of(node.inputs, &Node::is_noisy);
}

Value finished(const Node& node, Value result) {
  if (node.is_bound()) return cast_value(result, *node.rounding);
  if (node.duty != Duty::in_range) return result;
  const double largest = node.rounding->format().max();
  const auto overflow = [=](const double* x, const double* cast, double* out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) out[i] = std::abs(x[i]) > largest ? cast[i] : x[i];
  };
  return map_runs(result.shape, overflow, result, cast_value(result, *node.rounding));
}

Value Rounder::evaluate(const Work& work) {
  return finished(work.node, work.node.op->evaluate(work));
}

Value evaluate(const Ref& root, const Region& region, const RunOptions& options) {
  if (region.size() != root->shape.size())
    throw std::logic_error("an edit changed a graph's shape");
  Plan plan = plan_run(root, region, options);
  if (options.cost != nullptr) *options.cost = cost_of_plan(plan);
  run_plan(plan, options, false);
  return part_of(plan.back(), region);
}

double cost_of(const Ref& root, const Region& region, const Memo* known) {
  Plan plan = plan_run(root, region, {.known = known});
  for (Step& step : plan)
    step.is_known = step.is_known || (known == nullptr && !step.node->is_noisy);
  return cost_of_plan(plan);
}

}  // namespace fewbits::detail::diagnosis
