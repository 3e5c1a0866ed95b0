// A narrower accumulator, told by the very values that it gives.

#include "causes/edits.hpp"
#include "causes/explainers.hpp"
#include "causes/matching.hpp"
#include "judge/output_steps.hpp"
#include "noise/analytic/product_noise.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// The 16-bit formats that have fewer digits than the node's running sum should.
std::vector<Format> narrower_formats(const Node& node) {
  const bool is_ipu = node.summation->accumulate.kind == Accumulator::Kind::ipu;
  const int declared = is_ipu ? Format::fp16().man() : node.summation->accumulate.partials.man();
  std::vector<Format> formats{Format::fp16(), Format::bf16()};
  std::erase_if(formats, [&](const Format& format) { return format.man() >= declared; });
  return formats;
}

std::string less_precise(const Node& node, std::string_view evidence) {
  return fmt::format("the sum has less precision than {}: {}",
                     node.summation->accumulate.to_string(), evidence);
}

std::optional<std::string> reproducing_accumulator(const Assessment& whole) {
  std::vector<std::string> names = device_accumulators();
  for (const char* format : {"fp16", "bf16"}) {
    for (const char* interval : {"16", "32", "8", "4", "1", "64", "128", "16,rounding=toward-zero",
                                 "32,rounding=toward-zero"})
      names.push_back(fmt::format("{}/{}", format, interval));
  }
  const auto matches = matching_accumulators(whole, names);
  if (matches.empty() || matches[0] == "exact" ||
      !std::ranges::all_of(whole.actual.span(), [](double x) { return std::isfinite(x); })) {
    return std::nullopt;
  }
  return matches[0];
}

/// The distinct sums that the output is fine enough to show on or off a format's values.
struct GridCount {
  std::vector<float> on;
  std::size_t off = 0;
};

GridCount count_on_grid(const Expectation& expected, const Terms& terms, const Doubles& results,
                        const Format& format) {
  const OutputSteps steps(expected);
  const Doubles sums =
      tabulate<double>(results.rows, results.columns, [&](std::size_t row, std::size_t column) {
        return results(row, column) - terms.bias_at(row, column);
      });
  const Floats nearest = cast_values(sums, {format});
  GridCount count;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    const double blur = 0.51 * steps.step(results[i]) + 0x1p-22 * std::abs(sums[i]);
    if (!steps.in_range(results[i]) || !(format.eps() * std::abs(sums[i]) > 10 * blur)) continue;
    if (std::abs(sums[i] - nearest[i]) <= blur) {
      count.on.push_back(nearest[i]);
    } else {
      ++count.off;
    }
  }
  std::ranges::sort(count.on);
  count.on.erase(std::unique(count.on.begin(), count.on.end()), count.on.end());
  return count;
}

/// In any order, a narrow running sum ends on a value of its format. Each other sum does so by a
/// chance of 0.4 at most, unless the data makes it: then the declared accumulator's sums do too.
bool every_sum_is_in(const Probe& probe, const Terms& terms, const Format& format) {
  constexpr std::size_t kEnoughSums = 24;
  const Examined& part = probe.sample().part;
  const GridCount found = count_on_grid(part.expected, terms, part.actual, format);
  if (found.off > 0 || found.on.size() < kEnoughSums) return false;
  const std::vector<Floats> runs = simulate_orders(*probe.last->summation, terms);
  return !runs.empty() && std::ranges::all_of(runs, [&](const Floats& sums) {
    const Doubles results =
        tabulate<double>(sums.rows, sums.columns, [&](std::size_t row, std::size_t column) {
          return sums(row, column) + terms.bias_at(row, column);
        });
    const Doubles nearest = stored(results, probe.graph.output->with_rounding(Round::nearest_even));
    const GridCount healthy = count_on_grid(part.expected, terms, nearest, format);
    return 2 * healthy.off > healthy.on.size() + kEnoughSums;
  });
}

