#include "diagnose/references.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::size_t kListedCrossings = 1000;

Tensor as_tensor(const Floats& grid) {
  return {MutableView(grid.values, ElementType::of<float>(), {grid.rows, grid.columns}),
          grid.owner};
}

/// The segment as a high-precision reference computes it: without casts, and with float32 sums.
Segment without_casts(Segment segment) {
  for (Node& node : segment.nodes) {
    node.operands = {};
    node.accumulate = {};
    const bool last = &node == &segment.nodes.back();
    if (!last || node.output.type.chooses_scales()) node.output = {};
  }
  return segment;
}

void explain_rows(Crossings& crossings, const StageDiagnosis& figures) {
  const Indices& failing = figures.against_reference->mismatch_rows;
  for (const std::size_t row : failing) {
    const bool replay_fails =
        figures.against_replay &&
        std::ranges::binary_search(figures.against_replay->mismatch_rows, row);
    const bool healthy = figures.checked && figures.verdict == Verdict::rounding;
    // An accumulator's own noise can exceed the tolerance too; that alone is no objection.
    const bool accounted = figures.against_replay && (!replay_fails || healthy);
    crossings.explained_rows +=
        static_cast<std::size_t>(accounted && std::ranges::binary_search(crossings.rows, row));
  }
  crossings.explain_failing_rows = !failing.empty() && crossings.explained_rows == failing.size();
}

}  // namespace

References::References(const Case& input, SegmentBuilder& builder)
    : case_(input), builder_(builder) {
  for (const Stage& stage : input.stages) values_.push_back(stage.reference);
}

Floats References::of(std::size_t stage) {
  if (!values_[stage]) {
    SegmentBuilder::Known known;
    for (const auto& value : values_) known.push_back(value ? &*value : nullptr);
    Segment segment = builder_.build(stage, known);
    for (Node& node : segment.nodes) {
      if (node.output.is_stochastic()) node.output = node.output.with_rounding(Round::nearest_even);
    }
    values_[stage] = as_tensor(replay(segment, Effort::values).rounded);
  }
  return to_floats(*values_[stage], builder_.columns(stage));
}

void References::offer(std::size_t stage, const Assessment& assessment) {
  if (values_[stage] || !assessment.variants.empty()) return;
  for (const Node& node : assessment.segment.nodes) {
    if (node.output.is_stochastic()) return;
    for (const Input& input : node.inputs) {
      const auto source = builder_.find_stage(input.name);
      if (source && (!input.node || case_.stages[*source].reference)) return;
    }
  }
  values_[stage] = as_tensor(assessment.replay.rounded);
}

bool References::is_wrong(std::size_t stage, const Replay& replay) {
  const Floats reference = of(stage);
  std::vector<double> badness(reference.rows);
  for_each_row(reference, [&](std::size_t row) {
    for (std::size_t column = 0; column < reference.columns; ++column) {
      const double gap = std::abs(reference(row, column) - replay.rounded(row, column));
      badness[row] = std::max(badness[row], std::isnan(gap) ? kInfinity : gap);
    }
  });
  const auto passes = [&](Segment segment) {
    segment.actual = reference;
    const bool tensor_scale = std::ranges::any_of(segment.nodes, [](const Node& node) {
      return node.output.has_tensor_scale() || node.operands[0].has_tensor_scale();
    });
    if (!tensor_scale) segment = segment.sample(sample_rows(segment, badness, {}));
    return assess(segment).passed();
  };
  SegmentBuilder::Known given;
  for (const Stage& earlier : case_.stages)
    given.push_back(earlier.reference ? &*earlier.reference : nullptr);
  const Segment from_given = builder_.build(stage, given);
  if (passes(from_given) || passes(without_casts(from_given))) return false;
  // Its files may be rounded copies of what it went on with.
  const Segment from_start = builder_.build(stage, SegmentBuilder::Known(given.size()));
  return from_start.nodes.size() == from_given.nodes.size() ||
         !(passes(without_casts(from_start)) || passes(from_start));
}

Crossings References::crossings(std::size_t stage, const StageDiagnosis& figures) {
  const Stage& declared = case_.stages[stage];
  const auto source = builder_.find_stage(declared.inputs[0]);
  if ((declared.op != Op::matmul && declared.op != Op::cast) || !source ||
      !case_.stages[*source].actual)
    return {};
  const CaseTensor& given = *case_.stages[*source].actual;
  Cast cast{declared.op == Op::matmul ? declared.operands.a : declared.output};
  if (declared.op == Op::matmul && std::holds_alternative<Quantized>(given)) cast = {};
  if (cast.is_stochastic()) return {};  // Its boundaries are drawn at random.

  const Floats actual = to_floats(given, builder_.columns(*source));
  const Floats reference = of(*source);
  const Floats actual_cast = cast_values(actual, cast);
  const Floats reference_cast = cast_values(reference, cast);
  // A tensor's own scale moves every value a little; another code moves one by a step.
  const double blur = cast.scales_exactly() ? 0 : cast.type.format.eps() / 4;
  Crossings crossings;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const float ours = actual_cast[i];
    const float theirs = reference_cast[i];
    if (ours == theirs || std::abs(ours - theirs) < blur * std::abs(theirs) ||
        (std::isnan(ours) && std::isnan(theirs)))
      continue;
    const std::size_t row = i / actual.columns;
    if (crossings.rows.empty() || crossings.rows.back() != row) crossings.rows.push_back(row);
    if (++crossings.count <= kListedCrossings) {
      crossings.listed.push_back({row, i % actual.columns, actual[i], reference[i], ours, theirs});
    }
  }
  if (figures.against_reference) explain_rows(crossings, figures);
  return crossings;
}

}  // namespace fewbits::detail::diagnosis
