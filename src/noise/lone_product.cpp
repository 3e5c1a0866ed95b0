#include "noise/lone_product.hpp"

#include "graph/edit.hpp"
#include "noise/analytic/product_noise.hpp"
#include "noise/ties.hpp"

namespace fewbits::detail::diagnosis {
namespace {

template <class T>
Grid<T> matrix_in(const Grid<T>& all, std::size_t index, const Terms& terms) {
  const std::size_t size = terms.a.rows * terms.b.columns;
  return {terms.a.rows, terms.b.columns, all.owner, all.values + index * size};
}

/// Joins the noise that `of_matrix(terms, sums)` gives for each matrix.
template <class Model>
Grid<Noise> noise_by_matrix(const std::vector<Terms>& all, const Doubles& sums,
                            const Model& of_matrix) {
  if (all.size() == 1) {
    Grid<Noise> noise = of_matrix(all[0], matrix_in(sums, 0, all[0]));
    noise.rows = sums.rows;
    noise.columns = sums.columns;
    return noise;
  }
  const auto noise = Grid<Noise>::uninitialised(sums.rows, sums.columns);
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Grid<Noise> one = of_matrix(all[index], matrix_in(sums, index, all[index]));
    std::ranges::copy(one.span(), noise.values + index * one.size());
  }
  return noise;
}

/// A rounding before the bias takes away the noise of most sums, and gives a few a whole step.
void round_early(const Doubles& sums, const Grid<Noise>& noise, const Cast& cast) {
  const auto moved = [&](double sign) {
    return cast_values(
        tabulate<double>(sums,
                         [&](std::size_t i) {
                           return sums[i] +
                                  sign * (noise[i].bounded() ? noise[i].reach + noise[i].slack : 0);
                         }),
        cast);
  };
  const Floats low = moved(-1);
  const Floats high = moved(1);
  const Floats centre = cast_values(sums, cast);
  const double draws = cast.is_stochastic() ? 1 : 0;
  for_each_index(sums.size(), [&](std::size_t i) {
    Noise& n = noise[i];
    const double step =
        cast.format().eps() * std::abs(sums[i]) + cast.format().smallest_subnormal();
    const double most = std::max(high[i] - centre[i], centre[i] - low[i]) + draws * step;
    // Crossing a boundary has a chance of about (sd + slack) / step, and then moves a whole step.
    const double variance = n.sd * (n.sd + step) + draws * step * step / 4;
    const double slack = n.slack > step / 4 ? std::min(most, n.slack + step) : 0;
    const double sd = std::min(std::sqrt(variance + n.slack * step), most);
    if (std::isfinite(sums[i]) && n.bounded()) {
      n = {static_cast<float>(sd), static_cast<float>(most), static_cast<float>(slack)};
      if (!n.bounded()) n = std::isinf(low[i]) && low[i] == high[i] ? Noise{} : Noise::unbounded();
    }
    sums[i] = centre[i];
  });
}

void add_bias(const Doubles& sums, const Grid<Noise>& noise, const Value& bias, bool is_late) {
  parallel_for(sums.size(), kGridGrain, [&](std::size_t begin, std::size_t end) {
    RunReader reader(bias, bias.shape);
    for (std::size_t first = begin; first < end; first += kRunLength) {
      const std::size_t count = std::min(kRunLength, end - first);
      const double* addends = reader.read(first, count);
      for (std::size_t i = first; i < first + count; ++i) {
        const double value = sums[i] += addends[i - first];
        if (!std::isfinite(value)) {
          if (noise[i].bounded()) noise[i] = {};
        } else if (is_late) {
          noise[i].slack += static_cast<float>(2 * std::abs(static_cast<float>(value) - value));
        }
      }
    }
  });
}

/// The terms if the operands were what their ties leave in doubt; none if they have no ties.
std::vector<Terms> doubted_terms(const Ref& product, std::size_t slot, const Work& work,
                                 const Memo& memo) {
  const Ref cast = operand_cast(*product, slot);
  if (!cast || !has_doubtful_ties(*cast)) return {};
  const auto [inner, outer] = tie_sides(
      evaluate(cast->inputs[0], whole_region(cast->shape), {.known = &memo}), *cast->rounding);
  Builder build(cast);
  const auto operand_from = [&](const Value& side) {
    return replaced({product->inputs[slot]}, cast, build.tensor(side)).root;
  };
  std::vector<Value> inputs(work.inputs.begin(), work.inputs.end());
  inputs[slot] = evaluate(build("sub", {operand_from(outer), operand_from(inner)}),
                          product->op->needs(*product, slot, work.region));
  return product->op->terms({*product, inputs, work.region, work.shape});
}

void add_ties(const Ref& product, const Work& work, const std::vector<Terms>& terms,
              const Grid<Noise>& noise, const Memo& memo) {
  for (std::size_t slot = 0; slot < 2; ++slot) {
    const std::vector<Terms> doubts = doubted_terms(product, slot, work, memo);
    for (std::size_t index = 0; index < doubts.size(); ++index) {
      const Terms& doubt = doubts[index];
      add_tie_noise(matrix_in(noise, index, doubt), slot == 0 ? doubt.a : doubt.b,
                    slot == 0 ? terms[index].b : terms[index].a, slot == 1);
    }
  }
}

/// Carries values from a product's own layout to that of the root, which only reshapes it.
class Reshaping {
 public:
  Reshaping(const Ref& root, const Ref& product, const Region& region)
      : shape_(extents_of(region)) {
    if (size_of(region) == root->size()) {
      own_ = whole_region(product->shape);
      return;
    }
    const Ref direct = Builder(product).reshape(product, root->shape);
    own_ = direct == product ? region : direct->op->needs(*direct, 0, region);
    if (size_of(own_) == size_of(region)) return;
    places_ = Pick(positions_of(region, root->shape))
                  .within(Pick(positions_of(own_, product->shape)))
                  .indices();
  }

