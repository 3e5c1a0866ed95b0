// Factors for each row, each column or each block of k. The result is linear in them only where no
// stage follows, so they are fitted for a checkpoint's own stage.

#include <numeric>

#include "causes/edits.hpp"
#include "causes/explainers.hpp"
#include "measure/pattern.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::size_t kElementsPerFactor = 6;
// For errors that are not independent, and those that go one way.
constexpr double kErrorMargin = 1.5;

/// Fitted factors, each moved to 0, 1 or a power of two if it is within its error of one.
struct FactorSet {
  std::vector<double> values;
  Indices altered;
  double error = 0;
  bool only_zeros = true;

  /// Errors count relative to each factor or, where several act on one element, to `typical`.
  explicit FactorSet(const std::vector<Fitted>& fits, double typical = 0) {
    for (const auto& [fitted, fit_error] : fits) {
      const double size = std::abs(fitted);
      const double margin = 5 * fit_error;
      double value = fitted;
      for (const double plain :
           {std::copysign(std::exp2(std::round(std::log2(size))), fitted), 0.0, 1.0}) {
        if (std::abs(fitted - plain) <= margin) value = plain;
      }
      if (value != 1) altered.push_back(values.size());
      if (value != 1 && value != 0) only_zeros = false;
      if (value == fitted && value != 1 && size > 0)
        error = std::max(error, fit_error / std::max(size, typical));
      values.push_back(value);
    }
  }

  /// Whether the factors rise from a little below 1 toward it.
  [[nodiscard]] bool fades() const {
    const auto [least, most] = std::ranges::minmax(values);
    const auto middle = values.begin() + static_cast<std::ptrdiff_t>(values.size() / 2);
    return values.size() >= 3 && 2 * altered.size() >= values.size() && least > 0.9 && most <= 1 &&
           values.front() < *middle && *middle < values.back();
  }

  /// "2", or "factors from 0.5 to 3".
  [[nodiscard]] std::string text() const {
    const auto [least, most] =
        std::ranges::minmax(altered, {}, [&](std::size_t i) { return values[i]; });
    if (values[most] - values[least] <= 8 * error * std::abs(values[most])) {
      return fmt::format("{:.4g}", (values[least] + values[most]) / 2);
    }
    return fmt::format("factors from {:.4g} to {:.4g}", values[least], values[most]);
  }
};

/// The graph whose result, or whose last product's sums, have a factor for each row or column.
Graph with_line_factors(const Probe& probe, bool has_terms, bool of_columns, bool after_bias,
                        const std::vector<double>& factors) {
  const auto scaled = [&](const Ref& x, const Shape& result) {
    Shape shape = of_columns ? Shape{factors.size()} : result;
    if (!of_columns) shape.back() = 1;
    Builder build(x);
    return build("mul", {x, build.list(factors, shape)});
  };
  const Ref& root = probe.graph.root;
  if (!has_terms) return replaced(probe.graph, root, scaled(root, root->shape));
  // On the operands, which leaves a lone product its own noise model.
  return with_changed(probe.graph, {probe.last}, [&](Node& product) {
    Ref& operand = product.inputs[of_columns ? 1 : 0];
    operand = scaled(operand, product.shape);
    if (after_bias) product.inputs[2] = scaled(product.inputs[2], product.shape);
  });
}

void add_line_factors(const Probe& probe, const std::optional<Terms>& terms,
                      const Yardstick& yardstick, bool of_columns, bool after_bias,
                      Hypotheses& out) {
  const Expectation& replay = probe.whole.expected;
  const Doubles& actual = probe.whole.actual;
  const std::size_t lines = of_columns ? actual.columns : actual.rows;
  if (lines < 2 || actual.size() / lines < kElementsPerFactor) return;
  std::vector<FactorFit> sums(lines);
  for (std::size_t row = 0; row < actual.rows; ++row) {
    for (std::size_t column = 0; column < actual.columns; ++column) {
      const std::size_t i = row * actual.columns + column;
      const double slope =
          replay.value[i] - (after_bias || !terms ? 0 : terms->bias_at(row, column));
      sums[of_columns ? column : row].add(yardstick, i, slope, replay.value[i]);
    }
  }
  std::vector<Fitted> fits(lines, {1, 0});
  for (std::size_t line = 0; line < lines; ++line) {
    if (sums[line].empty()) continue;
    const double factor = 1 + sums[line].move();
    fits[line] = {factor, kErrorMargin * sums[line].error(std::abs(factor))};
  }
  const FactorSet set(fits);
  if (set.only_zeros) return;  // A region that was never written.
  const char* noun = of_columns ? "column" : "row";
  const bool is_batched = !of_columns && probe.graph.root->shape.size() > 2;
  std::string which =
      fmt::format("{} of {} {}s ({}) are", set.altered.size(), lines, noun,
                  is_batched ? rows_text(probe.whole, set.altered) : runs_text(set.altered));
  if (set.altered.size() == lines) which = fmt::format("all {} {}s are", lines, noun);
  if (set.altered.size() == 1 && !is_batched) which = fmt::format("{} {} is", noun, set.altered[0]);
  const double sampled =
      of_columns ? 1 : static_cast<double>(probe.sample().part.actual.rows) / lines;
  out.push_back({Cause::scale, fmt::format("{} multiplied by {}", which, set.text()),
                 with_line_factors(probe, terms.has_value(), of_columns, after_bias, set.values),
                 2 + sampled * set.altered.size()});
  out.back().graph.leeway = set.error;
}

