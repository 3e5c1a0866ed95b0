// Errors that no replay explains: confined to a region, or else unknown.

#include "causes/explainers.hpp"
#include "judge/output_steps.hpp"
#include "measure/pattern.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// What the marked elements hold: "zero", "NaN", "infinite" or just "wrong".
const char* content_of(const Doubles& actual, const Mask& marked) {
  const auto all = [&](auto matches) {
    for (std::size_t i = 0; i < actual.size(); ++i) {
      if (marked[i] != 0 && !matches(actual[i])) return false;
    }
    return true;
  };
  if (all([](double x) { return x == 0; })) return "zeros";
  if (all([](double x) { return std::isnan(x); })) return "NaNs";
  return all([](double x) { return !std::isfinite(x); }) ? "non-finite values" : "wrong values";
}

/// Whether the marked elements stand well clear of the noise, and are not just its tail.
bool stands_clear(const Assessment& assessment) {
  const Expectation& replay = assessment.expected;
  const OutputSteps steps(replay);
  std::vector<double> ratios;
  for (std::size_t i = 0; i < replay.value.size(); ++i) {
    if (assessment.judgement.marked[i] == 0) continue;
    const Residual residual =
        steps.residual(assessment.actual[i], replay.value[i], replay.noise[i]);
    ratios.push_back(
        residual.error > 0 ? residual.error / (residual.expected + replay.noise[i].reach) : 0);
  }
  return median(ratios) > 4;
}

std::string size_of_error(const Assessment& assessment) {
  const Judgement& judgement = assessment.judgement;
  const Doubles& actual = assessment.actual;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (judgement.marked[i] == 0) continue;
    if (!std::isfinite(actual[i])) return "NaN or Inf does not follow from the inputs";
    if (!std::isfinite(assessment.expected.value[i]))
      return "the inputs give NaN or Inf, but the result is finite";
  }
  // Next to no noise is expected of an exact zero.
  if (judgement.max_ratio > 1e9) return "the error is far beyond the expected rounding noise";
  return fmt::format("the error is {:.3g} times the expected rounding noise ({:.3g} times at most)",
                     judgement.rms_ratio, judgement.max_ratio);
}

/// Whether the elements outside a region show that anything works. Rows of padding do not.
bool spares_work(const Probe& probe, const Mask& region) {
  const Doubles& value = probe.whole.expected.value;
  const Terms terms = probe.last_terms(probe.whole.region).value_or(Terms{});
  for (std::size_t i = 0; i < region.size(); ++i) {
    if (region[i] == 0 && value[i] != terms.bias_at(i / region.columns, i % region.columns))
      return true;
  }
  return false;
}

/// A place that is wrong in many matrices, such as an edge, is wrong in the others too, if less.
Mask with_neighbours(const Assessment& assessment, const Mask& marked) {
  const Shape& shape = assessment.graph.root->shape;
  if (shape.size() < 3) return marked;
  const std::size_t size = shape[shape.size() - 2] * shape.back();
  Indices counts(size);
  for (std::size_t i = 0; i < marked.size(); ++i) counts[i % size] += marked[i];
  return tabulate<std::uint8_t>(marked, [&](std::size_t i) {
    return marked[i] != 0 || 4 * counts[i % size] > marked.size() / size;
  });
}

}  // namespace

double share_of_offsets(const Examined& assessment, bool of_columns) {
  const Doubles& actual = assessment.actual;
  std::vector<double> sums(of_columns ? actual.columns : actual.rows);
  const auto length = static_cast<double>(of_columns ? actual.rows : actual.columns);
  double energy = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double error = actual[i] - assessment.expected.value[i];
    if (!std::isfinite(error)) continue;
    sums[of_columns ? i % actual.columns : i / actual.columns] += error;
    energy += error * error;
  }
  double explained = 0;
  for (const double sum : sums) explained += sum * sum / length;
  return length >= 4 && energy > 0 ? explained / energy : 0;
}

bool passes_without(const Assessment& assessment, const Mask& marked) {
  if (!assessment.sample)
    return judge(assessment.expected, assessment.actual, {.ignored = marked}).passed;
  // Most elements have only a rough noise, so the sample speaks for the whole.
  const Examined& sample = *assessment.sample;
  const Mask part = take_rows(marked, rows_of(sample.region, assessment.graph.root->shape));
  return judge(sample.expected, sample.actual, {.ignored = part}).passed;
}

Explanations explain_by_region(const Probe& probe, bool gross) {
  const Assessment& assessment = probe.whole;
  const Mask& marked = assessment.judgement.marked;
  const Doubles& actual = assessment.actual;
  const Pattern pattern = pattern_of(assessment, marked);
  if (pattern.count == 0 || (gross && !stands_clear(assessment))) return {};

  // Some elements of a wrong block are right by chance, so a well-filled block counts as a whole.
  Mask region = marked;
  const std::size_t block = pattern.rows.size() * pattern.columns.size();
  const bool is_block = 4 * pattern.count >= block && block < actual.size() &&
                        (gross || 4 * block <= 3 * actual.size());
  if (is_block && (4 * block <= 3 * actual.size() || 10 * pattern.count >= 9 * block)) {
    region = tabulate<std::uint8_t>(marked, [](std::size_t) { return 0; });
    const bool is_whole_rows =
        4 * pattern.columns.size() >= 3 * actual.columns && 2 * pattern.rows.size() <= actual.rows;
    for (const std::size_t row : pattern.rows) {
      if (is_whole_rows) std::fill_n(&region(row, 0), actual.columns, 1);
      for (const std::size_t column : pattern.columns) region(row, column) = 1;
    }
    const std::size_t spared = actual.size() - block;
    if (4 * block > 3 * actual.size() && spared < std::max(actual.rows, actual.columns)) return {};
  } else if (!gross || 2 * pattern.count > actual.size()) {
    return {};
  }
  // Through several steps, many faults spare some heads or rows. Only little, or memory that was
  // never written, is then a fault of the place.
  const bool is_unwritten = std::string_view(content_of(actual, marked)) != "wrong values";
  if (!probe.is_lone() && !is_unwritten &&
      3 * static_cast<std::size_t>(std::ranges::count(region.span(), 1)) > region.size())
    return {};
  if (!is_block) region = with_neighbours(assessment, region);
  if (!spares_work(probe, region) || !passes_without(assessment, region)) return {};
  return {explanation_at(probe, probe.last, Cause::region,
                         fmt::format("{} in {}", content_of(actual, marked), pattern.description))};
}

Explanation describe_unknown(const Probe& probe) {
  const Assessment& assessment = probe.whole;
  const Judgement& judgement = assessment.judgement;
  const Pattern pattern = pattern_of(assessment, judgement.marked);
  std::string detail = size_of_error(assessment);
  detail += pattern.count > 0 ? ", in " + pattern.description : ", evenly spread";
  const bool same_rows = share_of_offsets(assessment, true) > 0.9;
  const bool same_columns = share_of_offsets(assessment, false) > 0.9;
  if (same_rows && same_columns) {
    detail += "; it is one constant offset";
  } else if (same_rows) {
    detail += "; it is the same in every row, as with a wrong bias";
  } else if (same_columns) {
    detail += "; it is constant along each row";
  }
  return explanation_at(probe, probe.last, Cause::unknown, detail);
}

}  // namespace fewbits::detail::diagnosis