  [[nodiscard]] const Region& own() const { return own_; }

  template <class T>
  Grid<T> operator()(Grid<T> grid) const {
    const std::size_t columns = last_extent(shape_);
    const std::size_t rows = element_count(shape_) / columns;
    if (places_.empty()) return {rows, columns, grid.owner, grid.values};
    return tabulate<T>(rows, columns, [&](std::size_t i, std::size_t j) {
      return grid[places_[i * columns + j]];
    });
  }

 private:
  Shape shape_;
  Region own_;
  Indices places_;
};

}  // namespace

Ref lone_product(const Graph& graph) {
  const Ref& node = unwrapped(graph.root);
  const bool is_lone = node->is("product") && !node->rounds() && node->compute == Precision{} &&
                       node->inputs[0]->shape.back() > 0 &&
                       std::ranges::none_of(node->inputs, &Node::is_noisy);
  return is_lone ? node : nullptr;
}

std::vector<Value> inputs_for(const Node& node, const Region& region, const RunOptions& options) {
  std::vector<Value> inputs;
  inputs.reserve(node.inputs.size());
  for (std::size_t slot = 0; slot < node.inputs.size(); ++slot)
    inputs.push_back(evaluate(node.inputs[slot], node.op->needs(node, slot, region), options));
  return inputs;
}

Expectation expect_of_product(const Graph& graph, const Region& region, Effort effort, Memo& memo) {
  const Ref product = lone_product(graph);
  const SumRules& summation = *product->summation;
  const Reshaping to_root(graph.root, product, region);
  const Region& own = to_root.own();
  const std::vector<Value> inputs = inputs_for(*product, own, {.known = &memo, .record = &memo});
  const Work work{*product, inputs, own, extents_of(own)};
  const std::vector<Terms> terms = product->op->terms(work);
  const Doubles sums =
      to_doubles(product->op->evaluate({*product, work.inputs.first(2), own, work.shape}));
  const Grid<Noise> noise =
      noise_by_matrix(terms, sums, [&](const Terms& one, const Doubles& part) {
        return accumulator_noise(summation, one, part, effort, graph.leeway);
      });
  if (effort >= Effort::careful) add_ties(product, work, terms, noise, memo);

  const bool has_narrow_range =
      SumNoise(summation, terms[0].a.columns).largest() < Format::fp32().max();
  const bool inf_may_be_nan =
      has_narrow_range && std::ranges::any_of(sums.span(), [](double x) { return std::isinf(x); });
  if (inputs.size() > 2) {
    if (summation.rounds_early) round_early(sums, noise, summation.early);
    add_bias(sums, noise, expanded(inputs[2], work.shape), summation.rounds_early);
  }
  return {.value = to_root(sums),
          .noise = to_root(noise),
          .output = graph.output,
          .inf_may_be_nan = inf_may_be_nan};
}

Grid<Noise> summation_noise(const Work& work, const Doubles& results, Effort effort) {
  const Node& node = work.node;
  const Grid<Noise> noise =
      noise_by_matrix(node.op->terms(work), results, [&](const Terms& terms, const Doubles& part) {
        const auto sum = [&](std::size_t i, std::size_t j) {
          return part(i, j) - terms.bias_at(i, j);
        };
        return accumulator_noise(*node.summation, terms,
                                 tabulate<double>(part.rows, part.columns, sum), effort);
      });
  // The formulas are for float32.
  if (const int finer = node.compute.man - Precision{}.man; finer > 0) {
    for_each_index(noise.size(), [&](std::size_t i) {
      for (float* part : {&noise[i].sd, &noise[i].reach, &noise[i].slack})
        *part = std::ldexp(*part, -finer);
    });
  }
  return noise;
}

}  // namespace fewbits::detail::diagnosis
