#include "measure/pattern.hpp"
#include "causes/explainers.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// What the user would call some indices of a leading axis of the checkpoint.
std::string part_text(const Graph& graph, std::size_t axis, const std::string& indices) {
  const Shape& shape = graph.root->shape;
  const Ref& last = unmoved(graph.root);
  const bool is_attention =
      last->is("product") && last->inputs[0]->is_noisy && last->inputs[1]->shape.size() > 2;
  if (is_attention && axis + 3 == shape.size()) return "head " + indices;
  if (last->origin && last->origin->op == "conv2d" && axis == 1) return "channel " + indices;
  return axis == 0 && shape.size() > 3 ? "batch " + indices
                                       : fmt::format("index {} of axis {}", indices, axis);
}

}  // namespace

Pattern pattern_of(const Assessment& assessment, const Mask& marked) {
  Pattern pattern = find_pattern(marked.span(), marked.columns);
  const Shape& shape = assessment.graph.root->shape;
  if (shape.size() < 3 || pattern.count == 0 || pattern.count == marked.size()) return pattern;

  // All matrices are laid over each other, and the leading axes say which of them take part.
  const std::size_t height = shape[shape.size() - 2];
  std::vector<std::uint8_t> overlaid(height * marked.columns);
  for (const std::size_t row : pattern.rows) {
    for (std::size_t column = 0; column < marked.columns; ++column)
      overlaid[row % height * marked.columns + column] |= marked(row, column);
  }
  const Region hull = hull_of(pattern.rows, std::span(shape).first(shape.size() - 1));
  std::vector<std::string> parts;
  for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (hull[axis].size() < shape[axis])
      parts.push_back(part_text(assessment.graph, axis, runs_text(hull[axis].indices())));
  }
  const Pattern inner = find_pattern(overlaid, marked.columns);
  if (inner.kind != Pattern::Kind::everywhere && inner.kind != Pattern::Kind::scattered) {
    parts.push_back(inner.description);
  } else if (parts.empty()) {
    parts.push_back(fmt::format("{} of {} elements, all over", pattern.count, marked.size()));
  }
  pattern.description = joined(parts);
  return pattern;
}

std::string rows_text(const Assessment& assessment, const Indices& rows) {
  const Mask marked = tabulate<std::uint8_t>(assessment.actual, [&](std::size_t i) {
    return std::ranges::binary_search(rows, i / assessment.actual.columns);
  });
  return pattern_of(assessment, marked).description;
}

}  // namespace fewbits::detail::diagnosis
