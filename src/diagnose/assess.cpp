#include "diagnose/assess.hpp"

#include <fmt/format.h>

#include <utility>

#include "diagnose/misfit.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// A liberty that a healthy kernel may take in one node.
struct Liberty {
  std::size_t node;
  bool rounds_before_bias;  ///< Otherwise it is fused with the next, and does not round at all.

  bool operator==(const Liberty&) const = default;
};
using Variant = std::vector<Liberty>;

std::vector<Variant> healthy_variants(const Segment& segment) {
  Variant early;
  Variant fused;
  for (std::size_t index = 0; index < segment.nodes.size(); ++index) {
    const Node& node = segment.nodes[index];
    if (node.output.type.format == Format::fp32()) continue;
    if (node.has_bias() && !node.rounds_before_bias) early.push_back({index, true});
    if (node.op != Op::cast && index + 1 < segment.nodes.size() &&
        node.output.type.format.bits() > 8) {
      fused.push_back({index, false});
    }
  }
  std::vector<Variant> variants{early, fused};
  Variant all = early;
  all.insert(all.end(), fused.begin(), fused.end());
  if (all.size() > 1) {
    for (const Liberty& liberty : all) variants.push_back({liberty});
  }
  if (!early.empty()) {
    for (const Liberty& liberty : fused) {
      variants.push_back(early);
      variants.back().push_back(liberty);
    }
  }
  std::vector<Variant> distinct;
  for (const Variant& variant : variants) {
    if (!variant.empty() && std::ranges::count(distinct, variant) == 0) distinct.push_back(variant);
  }
  return distinct;
}

Segment with_variant(Segment segment, const Variant& variant) {
  for (const Liberty& liberty : variant) {
    Node& node = segment.nodes[liberty.node];
    if (liberty.rounds_before_bias) {
      node.rounds_before_bias = true;
    } else {
      node.sum_cast = std::exchange(node.output, {});
    }
  }
  return segment;
}

Assessment assess_variant(const Segment& segment, const Variant& variant, Effort effort) {
  Assessment assessment = assess_as_is(with_variant(segment, variant), effort);
  for (const Liberty& liberty : variant) {
    const Node& node = segment.nodes[liberty.node];
    const std::string format = node.output.type.format.to_string();
    assessment.variants.push_back(
        liberty.rounds_before_bias
            ? fmt::format("{} rounds its sum to {} before it adds the bias", node.name, format)
            : fmt::format("{} hands its result on without rounding it to {}", node.name, format));
  }
  return assessment;
}

/// Whether a few rows of a large checkpoint show that the device takes these liberties. That saves
/// a whole replay which would fail.
bool is_evident(const Segment& segment, const Variant& variant) {
  constexpr std::size_t kRows = 6;
  if (segment.actual.rows < 32 * kRows || !segment.separable()) return false;
  const Segment part = segment.sample(spread_indices(segment.actual.rows, kRows));
  const auto differing = [&](const Segment& tried) {
    const Floats predicted = replay(tried, Effort::values).rounded;
    std::size_t count = 0;
    for (std::size_t i = 0; i < predicted.size(); ++i)
      count += predicted[i] != part.actual[i] ? 1 : 0;
    return count;
  };
  const std::size_t as_declared = differing(part);
  return 20 * as_declared > part.actual.size() &&
         2 * differing(with_variant(part, variant)) < as_declared;
}

}  // namespace

Assessment assess_as_is(const Segment& segment, Effort effort) {
  Assessment assessment{segment, effort, replay(segment, effort)};
  assessment.judgement = judge(assessment.replay, segment.actual);
  return assessment;
}

Assessment assess(const Segment& segment) {
  const std::vector<Variant> variants = healthy_variants(segment);
  if (!variants.empty() && is_evident(segment, variants[0])) {
    if (Assessment tried = assess_variant(segment, variants[0], Effort::quick); tried.passed())
      return tried;
  }
  Assessment declared = assess_as_is(segment, Effort::quick);
  if (declared.passed()) return declared;
  // The sample holds the worst rows: if more effort does not clear those, it is wasted on the rest.
  const Indices rows = declared.sample_rows();
  const Segment part = segment.sample(rows);
  const bool sampled = rows.size() < segment.actual.rows;
  const Assessment thorough = assess_as_is(part, Effort::thorough);
  if (!sampled) {
    declared = thorough;
  } else if (thorough.passed()) {
    declared = {};
    declared = assess_as_is(segment, Effort::thorough);
  }
  if (declared.passed() || variants.empty()) return declared;

  const Replay& part_replay = thorough.replay;
  const Yardstick yardstick(part_replay, part.actual);
  std::vector<std::pair<double, std::size_t>> ranking;
  for (std::size_t i = 0; i < variants.size(); ++i) {
    const Floats predicted = replay(with_variant(part, variants[i]), Effort::values).rounded;
    const Misfit misfit = yardstick.measure(predicted);
    // Where all errors lie within the slack, only the squares tell the variants apart.
    ranking.emplace_back(misfit.robust + 1e-6 * std::log1p(misfit.squares), i);
  }
  std::ranges::sort(ranking);
  for (std::size_t place = 0; place < ranking.size(); ++place) {
    // An early rounding may add more noise than it moves values, so it is always tried.
    const Variant& variant = variants[ranking[place].second];
    if (place > 1 && ranking[place].second > 0) continue;
    Assessment tried = assess_variant(part, variant, Effort::thorough);
    if (tried.passed() && sampled) {
      tried = assess_variant(segment, variant, Effort::quick);
      if (!tried.passed()) tried = assess_variant(segment, variant, Effort::thorough);
    }
    if (tried.passed()) return tried;
  }
  // A fault is easier to name against the variant that the device evidently uses.
  const double gain = yardstick.measure(part_replay.rounded).robust - ranking[0].first;
  const bool evident = gain > 20 + 0.2 * part.actual.size();
  return evident ? assess_variant(segment, variants[ranking[0].second], declared.effort) : declared;
}

}  // namespace fewbits::detail::diagnosis
