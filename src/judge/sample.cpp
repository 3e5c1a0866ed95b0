#include "judge/sample.hpp"

#include "graph/builder.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// The tests on rows need a few dozen, and those on the whole a few thousand elements.
constexpr std::size_t kSampleRows = 32;
constexpr std::size_t kSampleElements = 4096;
// More simulated devices cannot excuse errors of this many times the noise in most elements.
constexpr double kGrossRatio = 100;
// With the accumulators run and the ties doubted, more devices only find rare events. Those cannot
// excuse it if the median error of many unlike rows is this many times the noise: 0.7 is healthy.
constexpr double kPlainRatio = 2.5;
constexpr double kPlainRows = 16;

bool is_plainly_wrong(const Examined& part) {
  const Floats& ratios = part.judgement.ratios;
  if (!part.expected.spread || part.passed()) return false;
  const auto loud = std::ranges::count_if(ratios.span(), [](float x) { return x > kPlainRatio; });
  return 2 * static_cast<std::size_t>(loud) > ratios.size() &&
         static_cast<double>(ratios.rows) * distinct_share(part.expected.value, false) >=
             kPlainRows;
}

std::span<const std::size_t> leading(const Shape& shape) {
  return std::span(shape).first(shape.empty() ? 0 : shape.size() - 1);
}

}  // namespace

Examined examine(const Graph& graph, const Region& region, const Value& actual, Effort effort,
                 Memo& memo, const JudgeOptions& options) {
  Examined part{region, to_doubles(selected(actual, region)), expect(graph, region, effort, memo)};
  part.judgement = judge(part.expected, part.actual, options);
  return part;
}

Examined examine_well(const Graph& graph, const Region& region, const Value& actual, Memo& memo,
                      const JudgeOptions& options) {
  Examined part = examine(graph, region, actual, Effort::quick, memo, options);
  const bool is_gross =
      part.expected.spread && part.is_hopeless() && part.judgement.rms_ratio > kGrossRatio;
  if (part.passed() || is_gross) return part;
  if (is_plainly_wrong(part)) {
    part = examine(graph, region, actual, Effort::careful, memo, options);
    if (is_plainly_wrong(part)) return part;
  }
  return examine(graph, region, actual, Effort::thorough, memo, options);
}

Region region_with_rows(const Shape& shape, const Indices& rows, std::size_t wanted) {
  Region region = hull_of({rows[0]}, leading(shape));
  for (std::size_t next = 1; next < rows.size() && size_of(region) < wanted; ++next)
    region = united(region, hull_of({rows[next]}, leading(shape)));
  if (!shape.empty()) region.emplace_back(0, shape.back());
  return region;
}

Region sample_of(const Shape& shape, const std::vector<double>& badness) {
  const std::size_t columns = last_extent(shape);
  const std::size_t total = element_count(shape) / columns;
  const std::size_t wanted = std::max(kSampleRows, kSampleElements / columns);
  if (total <= 2 * wanted) return whole_region(shape);
  const Indices worst = worst_and_spread(total, wanted / 4, badness, wanted / 4);
  // Edges are where kernels go wrong.
  Indices rows{total - 1, 0};
  for (std::size_t draw = 0; draw < 4 * wanted; ++draw) rows.push_back(mixed(draw + 1) % total);
  for (std::size_t i = 0; i < worst.size() && !badness.empty(); ++i)
    rows.insert(rows.begin() + static_cast<std::ptrdiff_t>(i < 2 ? i : 3 * i), worst[i]);
  return region_with_rows(shape, rows, wanted);
}

Indices rows_of(const Region& region, const Shape& shape) {
  return positions_of(std::span(region).first(leading(shape).size()), leading(shape));
}

}  // namespace fewbits::detail::diagnosis
