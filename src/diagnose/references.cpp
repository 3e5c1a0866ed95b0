#include "diagnose/references.hpp"

#include "graph/updated_product.hpp"
#include "noise/lone_product.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::size_t kListedCrossings = 1000;

// A reference this many times as far from its exact value as the device is, is no yardstick for it.
constexpr double kFarReference = 8;

Tensor as_tensor(const Doubles& grid, const Shape& shape) { return value_of(grid, shape); }

double squared_distance(const Doubles& a, const Doubles& b) {
  double squares = 0;
  for (std::size_t i = 0; i < a.size(); ++i)
    squares += std::isfinite(a[i] - b[i]) ? std::pow(a[i] - b[i], 2) : 0;
  return squares;
}

/// A recorded reference may take the liberties that it records, so only its distance shows them.
bool is_far(const Doubles& reference, const Assessment& assessment) {
  const Expectation& expected = assessment.expected;
  if (assessment.graph.output && assessment.graph.output->is_meaning()) return false;
  const double device = squared_distance(assessment.actual, expected.value) +
                        squared_distance(stored(expected.value, expected.output), expected.value);
  const double own = squared_distance(reference, expected.value);
  const double size =
      squared_distance(expected.value, tabulate<double>(reference, [](std::size_t) { return 0; }));
  // Float32's errors differ by more than that factor from one order to another.
  const double noticeable = std::pow(Format::fp16().eps() / 4, 2) * size;
  return assessment.passed() && own > noticeable && own > kFarReference * kFarReference * device;
}

/// A healthy device's first operand is mostly the reference's too, so their products are nearly
/// one.
std::optional<Doubles> from_replay(const Graph& graph, const Assessment& assessment, Memo& memo) {
  const Ref wanted = lone_product(graph);
  const Ref replayed = lone_product(assessment.graph);
  if (!wanted || !replayed || !assessment.liberties.empty() || wanted->shape != replayed->shape ||
      wanted->inputs[1]->shape.size() != 2) {
    return std::nullopt;
  }
  const auto inputs_of = [&](const Node& product) {
    return inputs_for(product, whole_region(product.shape), {.known = &memo, .record = &memo});
  };
  const std::vector<Value> now = inputs_of(*wanted);
  const std::vector<Value> before = inputs_of(*replayed);
  const auto is_narrow = [](const Value& x) { return exact_in_float32(x.type); };
  const auto is_same = [](const Value& x, const Value& y) {
    return x.shape == y.shape && std::ranges::equal(to_floats(x).span(), to_floats(y).span());
  };
  if (!std::ranges::all_of(now, is_narrow) || !std::ranges::all_of(before, is_narrow) ||
      !std::ranges::equal(std::span(now).subspan(1), std::span(before).subspan(1), is_same))
    return std::nullopt;
  return updated_product(assessment.expected.value, to_floats(before[0]), to_floats(now[0]),
                         to_floats(now[1]));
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

References::References(const Case& input, StageGraphs& graphs) : case_(input), graphs_(graphs) {
  for (const Stage& stage : input.stages) values_.push_back(stage.reference);
}

Value References::of(std::size_t stage) {
  if (!values_[stage]) compute(stage, graph_of(stage), {});
  return reshaped(value_of(*values_[stage]), graphs_.shape(stage));
}

Graph References::graph_of(std::size_t stage) {
  StageGraphs::Known known;
  for (const auto& value : values_) known.push_back(value ? &*value : nullptr);
  return graphs_.segment(stage, known).graph;
}

void References::compute(std::size_t stage, const Graph& graph, const Memo& known) {
  const Region all = whole_region(graphs_.shape(stage));
  keep(stage, to_doubles(evaluate(graph.root, all, {.known = &known})), graph.output);
}

void References::keep(std::size_t stage, const Doubles& exact, std::optional<Cast> output) {
  if (output && output->is_stochastic()) output = output->with_rounding(Round::nearest_even);
  const Value value = as_tensor(exact, graphs_.shape(stage));
  values_[stage] = output ? cast_value(value, *output) : value;
}

void References::offer(std::size_t stage, const StageGraphs::Segment& segment,
                       const Assessment& assessment) {
  const auto has_reference = [&](std::size_t index) { return values_[index].has_value(); };
  if (has_reference(stage)) return;
  if (assessment.liberties.empty() && segment.known.empty() &&
      std::ranges::none_of(segment.stages, has_reference))
    return keep(stage, assessment.expected.value, assessment.graph.output);
  const Graph graph = graph_of(stage);
  Memo memo = assessment.memo;
  if (const auto updated = from_replay(graph, assessment, memo))
    return keep(stage, *updated, graph.output);
  compute(stage, graph, memo);
}

bool References::is_wrong(std::size_t stage, const Assessment& assessment) {
  const Doubles reference = to_doubles(of(stage));
  const Doubles& replay = assessment.expected.value;
  const Shape& shape = graphs_.shape(stage);
  if (!case_.stages[stage].source.empty()) {
    return !Cast{case_.stages[stage].operands.a}.is_meaning() &&
           assessment.expected.crossings.empty() && assessment.expected.near_ties == 0 &&
           is_far(reference, assessment);
  }
  std::vector<double> badness(reference.rows);
  for_each_row(reference, [&](std::size_t row) {
    for (std::size_t i = row * reference.columns; i < (row + 1) * reference.columns; ++i) {
      const double gap = std::abs(reference[i] - replay[i]);
      badness[row] = std::max(badness[row], std::isnan(gap) ? kInfinity : gap);
    }
  });
  const auto passes = [&](const StageGraphs::Known& known) {
    return std::ranges::any_of(std::array{false, true}, [&](bool without_casts) {
      const Graph graph = graphs_.segment(stage, known, {.without_casts = without_casts}).graph;
      return assess_part(graph, sample_of(shape, badness), as_tensor(reference, shape), {})
          .passed();
    });
  };
  StageGraphs::Known given;
  for (const Stage& earlier : case_.stages)
    given.push_back(earlier.reference ? &*earlier.reference : nullptr);
  // Its files may be rounded copies of what it went on with.
  return !passes(given) &&
         (graphs_.segment(stage, given).known.empty() || !passes(StageGraphs::Known(given.size())));
}

Crossings References::crossings(std::size_t stage, const StageDiagnosis& figures) {
  const Stage& declared = case_.stages[stage];
  if (declared.op != Op::matmul && declared.op != Op::cast) return {};
  const auto source = graphs_.find_stage(declared.inputs[0]);
  if (!source || !case_.stages[*source].actual) return {};
  const CaseTensor& given = *case_.stages[*source].actual;
  Cast cast{declared.op == Op::matmul ? declared.operands.a : declared.output};
  if (declared.op == Op::matmul && std::holds_alternative<Quantized>(given)) cast = {};
  if (cast.is_stochastic()) return {};  // Its boundaries are drawn at random.

  const Floats actual = to_floats(reshaped(value_of(given), graphs_.shape(*source)));
  const Floats reference = to_floats(of(*source));
  const Floats actual_cast = cast_values(actual, cast);
  const Floats reference_cast = cast_values(reference, cast);
  // A tensor's own scale moves every value a little; another code moves one by a step.
  const double blur = cast.scales_exactly() ? 0 : cast.format().eps() / 4;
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
