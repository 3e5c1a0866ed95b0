#include "causes/probe.hpp"

#include <bit>

#include "noise/lone_product.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr std::size_t kPilotRows = 6;
constexpr std::size_t kPilotColumns = 64;
// The mean square of error over noise. The right hypothesis leaves about 1.
constexpr double kGrossError = 30;
// An estimate that leaves this share of the squares has no rival but its neighbours.
constexpr double kEvidentFit = 0.01;
// In nanoseconds: building an edited graph and planning its run, for each of its nodes.
constexpr double kCostOfEdit = 1000;

/// A few hundred elements of a sample, the worst among them.
std::optional<Examined> pilot_of(const Examined& sample) {
  const Doubles& actual = sample.actual;
  if (sample.passed() || actual.rows < 4 * kPilotRows) return std::nullopt;
  const Shape shape = extents_of(sample.region);
  Region places = region_with_rows(
      shape,
      worst_and_spread(actual.rows, kPilotRows, sample.judgement.row_badness, kPilotRows / 3),
      kPilotRows);
  const Indices rows = rows_of(places, shape);
  if (actual.columns >= 2 * kPilotColumns) {
    std::vector<double> badness(actual.columns);
    for (const std::size_t row : rows) {
      for (std::size_t column = 0; column < actual.columns; ++column)
        badness[column] = std::fmax(badness[column], sample.judgement.ratios(row, column));
    }
    places.back() =
        Pick(worst_and_spread(actual.columns, kPilotColumns, badness, kPilotColumns / 3));
  }
  const Indices columns = places.back().indices();
  for (std::size_t axis = 0; axis < places.size(); ++axis) {
    Indices indices = places[axis].indices();
    for (std::size_t& index : indices) index = sample.region[axis][index];
    places[axis] = Pick(std::move(indices));
  }
  return Examined{places, take_columns(take_rows(actual, rows), columns),
                  sample.expected.part(rows, columns)};
}

std::optional<std::size_t> search_on(const Trial& trial, std::size_t most,
                                     FunctionRef<Graph(std::size_t)> edit) {
  const auto squares_of = [&](std::size_t n) { return trial.misfit(edit(n)).squares; };
  const double unchanged = trial.baseline().squares;
  std::size_t best = 0;
  double least = unchanged;
  const auto consider = [&](std::size_t n) {
    if (n < 1 || n > most || n == best) return;
    const double squares = squares_of(n);
    if (squares < least) std::tie(least, best) = std::pair(squares, n);
  };
  // Doubles until the fit is clearly past its best, then closes in.
  for (std::size_t n = 1; n < 2 * most; n *= 2) {
    const std::size_t capped = std::min(n, most);
    const double squares = squares_of(capped);
    if (squares > 3 * least) break;
    if (squares < least) std::tie(least, best) = std::pair(squares, capped);
  }
  if (least > 0.9 * unchanged) return std::nullopt;
  for (std::size_t stride = std::bit_ceil(best) / 2; stride > 0; stride /= 2) {
    const std::size_t middle = best;
    consider(middle + stride);
    if (best == middle && middle > stride) consider(middle - stride);
  }
  return best;
}

Fitted fit_on(const Trial& trial, const Graph& base, double start, int rounds, double share,
              FunctionRef<Graph(double)> edit) {
  const bool is_lone = lone_product(base) != nullptr;
  Fitted fitted{start, 0};
  for (int round = 0; round < rounds; ++round) {
    // Wide enough to see past the casts on the way.
    const double stride = fitted.value != 0 ? fitted.value * share : share;
    const Doubles here = trial.outcome(edit(fitted.value));
    const Doubles there = trial.outcome(edit(fitted.value + stride));
    FactorFit step;
    for (std::size_t i = 0; i < here.size(); ++i)
      step.add(trial.yardstick, i, (there[i] - here[i]) / stride, here[i]);
    if (step.empty() || !std::isfinite(step.move())) break;
    fitted.value += step.move();
    // Later stages add noise of their own, which a small factor does not shrink.
    fitted.error = step.error(std::max(std::abs(fitted.value), is_lone ? 0.0 : 1.0));
    // A first step that explains next to nothing is not worth a second.
    if (std::abs(step.move()) < step.nominal_error() ||
        (round == 0 &&
         std::pow(step.move() / step.nominal_error(), 2) < 0.05 * trial.baseline().squares)) {
      break;
    }
  }
  return fitted;
}

}  // namespace

