// A narrower accumulator, told by the size of the noise.

#include <numeric>

#include "diagnose/causes/causes.hpp"
#include "diagnose/output_steps.hpp"
#include "matmul/device/devices.hpp"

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
bool ends_in_format(const Probe& probe, const Format& format) {
  const Node& node = probe.node();
  const Replay& replay = probe.unchanged();
  const bool visible = probe.at_last() && !replay.already_rounded &&
                       std::ranges::all_of(node.operands, &Cast::scales_exactly) &&
                       !node.inputs[0].precast && !node.inputs[1].precast;
  if (!visible) return true;
  const OutputSteps steps(replay);
  const Floats& actual = probe.actual();
  for (const bool bias_inside : {false, true}) {
    const Doubles sums =
        tabulate<double>(actual.rows, actual.columns, [&](std::size_t row, std::size_t column) {
          return actual(row, column) - (bias_inside ? 0 : replay.bias_at(row, column));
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
  const Replay& replay = probe.unchanged();
  const Floats& actual = probe.actual();
  double inward = 0;
  double total = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double sum = replay.value[i] - replay.bias_at(i / actual.columns, i % actual.columns);
    const double error = actual[i] - replay.value[i];
    if (!std::isfinite(error)) continue;
    inward += sum < 0 ? error : -error;
    total += std::abs(error);
  }
  return inward > total / 2;
}

bool looks_overflowed(const Assessment& declared, std::size_t index, double largest) {
  return declared.judgement.marked[index] != 0 &&
         !(std::abs(declared.segment.actual[index] - declared.replay.value[index]) < largest / 32);
}

bool any_looks_overflowed(const Assessment& declared, double largest) {
  for (std::size_t i = 0; i < declared.segment.actual.size(); ++i) {
    if (looks_overflowed(declared, i, largest)) return true;
  }
  return false;
}

/// Whether an element that fails is one that `narrow` leaves unjudged, and looks overflowed.
bool overflows(const Assessment& declared, const Assessment& narrow, double largest) {
  const Floats& actual = declared.segment.actual;
  bool found = false;
  for (std::size_t row = 0; row < actual.rows; ++row) {
    for (std::size_t column = 0; column < actual.columns; ++column) {
      if (declared.judgement.marked(row, column) == 0 || narrow.replay.noise(row, column).bounded())
        continue;
      const double value = actual(row, column);
      const double sum = value - declared.replay.bias_at(row, column);
      if (declared.segment.nodes.size() == 1 && std::isfinite(sum) &&
          std::abs(sum) > 1.01 * largest)
        return false;
      found = found || looks_overflowed(declared, row * actual.columns + column, largest);
    }
  }
  return found;
}

bool has_many_rows(const Assessment& declared) {
  return declared.segment.actual.rows * distinct_share(declared.replay.value, false) >= 8;
}

/// Unbiased rounding noise is no offset of the rows or the columns.
bool is_offset(const Assessment& declared) {
  if (has_many_rows(declared) && share_of_offsets(declared, true) > 0.6) return true;
  return declared.segment.actual.columns >= 32 && declared.segment.nodes.size() == 1 &&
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

bool sample_passes(const Probe& probe, const Accumulator& narrow) {
  const Segment segment = probe.changed([&](Node& changed) { changed.accumulate = narrow; });
  return assess_as_is(segment.sample(probe.rows()), Effort::quick).passed();
}

std::optional<Explanation> try_accumulator(const Probe& probe, const Accumulator& narrow) {
  const Node& node = probe.node();
  const bool device = narrow.kind == Accumulator::Kind::device;
  if (device && (node.operand_format(0).bits() != 8 ||
                 !find_device_row(narrow.device, narrow.partials, node.operand_format(0),
                                  node.operand_format(1)))) {
    return std::nullopt;
  }
  const Segment segment = probe.changed([&](Node& changed) { changed.accumulate = narrow; });
  const bool truncates = std::get<Round>(narrow.rounding) == Round::toward_zero;
  if (truncates && !leans_inward(probe)) return std::nullopt;
  // These need no replay, so they go first.
  const bool may_be_noise = device || (ends_in_format(probe, narrow.partials) &&
                                       (truncates || !is_offset(probe.whole())));
  if (!may_be_noise && !any_looks_overflowed(probe.whole(), narrow.partials.max()))
    return std::nullopt;
  if (!sample_passes(probe, narrow)) return std::nullopt;
  const Assessment tried = assess(segment);
  if (!tried.passed()) return std::nullopt;
  if (overflows(probe.whole(), tried, narrow.partials.max())) {
    return Explanation{
        node.name, Cause::overflow,
        fmt::format("the partial sums exceed the range of {}, in which they are kept",
                    narrow.partials.to_string())};
  }
  // A far coarser accumulator would excuse anything.
  const bool fits =
      tried.judgement.rms_ratio > 0.05 && 2 * tried.judgement.judged > segment.actual.size();
  if (!fits || !may_be_noise || !is_spread(probe.whole(), tried.judgement)) return std::nullopt;
  return Explanation{
      node.name, Cause::accumulator,
      fmt::format("the sum seems to have less precision than {}: {} would be as noisy",
                  node.accumulate.to_string(), narrow.to_string())};
}

}  // namespace

std::vector<Explanation> explain_by_accumulator(Probe& probe) {
  std::vector<Explanation> found;
  for (std::size_t index = probe.whole().segment.nodes.size(); index-- > 0;) {
    probe.aim_at(index);
    if (probe.node().op != Op::matmul) continue;
    for (const char* name : kCandidates) {
      // Only overflow, which the first one covers, can exceed the noise of the coarsest.
      if (name == kCandidates[1] && !sample_passes(probe, "bf16/1,rounding=toward-zero")) break;
      const auto explanation = try_accumulator(probe, name);
      if (!explanation) continue;
      found.push_back(*explanation);
      break;
    }
  }
  return found;
}

}  // namespace fewbits::detail::diagnosis
