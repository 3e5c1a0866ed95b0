#include "case/stages.hpp"

#include <set>

#include "core/text.hpp"
#include "graph/edit.hpp"

namespace fewbits::detail::diagnosis {
namespace {

void check_input_count(const Stage& stage, const OpDef& op) {
  const std::size_t count = stage.inputs.size();
  if (count >= op.least_inputs && count <= op.most_inputs) return;
  if (op.most_inputs == op.least_inputs)
    fail_at("inputs", "{} takes {}, not {}", op.name, counted(op.least_inputs, "input"), count);
  if (op.most_inputs == SIZE_MAX) fail_at("inputs", "{} takes at least one input", op.name);
  fail_at("inputs", "{} takes {} to {} inputs, not {}", op.name, op.least_inputs, op.most_inputs,
          count);
}

Precision precision_of(const Stage& stage, const OpDef& op, const Refs& inputs) {
  if (stage.numbers == Numbers::integers) return Precision::exact();
  if (stage.compute) return Precision::of(*stage.compute);
  if (stage.numbers == Numbers::float64) return Precision::float64();
  Precision narrowest;
  const auto consider = [&](const Precision& other) {
    if (op.works_narrow && other.man >= Format::bf16().man() && other.man < narrowest.man)
      narrowest = other;
  };
  consider(Precision::of(stage.output.format));
  for (const Ref& input : inputs) {
    if (input->is_data) consider(input->digits);
  }
  return narrowest;
}

/// A stage's last node, with its name and its declared rounding.
Ref as_result(const Ref& node, const Stage& stage, bool rounds) {
  return changed(node, [&](Node& copy) {
    copy.name = stage.name;
    const Cast output{stage.output};
    const bool is_plain_float32 = output.is_plain() && output.format() == Format::fp32() &&
                                  output.rounds(Round::nearest_even);
    if (!rounds || stage.numbers != Numbers::floats || (is_plain_float32 && !node->is("cast")))
      return;
    copy.rounding = output;
    const bool is_exact =
        node->op->accuracy == Accuracy::exact && !node->is_noisy && !is_plain_float32;
    copy.duty =
        output.is_meaning() ? Duty::required : (is_exact ? Duty::optional : Duty::permitted);
  });
}

/// Takes away the roundings at the end of a graph that the checkpoint's own stands for.
Ref without_last_rounding(const Ref& root, const std::optional<Cast>& output) {
  const auto is_covered = [&](const Node& node) {
    if (!node.rounding || !output) return !node.rounding;
    const Format& format = node.rounding->format();
    return node.rounding->type.to_string() == output->type.to_string() ||
           (!node.rounding->is_meaning() && node.rounding->rounds(Round::nearest_even) &&
            format.man() >= output->format().man() && format.exp() >= output->format().exp());
  };
  Refs tail;
  for (Ref at = root; !at->is_leaf() && is_covered(*at); at = at->inputs[0]) {
    tail.push_back(at);
    if (at->op->family != Family::movement || at->inputs.size() != 1) break;
  }
  Ref result = root;
  for (std::size_t i = tail.size(); i-- > 0;) {
    result = changed(tail[i], [&](Node& copy) {
      if (i + 1 < tail.size()) copy.inputs[0] = result;
      copy.is_last = true;
      copy.rounding.reset();
      copy.duty = Duty::permitted;
      // A device may cast float64 by way of float32.
      if (output && output->format() != Format::fp32() && copy.is("cast")) copy.rounding = Cast{};
    });
  }
  return result;
}

Graph as_checkpoint(const Ref& result, const Stage& stage) {
  if (stage.numbers != Numbers::floats) return {without_last_rounding(result, {})};
  const Cast output{stage.output};
  if (output.has_known_steps()) return {without_last_rounding(result, output), output};
  // Its steps are unknown, so the cast stays in the graph, and only its float32 product is last.
  Builder build(result);
  build.compute = {};
  return {build("div", {result, build.tensor(scalar_value(1))}), Cast{}};
}

}  // namespace

const OpDef& op_of(const Stage& stage) {
  return stage.callback ? op_named("callback") : find_op(stage.op);
}

std::vector<std::string> inputs_of(const Stage& stage) {
  std::vector<std::string> names = stage.inputs;
  for (const std::string_view key : op_of(stage).named_inputs) {
    const auto found = stage.attributes.find(key);
    if (found == stage.attributes.end()) continue;
    const auto* name = std::get_if<std::string>(&found->second);
    if (name == nullptr)
      fail_at(key, "'{}' must be the name of a tensor or of an earlier stage", key);
    names.push_back(*name);
  }
  return names;
}

StageGraphs::StageGraphs(const Case& input, GraphOptions options) : case_(input) {
  for (const auto& [name, tensor] : input.tensors) {
    const auto* codes = std::get_if<Quantized>(&tensor);
    if (codes == nullptr || !options.only_shapes) {
      leaves_[name] = leaf_of(tensor, name);
      continue;
    }
    leaves_[name] =
        changed(leaf_of(expanded(scalar_value(0), codes->shape()), name),
                [&](Node& leaf) { leaf.codes = std::make_shared<const Quantized>(*codes); });
  }
  for (std::size_t index = 0; index < input.stages.size(); ++index)
    places_.emplace(input.stages[index].name, index);
}

std::optional<std::size_t> StageGraphs::find_stage(std::string_view name) const {
  const auto found = places_.find(name);
  return found == places_.end() ? std::nullopt : std::optional(found->second);
}

Ref StageGraphs::input_named(std::size_t stage, const std::string& name) const {
  if (const auto found = leaves_.find(name); found != leaves_.end()) return found->second;
  const std::optional<std::size_t> source = find_stage(name);
  if (source && *source < stage) return results_[*source];
  if (source == stage) fail_at("inputs", "a stage cannot be its own input");
  if (source)
    fail_at("inputs", "{} is a later stage; list the stages in the order in which they run",
            quote(name));
  Keys known;
  for (const auto& entry : leaves_) known.push_back(entry.first);
  for (const Stage& earlier : std::span(case_.stages).first(stage))
    known.emplace_back(earlier.name);
  const std::string hint =
      known.empty() ? "there are no tensors"
                    : fmt::format("did you mean {}?", printable(nearest_names(name, known)));
  fail_at("inputs", "{} is neither a tensor nor an earlier stage; {}", quote(name), hint);
}

Ref StageGraphs::expand(std::size_t index, Refs inputs, const GraphOptions& options,
                        bool& took_second) const {
  const Stage& stage = case_.stages[index];
  const OpDef& op = op_of(stage);
  const auto origin = std::make_shared<const Origin>(Origin{stage.name, stage.op, stage.source});
  Builder build(origin, precision_of(stage, op, inputs), mixed(index + 1));
  if (options.without_casts && build.compute.is_narrow()) build.compute = {};
  if (!options.without_casts) {
    build.operands = stage.operands;
    build.accumulate = stage.accumulate;
    if (stage.numbers == Numbers::floats) build.output = {stage.output};
  }
  build.wants_second = options.takes_second;
  Node call{.op = &op, .inputs = std::move(inputs), .attributes = stage.attributes};
  if (stage.callback) call.callback = std::make_shared<const Callback>(stage.callback);
  auto slot = static_cast<std::int64_t>(stage.inputs.size());
  for (const std::string_view key : op.named_inputs) {
    if (call.has(key)) call.attributes.find(key)->second = slot++;
  }
  Ref result = build.add(std::move(call));
  if (result->origin != origin || result->rounding) result = build("cast", {result});
  took_second = took_second || build.took_second;
  return as_result(result, stage, !options.without_casts || Cast{stage.output}.is_meaning());
}

Ref StageGraphs::add(std::size_t index) {
  const Stage& stage = case_.stages[index];
  if (stage.name.empty()) fail_at("name", "a stage needs a name");
  if (leaves_.contains(stage.name) || find_stage(stage.name) != index) {
    fail_at("name", "{} has this name too; rename one of them",
            leaves_.contains(stage.name) ? "a tensor" : "an earlier stage");
  }
  const OpDef& op = op_of(stage);
  check_input_count(stage, op);
  for (const auto& entry : stage.attributes) {
    if (std::ranges::count(op.attributes, entry.first) +
            std::ranges::count(op.named_inputs, entry.first) ==
        0)
      fail_at("op", "{} has no attribute {}", op.name, quote(entry.first));
  }
  Refs inputs;
  for (const std::string& name : inputs_of(stage)) inputs.push_back(input_named(index, name));
  try {
    bool took_second = false;
    return results_.emplace_back(expand(index, std::move(inputs), {}, took_second));
  } catch (const StageError&) {
    throw;
  } catch (const Error& error) {
    throw StageError("inputs", error.what());
  }
}

Ref StageGraphs::known_leaf(std::size_t stage, const CaseTensor& values) {
  Ref& leaf = known_leaves_[&values];
  if (leaf) return leaf;
  const Stage& declared = case_.stages[stage];
  return leaf = changed(leaf_of(values, declared.name), [&](Node& copy) {
           if (copy.value.shape != shape(stage)) copy.codes.reset();
           copy.value = reshaped(copy.value, shape(stage));
           if (declared.numbers == Numbers::floats) copy.rounding = Cast{declared.output};
           copy.duty = Duty::skipped;
         });
}

StageGraphs::Segment StageGraphs::segment(std::size_t stage, const Known& known,
                                          GraphOptions options) {
  std::set<std::size_t, std::greater<>> needed{stage};
  std::set<std::size_t> given;
  for (const std::size_t later : needed) {
    for (const std::string& name : inputs_of(case_.stages[later])) {
      const auto source = find_stage(name);
      if (source)
        known[*source] != nullptr ? void(given.insert(*source)) : void(needed.insert(*source));
    }
  }
  Segment segment{.stages = {needed.rbegin(), needed.rend()},
                  .known = {given.begin(), given.end()}};
  const bool is_as_added = given.empty() && !options.takes_second && !options.without_casts;
  std::map<std::size_t, Ref> made;
  for (const std::size_t index : segment.known) made[index] = known_leaf(index, *known[index]);
  for (const std::size_t index : is_as_added ? Indices{} : segment.stages) {
    Refs inputs;
    for (const std::string& name : inputs_of(case_.stages[index])) {
      const auto source = find_stage(name);
      inputs.push_back(source ? made[*source] : leaves_.at(name));
    }
    made[index] = expand(index, std::move(inputs), options, segment.has_second);
  }
  segment.graph = as_checkpoint(is_as_added ? results_[stage] : made[stage], case_.stages[stage]);
  return segment;
}

}  // namespace fewbits::detail::diagnosis
