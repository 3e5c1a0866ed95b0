// A narrower accumulator, told by the size of the noise.

#include <numeric>

#include "causes/explainers.hpp"
#include "judge/output_steps.hpp"
#include "matmul/device/devices.hpp"
#include "measure/error_figures.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// The usual interval first. Other intervals and splits give much the same noise.
constexpr std::array kCandidates{"fp16/16",
                                 "h100,promote=128",
                                 "h100",
                                 "bf16/16",
                                 "fp16/4",
                                 "fp16/1",
                                 "fp16/16,rounding=toward-zero",
                                 "bf16/4",
                                 "bf16/1",
                                 "bf16/16,rounding=toward-zero"};

/// Noise alone could come from anywhere; a narrow running sum also leaves its last value behind.
bool ends_in_format(const Probe& probe, const Ref& node, const Format& format) {
  const Examined& part = probe.sample().part;
  const SumRules& summation = *node->summation;
  if (node != probe.last || summation.has_codes ||
      !std::ranges::all_of(summation.operands, &Cast::scales_exactly))
    return true;
  const std::optional<Terms> terms = probe.last_terms(part.region);
  if (!terms) return true;
  const OutputSteps steps(part.expected);
  const Doubles& actual = part.actual;
  for (const bool bias_inside : {false, true}) {
    const Doubles sums =
        tabulate<double>(actual.rows, actual.columns, [&](std::size_t row, std::size_t column) {
          return actual(row, column) - (bias_inside ? 0 : terms->bias_at(row, column));
        });
    const Floats nearest = cast_values(sums, {format});
    std::size_t off = 0;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      off += static_cast<std::size_t>(std::abs(sums[i] - nearest[i]) >
                                      0.51 * steps.step(actual[i]) + 0x1p-22 * std::abs(sums[i]));
    }
    if (off * 100 <= sums.size()) return true;
  }
  return false;
}

/// Whether most errors point toward zero, as those of a truncating accumulator do.
bool leans_inward(const Probe& probe) {
  const Examined& part = probe.sample().part;
  const Expectation& replay = part.expected;
  const Doubles& actual = part.actual;
  const Terms terms = probe.last_terms(part.region).value_or(Terms{});
  double inward = 0;
  double total = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double sum = replay.value[i] - terms.bias_at(i / actual.columns, i % actual.columns);
    const double error = actual[i] - replay.value[i];
    if (!std::isfinite(error)) continue;
    inward += sum < 0 ? error : -error;
    total += std::abs(error);
  }
  return inward > total / 2;
}

bool looks_overflowed(const Assessment& declared, std::size_t index, double largest) {
  return declared.judgement.marked[index] != 0 &&
         !(std::abs(declared.actual[index] - declared.expected.value[index]) < largest / 32);
}

bool any_looks_overflowed(const Assessment& declared, double largest) {
  for (std::size_t i = 0; i < declared.actual.size(); ++i) {
    if (looks_overflowed(declared, i, largest)) return true;
  }
  return false;
}

/// Whether an element that fails is one that `narrow` leaves unjudged, and looks overflowed.
bool overflows(const Probe& probe, const Assessment& narrow, double largest) {
  const Assessment& declared = probe.whole;
  const Doubles& actual = declared.actual;
  const Terms terms = probe.last_terms(declared.region).value_or(Terms{});
  bool found = false;
  for (std::size_t row = 0; row < actual.rows; ++row) {
    for (std::size_t column = 0; column < actual.columns; ++column) {
      if (declared.judgement.marked(row, column) == 0 ||
          narrow.expected.noise(row, column).bounded())
        continue;
      const double value = actual(row, column);
      const double sum = value - terms.bias_at(row, column);
      if (probe.is_lone() && std::isfinite(sum) && std::abs(sum) > 1.01 * largest) return false;
      found = found || looks_overflowed(declared, row * actual.columns + column, largest);
    }
  }
  return found;
}

bool has_many_rows(const Assessment& declared) {
  return declared.actual.rows * distinct_share(declared.expected.value, false) >= 8;
}

/// Unbiased rounding noise is no offset of the rows or the columns.
bool is_offset(const Assessment& declared) {
  if (has_many_rows(declared) && share_of_offsets(declared, true) > 0.6) return true;
  return declared.actual.columns >= 32 && !declared.expected.spread &&
         share_of_offsets(declared, false) > 0.6;
}

