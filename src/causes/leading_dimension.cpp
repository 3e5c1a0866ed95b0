#include "causes/edits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// The distances between rows that a kernel may mistake for a matrix's width.
Indices wrong_widths(const Node& product, std::size_t width) {
  const std::size_t columns = product.shape.back();
  Indices widths{width - 1, width + 1, columns, product.size() / columns,
                 product.inputs[0]->shape.back()};
  for (std::size_t tile = 4; tile <= 128; tile *= 2) {
    widths.push_back(round_up(width, tile));
    widths.push_back(width - width % tile);
    if (tile <= 16) widths.push_back(width + tile);
  }
  make_set(widths);
  std::erase(widths, width);
  std::erase(widths, 0);
  return widths;
}

/// Past the matrix's end, the kernel finds zeros or, with `wraps`, the matrix again.
Ref read_with(const Ref& matrix, std::size_t distance, bool wraps) {
  Builder build(matrix);
  const std::size_t width = matrix->shape.back();
  const std::size_t rows = matrix->size() / width;
  const std::size_t needed = (rows - 1) * distance + width;
  Ref flat = build.reshape(matrix, {matrix->size()});
  if (needed > flat->size()) {
    flat = wraps ? build.concat(Refs(ceil_div(needed, flat->size()), flat), 0)
                 : build.pad(flat, 0, 0, needed - flat->size());
  }
  const Ref lines = build(
      "windows", {flat},
      {{"size", static_cast<std::int64_t>(width)}, {"step", static_cast<std::int64_t>(distance)}});
  return build.reshape(build.slice(lines, 0, 0, rows), matrix->shape);
}

/// Later rows overwrite earlier ones, and what no row reaches stays zero.
Ref written_with(const Ref& result, std::size_t distance) {
  Builder build(result);
  const std::size_t width = result->shape.back();
  const std::size_t size = result->size();
  Indices sources(size, size);
  for (std::size_t i = 0; i < size; ++i) {
    if (const std::size_t place = i / width * distance + i % width; place < size)
      sources[place] = i;
  }
  return build.reshape(build.take(build.pad(build.reshape(result, {size}), 0, 0, 1), 0, sources),
                       result->shape);
}

Hypotheses propose_leading_dimension(const Probe& probe, const Ref& node) {
  // Reading past the end takes a copy of that many elements.
  constexpr std::size_t kLargestCopy = std::size_t{1} << 20;
  if (!node->is("product") || node->inputs[1]->shape.size() != 2) return {};
  Hypotheses out;
  const auto text = [](const std::string& what, const char* verb, std::size_t distance,
                       std::size_t width) {
    return fmt::format("{} is {} with a leading dimension of {} instead of {}", what, verb,
                       distance, width);
  };
  for (std::size_t slot = 0; slot < 2; ++slot) {
    const Ref cast = operand_cast(*node, slot);
    if (!cast || cast->is_noisy || cast->size() == cast->shape.back()) continue;
    const std::size_t width = cast->shape.back();
    for (const std::size_t distance : wrong_widths(*node, width)) {
      if (distance > width && cast->size() / width * distance > kLargestCopy) continue;
      for (const bool wraps : {false, true}) {
        if (wraps && distance < width) continue;
        out.push_back({Cause::layout, text(label(cast), "read", distance, width),
                       replaced(probe.graph, cast, read_with(cast, distance, wraps)), 1});
      }
    }
  }
  const Ref& root = probe.graph.root;
  const bool is_output =
      root->shape == node->shape && root->size() <= kLargestCopy / 8 &&
      std::ranges::none_of(
          std::ranges::subrange(std::ranges::find(probe.nodes, node) + 1, probe.nodes.end()),
          [](const Ref& later) { return later->is("product"); });
  for (const std::size_t distance :
       is_output ? wrong_widths(*node, root->shape.back()) : Indices{}) {
    out.push_back({Cause::layout, text("the result", "written", distance, root->shape.back()),
                   replaced(probe.graph, root, written_with(root, distance)), 1});
  }
  return out;
}

}  // namespace

CauseDefs leading_dimension_causes() { return {{Tier::rare, propose_leading_dimension}}; }

}  // namespace fewbits::detail::diagnosis
