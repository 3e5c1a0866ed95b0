#include "diagnose/replay.hpp"

#include "diagnose/elementwise.hpp"
#include "diagnose/product_noise.hpp"
#include "diagnose/simulate.hpp"
#include "fewbits/matmul.hpp"

namespace fewbits::detail::diagnosis {
namespace {

Unrounded reopened(const Estimate& estimate) {
  Unrounded result;
  result.value = to_doubles(estimate.center.view(), estimate.center.columns);
  result.tracks = estimate.tracks;
  return result;
}

/// Whether a cast leaves the results of an earlier one as they are.
bool changes_nothing(const Cast& cast, const Cast& earlier) {
  const auto is_plain = [](const Cast& each) {
    return !each.type.chooses_scales() && each.type.scale == 1 && !each.is_stochastic() &&
           each.flush == Flush::never && each.limit == kInfinity && !each.misread;
  };
  return is_plain(cast) && is_plain(earlier) && cast.type.format == earlier.type.format &&
         cast.type.overflow_policy() == earlier.type.overflow_policy();
}

Doubles sums_of(const Node& node, const Floats& a, const Floats& b) {
  if (node.runs_on) {
    return to_doubles(matmul(a.view(), b.view(), {.accumulate = *node.runs_on}), b.columns);
  }
  const auto sums = Doubles::uninitialised(a.rows, b.columns);
  product64(a.matrix(), b.matrix(), sums.values);
  return sums;
}

class Replayer {
 public:
  Replayer(const Segment& segment, Effort effort)
      : segment_(segment), effort_(effort), results_(segment.nodes.size()), uses_(results_.size()) {
    for (const Node& node : segment.nodes) {
      for (const Input& input : node.inputs) {
        if (input.node) ++uses_[*input.node];
      }
    }
  }

  Replay run() {
    for (std::size_t index = 0; index + 1 < results_.size(); ++index) {
      results_[index] = rounded(evaluate(segment_.nodes[index]), segment_.nodes[index].output);
    }
    replay_.a = replay_.b = replay_.bias = {};
    const Node& node = segment_.last();
    Unrounded result = evaluate(node);
    replay_.output = node.output;
    replay_.already_rounded = node.output.type.chooses_scales();
    if (replay_.already_rounded) {
      const Estimate estimate = rounded(result, node.output);
      replay_.rounded = estimate.center;
      result = reopened(estimate);
    } else {
      replay_.rounded = cast_values(result.value, node.output);
    }
    replay_.value = result.value;
    if (!with_noise()) return replay_;
    if (!result.tracks.empty()) result.noise = summarised(widened(result.tracks, result.noise));
    replay_.noise = !result.noise.empty()
                        ? result.noise
                        : tabulate<Noise>(result.value, [](std::size_t) { return Noise{}; });
    return replay_;
  }

 private:
  [[nodiscard]] bool with_noise() const { return effort_ != Effort::values; }

  template <class T>
  void note_scale_row(const Grid<T>& values, const Cast& cast) {
    if (!cast.has_tensor_scale() || values.span().empty()) return;
    replay_.scale_rows.push_back(largest_index(values) / values.columns);
  }

  Estimate rounded(const Unrounded& result, const Cast& cast) {
    note_scale_row(result.value, cast);
    if (!with_noise()) return {cast_values(result.value, cast)};
    return cast_estimate(result.value, widened(result.tracks, result.noise), cast,
                         !cast.scales_exactly());
  }

  Estimate take_input(const Node& node, std::size_t slot) {
    const Input& input = node.inputs[slot];
    if (!input.node) return {input.values};
    Estimate estimate = results_[*input.node];
    if (--uses_[*input.node] == 0) results_[*input.node] = {};
    estimate.center = node.arranged(estimate.center, slot);
    for (Track& track : estimate.tracks) {
      track = {node.arranged(track.below, slot), node.arranged(track.above, slot)};
    }
    return estimate;
  }

  Unrounded evaluate(const Node& node) {
    if (node.op == Op::matmul) return product(node);
    const Estimate x = take_input(node, 0);
    Unrounded result = node.inputs.size() == 2
                           ? evaluate_binary(node, x, take_input(node, 1), with_noise())
                           : evaluate_unary(node, x, with_noise());
    apply_factors(result, node.factors);
    return result;
  }

  Estimate operand(const Node& node, std::size_t slot) {
    const Input& input = node.inputs[slot];
    const Cast& cast = node.operands[slot];
    Estimate given = take_input(node, slot);
    if (slot == 0) note_scale_row(given.center, cast);
    if (!with_noise()) {
      return {input.wide.empty() ? cast_values(given.center, cast) : cast_values(input.wide, cast)};
    }
    if (!given.exact() || cast.is_stochastic())
      (slot == 0 ? replay_.rows_move : replay_.columns_move) = true;
    if (input.node && changes_nothing(cast, segment_.nodes[*input.node].output)) return given;
    const bool doubt =
        effort_ == Effort::thorough && (!cast.scales_exactly() || !input.wide.empty());
    return input.wide.empty() ? cast_estimate(given.center, std::move(given.tracks), cast, doubt)
                              : cast_estimate(input.wide, {}, cast, doubt);
  }

