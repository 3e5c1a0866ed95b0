#include "diagnose/checkpoint.hpp"

#include "core/text.hpp"
#include "graph/edit.hpp"
#include "judge/misfit.hpp"
#include "judge/screen.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// A kernel that goes on with unrounded values is evidently nearer to a replay that does.
constexpr double kNearerUnrounded = 0.7;
// In nanoseconds: what a replay may cost that serves only a remark.
constexpr double kCheapRemark = 2e7;

/// Samples are made of rows, so a long vector becomes a column.
Assessment assess_in_rows(Graph graph, const Value& actual, const Memo& known) {
  if (actual.rank() == 1) {
    Graph column = graph;
    column.root = Builder(graph.root).reshape(graph.root, {actual.size(), 1});
    if (needs_screening(column)) graph = std::move(column);
  }
  return assess(graph, reshaped(actual, graph.root->shape), known);
}

/// Whether a device that stores this stage may have more digits in its registers.
bool has_wider_original(const Stage& stage) {
  const Cast output{stage.output};
  return stage.numbers == Numbers::floats && !output.is_meaning() &&
         output.format() != Format::fp32();
}

/// The graph whose stages `stored` hand on what they computed, and not what they stored.
Graph handing_on(const Graph& graph, const Case& input, const Indices& stored) {
  Refs results = nodes_of(graph.root);
  std::erase_if(results, [&](const Ref& node) {
    return node->is_leaf() || std::ranges::none_of(stored, [&](std::size_t index) {
             return input.stages[index].name == node->name;
           });
  });
  return with_changed(graph, results, [](Node& node) { node.rounding.reset(); });
}

std::optional<Assessment> with_unrounded_inputs(const Case& input, StageGraphs& graphs,
                                                StageGraphs::Known known,
                                                StageGraphs::Segment segment,
                                                const Assessment& declared) {
  // Each round goes one checkpoint further back.
  constexpr int kMostRounds = 3;
  const std::size_t stage = segment.stages.back();
  Memo memo = declared.memo;
  const Examined part = declared.telling_part(memo);
  const Yardstick yardstick(part.expected, part.actual);
  const double squares =
      yardstick.measure(stored(part.expected.value, declared.graph.output)).squares;
  Indices dropped;
  for (int round = 0; round < kMostRounds; ++round) {
    Indices next = segment.known;
    std::erase_if(next,
                  [&](std::size_t index) { return !has_wider_original(input.stages[index]); });
    std::vector<Indices> choices{next};
    for (std::size_t i = 0; i < next.size() && next.size() > 1; ++i) choices.push_back({next[i]});
    for (Indices choice : next.empty() ? std::vector<Indices>{} : choices) {
      StageGraphs::Known fewer = known;
      for (const std::size_t index : choice) fewer[index] = nullptr;
      choice.insert(choice.end(), dropped.begin(), dropped.end());
      Graph graph = handing_on(graphs.segment(stage, fewer).graph, input, choice);
      graph.root = Builder(graph.root).reshape(graph.root, declared.graph.root->shape);
      const Doubles value = to_doubles(evaluate(graph.root, part.region, {.known = &memo}));
      if (!(yardstick.measure(stored(value, graph.output)).squares < kNearerUnrounded * squares))
        continue;
      Assessment tried = assess(graph, declared.checkpoint, declared.memo);
      if (!tried.passed()) continue;
      tried.liberties.push_back(
          fmt::format("the device stores {} rounded, but goes on with the unrounded values",
                      input.stages[choice[0]].name));
      return tried;
    }
    for (const std::size_t index : next) known[index] = nullptr;
    dropped.insert(dropped.end(), next.begin(), next.end());
    segment = graphs.segment(stage, known);
  }
  return std::nullopt;
}

}  // namespace

Assessment assess_checkpoint(const Case& input, StageGraphs& graphs,
                             const StageGraphs::Known& known, const StageGraphs::Segment& segment,
                             const Value& actual) {
  Assessment declared = assess_in_rows(segment.graph, actual, {});
  if (declared.passed()) return declared;
  if (!segment.known.empty()) {
    if (auto unrounded = with_unrounded_inputs(input, graphs, known, segment, declared))
      return std::move(*unrounded);
  }
  const StageGraphs::Segment second =
      graphs.segment(segment.stages.back(), known, {.takes_second = true});
  if (!second.has_second) return declared;
  Assessment tried = assess_in_rows(second.graph, actual, {});
  tried.liberties.emplace_back("the convolution is as noisy as Winograd's F(2x2, 3x3)");
  return tried.passed() ? std::move(tried) : std::move(declared);
}

std::vector<std::string> saturations(const Assessment& assessment) {
  std::vector<std::string> clauses;
  for (const Ref& node : nodes_of(assessment.graph.root)) {
    if (!node->is("cast") || !node->is_bound() || node->rounding->chooses_scales() ||
        node->rounding->type.overflow_policy() == Overflow::ieee) {
      continue;
    }
    const Ref& given = node->inputs[0];
    const Region all = whole_region(given->shape);
    if (cost_of(given, all, &assessment.memo) > kCheapRemark) continue;
    const Floats values = to_floats(evaluate(given, all, {.known = &assessment.memo}));
    const Format& format = node->rounding->format();
    const double largest = format.max() * node->rounding->type.scale;
    const auto beyond = static_cast<float>(largest * (1 + format.eps() / 2));
    const auto count =
        std::ranges::count_if(values.span(), [beyond](float x) { return std::abs(x) > beyond; });
    if (count == 0) continue;
    clauses.push_back(
        fmt::format("{} of the {} values of {} saturate at {:g}, the end of the range of {}", count,
                    values.size(), label(given), largest, node->rounding->type.to_string()));
  }
  return clauses;
}

}  // namespace fewbits::detail::diagnosis