Hypotheses propose_narrow_sum(const Probe& probe, const Ref& node) {
  // More rows tell by their noise, and a short sum is rounded just once, as a healthy one may be.
  constexpr std::size_t kMostRows = 128;
  // Each try runs the accumulator, so a long graph is left to the other tests.
  constexpr std::ptrdiff_t kMostProducts = 4;
  const auto is_product = [](const Ref& each) { return each->is("product"); };
  if (!is_product(node) || probe.is_lone() || probe.whole.actual.rows > kMostRows ||
      node->inputs[0]->shape.back() <= 32 ||
      std::ranges::count_if(probe.nodes, is_product) > kMostProducts) {
    return {};
  }
  Hypotheses out;
  for (const Format& format : narrower_formats(*node)) {
    for (const char* order : {"16", "32", "16,split_k=2", "16,split_k=4"}) {
      const std::string name = fmt::format("{}/{}", format.to_string(), order);
      const Ref narrow =
          with_summation(node, [&](SumRules& summation) { summation.runs_on = name; });
      // A kernel that is so sparing stores every result, and only then can its sums be predicted.
      out.push_back({Cause::accumulator, less_precise(*node, name + " predicts the errors"),
                     unfused(replaced(probe.graph, node, narrow))});
      out.back().has_signature = true;
    }
  }
  return out;
}

/// One thread that adds up a row in a 16-bit variable, maybe dividing each term for a mean.
Hypotheses propose_narrow_reduction(const Probe& probe, const Ref& node) {
  if (!node->is("sum") || !node->is_data || node->compute.is_exact()) return {};
  const Ref& terms = node->inputs[0];
  const auto count = static_cast<double>(terms->size()) / static_cast<double>(node->size());
  Hypotheses out;
  for (const Format& format : count > 16 ? narrower_formats(*node) : std::vector<Format>{}) {
    for (const double divisor : {1.0, count}) {
      const Ref each =
          Builder(node).cast(combined("div", terms, divisor), {format}, Duty::required);
      const Ref sum = with_summation(with_input(node, 0, each), [&](SumRules& summation) {
        summation.runs_on = format.to_string() + "/1";
        summation.accumulate = *summation.runs_on;
      });
      out.push_back({Cause::accumulator,
                     less_precise(*node, fmt::format("a running sum in {} predicts the errors",
                                                     format.to_string())),
                     replaced(probe.graph, node, combined("mul", sum, divisor)), 0.5});
    }
  }
  return out;
}

}  // namespace

CauseDefs narrow_sum_causes() {
  return {{Tier::subtle, propose_narrow_sum},
          {Tier::fine, propose_narrow_sum},
          {Tier::common, propose_narrow_reduction}};
}

Explanations explain_by_sum_bits(const Probe& probe) {
  const Assessment& whole = probe.whole;
  const Ref& node = probe.last;
  if (!node->is("product") || !probe.graph.output) return {};
  const auto found = [&](const std::string& evidence) {
    return Explanations{
        explanation_at(probe, node, Cause::accumulator, less_precise(*node, evidence))};
  };
  if (!whole.passed()) {
    if (const auto name = reproducing_accumulator(whole))
      return found(*name + " reproduces it bit for bit");
  }
  std::vector<Format> formats = narrower_formats(*node);
  std::erase_if(formats, [&](const Format& format) {
    return format.man() >= probe.graph.output->format().man();
  });
  const std::optional<Terms> terms =
      formats.empty() ? std::nullopt : probe.last_terms(probe.sample().part.region);
  std::ranges::reverse(formats);  // Most bf16 values are fp16 values too.
  for (const Format& format : formats) {
    if (!terms || !every_sum_is_in(probe, *terms, format)) continue;
    // The narrow sum must be all that is wrong.
    const Ref narrow = with_summation(
        node, [&](SumRules& summation) { summation.accumulate = format.to_string() + "/1"; });
    const Assessment tried =
        assess(replaced(probe.graph, node, narrow), whole.checkpoint, whole.memo);
    // Where sums may have overflowed, that is the greater fault.
    if (tried.passed() && tried.judgement.judged == whole.judgement.judged)
      return found(fmt::format("every sum is a {} value", format.to_string()));
  }
  return {};
}

}  // namespace fewbits::detail::diagnosis