Trial::Trial(const Graph& graph, Examined examined, Memo memo)
    : part(std::move(examined)), yardstick(part.expected, part.actual), memo_(std::move(memo)) {
  memo_.bytes = 0;
  const Value value =
      evaluate(graph.root, part.region, {.known = &memo_, .record = &memo_, .keep = Keep::all});
  baseline_ = yardstick.measure(stored(to_doubles(value), graph.output));
}

Doubles Trial::outcome(const Graph& graph) const {
  // A lone product's noise is that of float32, which would not do for its own replay.
  const bool rough =
      part.expected.spread && graph.output && Precision::of(graph.output->format()).is_narrow();
  double cost = 0;
  const Value value = evaluate(graph.root, part.region,
                               {.known = &memo_, .parts = &parts_, .rough = rough, .cost = &cost});
  spent_ += cost + kCostOfEdit * static_cast<double>(memo_.values.size());
  return to_doubles(value);
}

Doubles Trial::prediction(const Graph& graph) const { return stored(outcome(graph), graph.output); }

Probe::Probe(const Assessment& assessment, Graph base, Examined sample, Memo memo)
    : whole(assessment),
      graph(std::move(base)),
      nodes(nodes_of(graph.root)),
      uses(nodes),
      last(unwrapped(graph.root)),
      sample_(graph, std::move(sample), std::move(memo)) {
  if (std::optional<Examined> few = pilot_of(sample_.part)) {
    pilot_.emplace(graph, std::move(*few), sample_.memo());
    if (pilot_->baseline().excess_squares <
        kGrossError * static_cast<double>(pilot_->part.actual.size()))
      pilot_.reset();
  }
}

Value Probe::values_of(const Ref& node) const {
  return evaluate(node, whole_region(node->shape), {.known = &sample_.memo()});
}

std::optional<Terms> Probe::last_terms(const Region& region) const {
  if (!last->is("product") || last->inputs[1]->shape.size() != 2 || last->rounds() ||
      last->inputs[0]->shape.back() == 0 || last_extent(graph.root->shape) != last->shape.back()) {
    return std::nullopt;
  }
  Region own = hull_of(rows_of(region, graph.root->shape),
                       std::span(last->shape).first(last->shape.size() - 1));
  own.emplace_back(0, last->shape.back());
  if (size_of(own) != size_of(region)) return std::nullopt;
  const std::vector<Value> inputs = inputs_for(*last, own, {.known = &sample_.memo()});
  return last->op->terms({*last, inputs, own, extents_of(own)})[0];
}

bool Probe::may_explain(const Graph& edited) const {
  if (!pilot_) return true;
  // Each measure can miss a right hypothesis, as one that changes the noise too; so any will do.
  // Predicting nothing halves the squares of values that are unrelated to the replay.
  const Misfit misfit = pilot_->misfit(edited);
  const Misfit& before = pilot_->baseline();
  return misfit.robust < 0.8 * before.robust || misfit.squares < 0.3 * before.squares ||
         misfit.excess_squares < 0.3 * before.excess_squares;
}

std::optional<std::size_t> Probe::search(std::size_t most,
                                         FunctionRef<Graph(std::size_t)> edit) const {
  // An estimate from the pilot is made again on the sample only if it may be the cause.
  if (pilot_) {
    const auto rough = search_on(*pilot_, most, edit);
    if (!rough || !may_explain(edit(*rough))) return rough;
    const double squares = sample_.misfit(edit(*rough)).squares;
    const auto is_worse = [&](std::size_t n) {
      return n < 1 || n > most || sample_.misfit(edit(n)).squares > squares;
    };
    if (squares < kEvidentFit * sample_.baseline().squares && is_worse(*rough - 1) &&
        is_worse(*rough + 1))
      return rough;
  }
  return search_on(sample_, most, edit);
}

Fitted Probe::fit(double start, int rounds, FunctionRef<Graph(double)> edit, double stride) const {
  if (pilot_) {
    const Fitted rough = fit_on(*pilot_, graph, start, rounds, stride, edit);
    if (!std::isfinite(rough.value) || !may_explain(edit(rough.value))) return rough;
    if (rough.value != 0) start = rough.value;
  }
  return fit_on(sample_, graph, start, rounds, stride, edit);
}

std::optional<double> Probe::best_of(const std::vector<double>& values,
                                     FunctionRef<Graph(double)> edit) const {
  const Trial& trial = pilot_ ? *pilot_ : sample_;
  std::optional<double> best;
  double least = trial.baseline().robust;
  for (const double value : values) {
    if (const double found = trial.misfit(edit(value)).robust; found < least)
      std::tie(least, best) = std::pair(found, value);
  }
  return best;
}

}  // namespace fewbits::detail::diagnosis
