#include "graph/node.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Shape reshape_target(const Node& node) {
  const std::vector<std::int64_t> given = node.integers("shape");
  Shape shape;
  for (const std::int64_t extent : given) {
    if (extent < -1 || (extent == -1 && std::ranges::count(given, -1) > 1))
      fail_at("shape", "'shape' holds extents, and -1 at most once");
    shape.push_back(static_cast<std::size_t>(std::abs(extent)));
  }
  const std::size_t size = node.inputs[0]->size();
  const auto open = std::ranges::find(given, -1);
  if (open != given.end() && element_count(shape) > 0)
    shape[open - given.begin()] = size / element_count(shape);
  if (element_count(shape) != size) {
    fail_at("shape", "{} has {} elements, which do not fill that shape", described(node.inputs[0]),
            size);
  }
  return shape;
}

/// Calls `visit(picks, extents, input_extents)` for each shortest run of the result's axes that
/// holds the same elements as a run of the input's.
template <class Visit>
void for_each_run(const Node& node, const Region& region, const Visit& visit) {
  const std::span<const std::size_t> from = node.inputs[0]->shape;
  const std::span<const std::size_t> to = node.shape;
  for (std::size_t i = 0, o = 0; i < from.size() || o < to.size();) {
    const std::size_t first_in = i;
    const std::size_t first_out = o;
    std::size_t in_size = i < from.size() ? from[i++] : 1;
    std::size_t out_size = o < to.size() ? to[o++] : 1;
    while (in_size != out_size) in_size < out_size ? in_size *= from[i++] : out_size *= to[o++];
    visit(std::span(region).subspan(first_out, o - first_out), to.subspan(first_out, o - first_out),
          from.subspan(first_in, i - first_in));
  }
}

using Extents = std::span<const std::size_t>;

Region sources_of(std::span<const Pick> picks, Extents extents, Extents input) {
  if (std::ranges::equal(picks, extents, {}, &Pick::size))
    return whole_region({input.begin(), input.end()});
  if (extents.size() == 1 && input.size() == 1) return {picks[0]};
  return hull_of(positions_of(picks, extents), input);
}

Region reshape_needs(const Node& node, std::size_t /*slot*/, const Region& region) {
  Region wanted;
  for_each_run(node, region, [&](auto picks, Extents extents, Extents input) {
    std::ranges::copy(sources_of(picks, extents, input), std::back_inserter(wanted));
  });
  return wanted;
}

Value reshape_work(const Work& work) {
  Value value = work.inputs[0];
  if (value.size() == element_count(work.shape)) return reshaped(value, work.shape);
  // The input is the hull of what is wanted, so each run still has to pick from it.
  Shape merged;
  Region places;
  for_each_run(work.node, work.region, [&](auto picks, Extents extents, Extents input) {
    const Region hull = sources_of(picks, extents, input);
    merged.push_back(size_of(hull));
    if (merged.back() == size_of({picks.begin(), picks.end()})) {
      places.emplace_back(0, merged.back());
      return;
    }
    const bool is_whole = std::ranges::equal(hull, input, {}, &Pick::size);
    places.push_back(
        Pick(positions_of(picks, extents))
            .within(is_whole ? Pick(0, merged.back()) : Pick(positions_of(hull, input))));
  });
  return reshaped(selected(reshaped(value, merged), places), work.shape);
}

}  // namespace

Ops reshape_ops() {
  return {{.name = "reshape",
           .family = Family::movement,
           .attributes = {"shape"},
           .shape = reshape_target,
           .evaluate = reshape_work,
           .needs = reshape_needs}};
}

}  // namespace fewbits::detail::diagnosis