  Unrounded product(const Node& node) {
    Estimate a = operand(node, 0);
    const Estimate b = operand(node, 1);
    const Estimate bias = node.has_bias() ? take_input(node, 2) : Estimate{};
    replay_.b = b.center;
    replay_.bias = bias.center;
    const std::vector<double>& weights = node.factors.products;
    if (!weights.empty()) {
      const auto weighted = [&](const Floats& values, bool keep_sign) {
        return tabulate<float>(values.rows, values.columns, [&](std::size_t row, std::size_t k) {
          return weights[k] == 0 ? 0
                                 : values(row, k) * (keep_sign ? weights[k] : std::abs(weights[k]));
        });
      };
      a.center = weighted(a.center, true);
      for (Track& track : a.tracks)
        track = {weighted(track.below, false), weighted(track.above, false)};
    }

    replay_.a = a.center;

    Unrounded result{sums_of(node, a.center, b.center)};
    if (with_noise()) {
      result.noise = accumulator_noise(node, a.center, b.center, bias.center, result.value,
                                       effort_ == Effort::thorough);
      if (effort_ == Effort::thorough) {
        calibrate(result.noise, simulate_orders(node, a.center, b.center), result.value);
      }
      add_operand_noise(result.noise, a, b, !node.inputs[0].node && !node.inputs[1].node);
    }
    if (!node.factors.after_bias) apply_factors(result, node.factors);
    if (node.has_bias()) add_bias(result, bias, node);
    if (node.factors.after_bias) apply_factors(result, node.factors);
    return result;
  }

  void add_bias(Unrounded& result, const Estimate& bias, const Node& node) {
    if (node.rounds_before_bias) {
      result = reopened(rounded(result, node.sum_cast.value_or(node.output)));
    }
    const auto at = [&](std::size_t i) {
      return bias.center.rows == 1 ? i % bias.center.columns : i;
    };
    for_each_row(result.value, [&](std::size_t row) {
      const float* addends = &bias.center(bias.center.rows == 1 ? 0 : row, 0);
      double* sums = &result.value(row, 0);
      for (std::size_t column = 0; column < result.value.columns; ++column)
        sums[column] += addends[column];
    });
    if (!with_noise()) return;
    if (node.rounds_before_bias) {
      result.noise = tabulate<Noise>(result.value, [&](std::size_t i) {
        const double value = result.value[i];
        const double error = std::abs(static_cast<float>(value) - value);
        return Noise{0, 0, static_cast<float>(std::isfinite(error) ? 2 * error : 0)};
      });
    }
    if (bias.exact()) return;
    const Grid<Noise> carried = summarised(bias.tracks);
    for_each_index(result.noise.size(),
                   [&](std::size_t i) { result.noise[i].slack += carried[at(i)].reach; });
  }

  static void apply_factors(Unrounded& result, const Factors& factors) {
    if (!factors.any()) return;
    const auto scaled = [&](const Floats& side) {
      return tabulate<float>(side.rows, side.columns, [&](std::size_t row, std::size_t column) {
        return side(row, column) * std::abs(factors.at(row, column));
      });
    };
    for (Track& track : result.tracks) track = {scaled(track.below), scaled(track.above)};
    for_each_row(result.value, [&](std::size_t row) {
      for (std::size_t column = 0; column < result.value.columns; ++column) {
        const double factor = factors.at(row, column);
        result.value(row, column) *= factor;
        if (result.noise.empty()) continue;
        Noise& n = result.noise(row, column);
        const auto size = static_cast<float>(std::abs(factor));
        n = {n.sd * size, n.reach * size,
             n.slack * size + static_cast<float>(0x1p-23 * std::abs(result.value(row, column)))};
      }
    });
  }

  const Segment& segment_;
  Effort effort_;
  std::vector<Estimate> results_;
  Indices uses_;  ///< Left for each result, which is freed after the last.
  Replay replay_;
};

}  // namespace

Replay replay(const Segment& segment, Effort effort) { return Replayer(segment, effort).run(); }

Replay Replay::sample(const Indices& rows) const {
  if (rows.size() == value.rows) return *this;
  Replay part = *this;
  part.value = take_rows(value, rows);
  part.noise = take_rows(noise, rows);
  part.rounded = take_rows(rounded, rows);
  part.a = take_rows(a, rows);
  if (bias.rows > 1) part.bias = take_rows(bias, rows);
  return part;
}

Indices sample_rows(const Segment& segment, const std::vector<double>& badness,
                    const Indices& scale_rows) {
  const std::size_t total = segment.actual.rows;
  const std::size_t wanted = std::max<std::size_t>(32, 4096 / segment.actual.columns);
  if (total <= 2 * wanted || !segment.separable()) return spread_indices(total, total);

  Indices rows = worst_and_spread(total, wanted, badness, wanted / 4);
  rows.insert(rows.end(), scale_rows.begin(), scale_rows.end());
  make_set(rows);
  return rows;
}

}  // namespace fewbits::detail::diagnosis