/// Solves normal equations in place: their matrix, with the right side as one more column.
std::vector<Fitted> solve(const Doubles& system, std::size_t count) {
  // A weak pull toward 1 settles the factor of a block that the data says nothing about.
  double largest = 1e-100;
  for (std::size_t i = 0; i < count; ++i) largest = std::max(largest, system(i, i));
  for (std::size_t i = 0; i < count; ++i) system(i, i) += 1e-13 * largest;
  // Sweeping each pivot leaves the inverse, whose diagonal holds the variances.
  for (std::size_t pivot = 0; pivot < count; ++pivot) {
    const double inverse = 1 / system(pivot, pivot);
    system(pivot, pivot) = 1;
    for (std::size_t j = 0; j <= count; ++j) system(pivot, j) *= inverse;
    for (std::size_t i = 0; i < count; ++i) {
      if (i == pivot) continue;
      const double multiple = std::exchange(system(i, pivot), 0.0);
      for (std::size_t j = 0; j <= count; ++j) system(i, j) -= multiple * system(pivot, j);
    }
  }
  std::vector<Fitted> fits;
  fits.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    fits.push_back({1 + system(i, count), std::sqrt(std::abs(system(i, i)))});
  return fits;
}

/// Elements of a product's result, from which the factors of its blocks of k are fitted.
struct Patch {
  const Expectation& replay;
  const Terms& terms;
  const Yardstick& yardstick;
  const Doubles& actual;
  Indices rows;
  Indices columns;
  Floats b_rows = transposed(take_columns(terms.b, columns));

  [[nodiscard]] std::size_t size() const { return rows.size() * columns.size(); }
  [[nodiscard]] std::size_t index(std::size_t element) const {
    return rows[element / columns.size()] * actual.columns + columns[element % columns.size()];
  }
};

FactorSet fit_blocks(const Patch& patch, std::size_t block) {
  const Expectation& replay = patch.replay;
  const std::size_t depth = patch.terms.a.columns;
  const std::size_t blocks = ceil_div(depth, block);
  // A row for each element: the sum of each block, then the error, all weighted.
  const Doubles design =
      tabulate<double>(patch.size(), blocks + 1, [&](std::size_t element, std::size_t j) {
        const std::size_t i = patch.index(element);
        const double weight = patch.yardstick.weight(i);
        if (weight == 0) return 0.0;
        const float* a = &patch.terms.a(i / patch.actual.columns, 0);
        const float* b = &patch.b_rows(element % patch.columns.size(), 0);
        double sum = j == blocks ? patch.actual[i] - replay.value[i] : 0;
        for (std::size_t k = j * block; k < std::min((j + 1) * block, depth); ++k) {
          sum += double{a[k]} * b[k];
        }
        return sum * std::sqrt(weight);
      });
  const auto system = Doubles::uninitialised(blocks + 1, blocks + 1);
  product64(design.matrix().transposed(), design.matrix(), system.values);
  std::vector<Fitted> fits = solve(system, blocks);

  // The weights are those of the noise without any factor.
  double squares = 0;
  for (const Fitted& fit : fits) squares += fit.value * fit.value;
  const double typical = std::sqrt(squares / static_cast<double>(blocks));
  FactorFit whole;
  for (std::size_t element = 0; element < patch.size(); ++element) {
    whole.add(patch.yardstick, patch.index(element), replay.value[patch.index(element)], 0);
  }
  const double gain = whole.empty() ? 1 : whole.error(typical) / whole.nominal_error();
  for (Fitted& fit : fits) fit.error *= kErrorMargin * gain;
  return FactorSet(fits, typical);
}