/// Rounding noise does not keep to a few columns.
bool is_spread(const Assessment& declared, const Judgement& narrow) {
  const Floats& ratios = narrow.ratios;
  if (ratios.columns < 32) return true;
  std::vector<double> energies(ratios.columns);
  for (std::size_t i = 0; i < ratios.size(); ++i) {
    energies[i % ratios.columns] += double{ratios[i]} * ratios[i];
  }
  std::ranges::sort(energies, std::greater{});
  const auto worst = energies.begin() + static_cast<std::ptrdiff_t>(ratios.columns / 16);
  return std::accumulate(energies.begin(), worst, 0.0) <=
         (has_many_rows(declared) ? 0.5 : 2) * std::accumulate(worst, energies.end(), 0.0);
}

/// No accumulator is so coarse that its results have nothing to do with the right ones.
bool is_unrelated(const Examined& part) {
  constexpr double kLeastCosine = 0.3;
  return error_figures(part.actual.span(), part.expected.value.span(), part.actual.columns, {})
             .cosine < kLeastCosine;
}

Graph summing_in(const Probe& probe, const Ref& node, const Accumulator& narrow) {
  return replaced(probe.graph, node, with_summation(node, [&](SumRules& summation) {
                    summation.accumulate = narrow;
                  }));
}

bool sample_passes(const Probe& probe, const Ref& node, const Accumulator& narrow) {
  Memo memo = probe.whole.memo;
  return examine(summing_in(probe, node, narrow), probe.sample().part.region,
                 probe.whole.checkpoint, Effort::quick, memo)
      .passed();
}

std::optional<Explanation> try_accumulator(const Probe& probe, const Ref& node,
                                           const Accumulator& narrow) {
  const bool device = narrow.kind == Accumulator::Kind::device;
  const auto& [a, b] = node->summation->operands;
  if (device && (a.format().bits() != 8 ||
                 !find_device_row(narrow.device, narrow.partials, a.format(), b.format())))
    return std::nullopt;
  const bool truncates = std::get<Round>(narrow.rounding) == Round::toward_zero;
  if (truncates && !leans_inward(probe)) return std::nullopt;
  // These need no replay, so they go first. A row's sum moves all of the row, and alike in all rows
  // if it stagnates.
  const bool is_product = node->is("product");
  const bool may_be_noise =
      device || !is_product ||
      (ends_in_format(probe, node, narrow.partials) && (truncates || !is_offset(probe.whole)));
  if (!may_be_noise && !any_looks_overflowed(probe.whole, narrow.partials.max()))
    return std::nullopt;
  if (!sample_passes(probe, node, narrow)) return std::nullopt;
  const Assessment tried =
      assess(summing_in(probe, node, narrow), probe.whole.checkpoint, probe.whole.memo);
  if (!tried.passed()) return std::nullopt;
  if (overflows(probe, tried, narrow.partials.max())) {
    return explanation_at(
        probe, node, Cause::overflow,
        fmt::format("the partial sums exceed the range of {}, in which they are kept",
                    narrow.partials.to_string()));
  }
  // A far coarser accumulator would excuse anything.
  const bool fits =
      tried.judgement.rms_ratio > 0.05 && 2 * tried.judgement.judged > tried.actual.size();
  if (!fits || !may_be_noise || (is_product && !is_spread(probe.whole, tried.judgement)))
    return std::nullopt;
  return explanation_at(
      probe, node, Cause::accumulator,
      fmt::format("the sum seems to have less precision than {}: {} would be as noisy",
                  node->summation->accumulate.to_string(), narrow.to_string()));
}

}  // namespace

Explanations explain_by_noisy_sum(const Probe& probe) {
  // With more sums than this, noise alone cannot say which it is.
  constexpr std::ptrdiff_t kMostSums = 6;
  const auto sums = [](const Ref& node) {
    return node->summation && node->is_data && node->inputs[0]->size() > 0;
  };
  if (std::ranges::count_if(probe.nodes, sums) > kMostSums) return {};
  if (is_unrelated(probe.sample().part) && !any_looks_overflowed(probe.whole, Format::fp16().max()))
    return {};
  Explanations found;
  for (std::size_t index = probe.nodes.size(); index-- > 0;) {
    const Ref& node = probe.nodes[index];
    if (!sums(node)) continue;
    for (const char* name : kCandidates) {
      // Only overflow, which the first one covers, can exceed the noise of the coarsest.
      if (name == kCandidates[1] && !sample_passes(probe, node, "bf16/1,rounding=toward-zero"))
        break;
      const auto explanation = try_accumulator(probe, node, name);
      if (!explanation) continue;
      found.push_back(*explanation);
      break;
    }
  }
  return found;
}

}  // namespace fewbits::detail::diagnosis