/// A factor for each scale of an operand whose scales change both along k and across it.
void add_own_blocks(const Probe& probe, const Terms& terms, const Yardstick& yardstick,
                    std::size_t slot, Hypotheses& out) {
  constexpr std::size_t kElementsPerPatch = 1024;
  const Ref& operand = probe.last->inputs[slot];
  const Ref cast = operand_cast(*probe.last, slot);
  if (!cast || !cast->inputs[0]->codes || cast->shape.size() != 2 ||
      cast->inputs[0]->codes->scheme().grouping != Grouping::tiles)
    return;
  const Quantized codes =
      operand == cast ? *cast->inputs[0]->codes : cast->inputs[0]->codes->transposed();
  const Doubles& actual = probe.whole.actual;
  const std::size_t lines = slot == 0 ? actual.rows : actual.columns;
  const std::size_t others = actual.size() / lines;
  const std::size_t along = codes.block()[1 - slot];
  const std::size_t across = std::min(codes.block()[slot], lines);
  const std::size_t blocks = ceil_div(terms.a.columns, along);
  if (blocks < 2 || blocks > 300 || across == lines ||
      blocks * kElementsPerFactor > across * others)
    return;

  const Indices crossing = spread_indices(others, std::max(kElementsPerPatch / across, 8 * blocks));
  std::vector<Fitted> factors;  // In the order of a grid of [line groups, blocks].
  double error = 0;
  for (std::size_t first = 0; first < lines; first += across) {
    Indices own(std::min(across, lines - first));
    std::iota(own.begin(), own.end(), first);
    const FactorSet set = fit_blocks({probe.whole.expected, terms, yardstick, actual,
                                      slot == 0 ? own : crossing, slot == 0 ? crossing : own},
                                     along);
    for (const double value : set.values) factors.push_back({value, 0});
    error = std::max(error, set.error);
  }
  const FactorSet all(factors);
  if (all.only_zeros || !std::isfinite(error)) return;
  const Doubles each =
      tabulate<double>(operand->shape[0], operand->shape[1], [&](std::size_t i, std::size_t j) {
        const auto [line, k] = slot == 0 ? std::pair(i, j) : std::pair(j, i);
        return all.values[line / across * blocks + k / along];
      });
  Builder build(operand);
  const std::size_t line = all.altered[0] / blocks * across;
  const std::size_t k = all.altered[0] % blocks * along;
  const double sampled =
      slot == 1 ? 1 : static_cast<double>(probe.sample().part.actual.rows) / lines;
  out.push_back(
      {Cause::scale,
       fmt::format("{} of the {} block scales of {} {} off by {}, first at {} {} and k = {}",
                   all.altered.size(), all.values.size(), label(cast),
                   all.altered.size() == 1 ? "is" : "are", all.text(), slot == 0 ? "row" : "column",
                   line, k),
       with_input(probe, probe.last, slot, build("mul", {operand, build.tensor(value_of(each))})),
       3 + 4 * sampled * all.altered.size()});
  out.back().graph.leeway = error + Format::fp32().eps();
}

Hypotheses propose_line_scales(const Probe& probe, const Ref& node) {
  Hypotheses out;
  if (node != probe.last) return out;
  const Yardstick yardstick(probe.whole.expected, probe.whole.actual);
  const std::optional<Terms> terms = probe.last_terms(probe.whole.region);
  for (const bool of_columns : {false, true}) {
    add_line_factors(probe, terms, yardstick, of_columns, false, out);
    if (terms && !terms->bias.empty())
      add_line_factors(probe, terms, yardstick, of_columns, true, out);
  }
  for (std::size_t slot = 0; slot < 2 && terms; ++slot)
    add_own_blocks(probe, *terms, yardstick, slot, out);
  return out;
}

Hypotheses propose_block_scales(const Probe& probe, const Ref& node) {
  Hypotheses out;
  const Examined& part = probe.sample().part;
  const std::optional<Terms> terms =
      node == probe.last ? probe.last_terms(part.region) : std::nullopt;
  if (!terms || terms->a.columns < 2) return out;
  const std::size_t depth = terms->a.columns;
  const Doubles& actual = part.actual;
  const Patch patch{part.expected,
                    *terms,
                    probe.sample().yardstick,
                    actual,
                    spread_indices(actual.rows, actual.rows),
                    spread_indices(actual.columns, std::max<std::size_t>(1, 4096 / actual.rows))};
  Indices sizes{1, 4, 8, 16, 32, 64, 128, 256, ceil_div(depth, 2), ceil_div(depth, 4)};
  make_set(sizes);
  for (const std::size_t block : sizes) {
    const std::size_t blocks = ceil_div(depth, block);
    if (blocks < 2 || blocks > 300 || blocks * kElementsPerFactor > patch.size()) continue;
    const FactorSet set = fit_blocks(patch, block);
    if (set.altered.empty() || !std::isfinite(set.error)) continue;
    if (set.only_zeros && set.altered[0] + set.altered.size() == blocks) continue;  // A k-tail.
    std::vector<double> factors(depth);
    Indices products;
    for (std::size_t k = 0; k < depth; ++k) {
      factors[k] = set.values[k / block];
      if (factors[k] != 1) products.push_back(k);
    }
    const std::string which =
        products.size() == depth
            ? fmt::format("the blocks of {} products", block)
            : fmt::format("the products at k = {} of {}", runs_text(products), depth);
    const bool fades = set.fades();
    std::string detail =
        which + (set.only_zeros ? " are missing" : " are multiplied by " + set.text());
    if (fades) detail.insert(0, "the running sum shrinks, as a truncated one does: ");
    const Ref& a = node->inputs[0];
    out.push_back(
        {fades ? Cause::accumulator : (set.only_zeros ? Cause::missing_step : Cause::scale), detail,
         with_input(probe, node, 0, with_factors(a, a->shape.size() - 1, factors)),
         2.0 + 4.0 * set.altered.size()});
    out.back().graph.leeway = set.error;
  }
  return out;
}

}  // namespace

CauseDefs partial_scales_causes() {
  return {{Tier::fitted, propose_line_scales}, {Tier::fitted, propose_block_scales}};
}

}  // namespace fewbits::detail::diagnosis
