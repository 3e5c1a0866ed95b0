#include "diagnose/product_noise.hpp"

#include "diagnose/sum_noise.hpp"
#include "fewbits/matmul.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// Of each row or each column.
struct Profile {
  std::vector<float> largest;  ///< Infinite if there is a NaN.
  std::vector<float> imbalance;
};

float magnitude(float x) { return x == x ? std::abs(x) : HUGE_VALF; }

Profile profile(const Floats& grid, bool of_columns) {
  const std::size_t count = of_columns ? grid.columns : grid.rows;
  Profile result{std::vector<float>(count), std::vector<float>(count)};
  std::vector<float> mass(count);
  if (of_columns) {
    parallel_for(count, 1024, [&](std::size_t begin, std::size_t end) {
      for (std::size_t row = 0; row < grid.rows; ++row) {
        for (std::size_t column = begin; column < end; ++column) {
          const float x = grid(row, column);
          result.largest[column] = std::max(result.largest[column], magnitude(x));
          result.imbalance[column] += x;
          mass[column] += std::abs(x);
        }
      }
    });
  } else {
    for_each_row(grid, [&](std::size_t row) {
      float largest = 0;
      float sum = 0;
      float total = 0;
      for (const float x : std::span(grid.values + row * grid.columns, grid.columns)) {
        largest = std::max(largest, magnitude(x));
        sum += x;
        total += std::abs(x);
      }
      result.largest[row] = largest;
      result.imbalance[row] = sum;
      mass[row] = total;
    });
  }
  for (std::size_t line = 0; line < count; ++line) {
    const float share = std::abs(result.imbalance[line]) / mass[line];
    result.imbalance[line] = share <= 1 ? share : 1;
  }
  return result;
}

/// One side of a product, with its rows or columns scaled to at most 1 so that powers of its
/// elements fit float32.
struct Side {
  Floats values;
  bool is_b;
  Profile lines = profile(values, is_b);

  [[nodiscard]] Floats powers(bool fourth) const {
    std::vector<float> inverse(lines.largest.size());
    for (std::size_t line = 0; line < inverse.size(); ++line) inverse[line] = 1 / unit(line);
    const auto out = Floats::uninitialised(values.rows, values.columns);
    // The floor keeps products of two powers normal, and errs on the safe side.
    const float floor = fourth ? 3e-5F : 1e-9F;
    for_each_row(out, [&](std::size_t row) {
      const float* x = values.values + row * out.columns;
      float* power = out.values + row * out.columns;
      const std::size_t count = out.columns;
      const auto square = [floor](float value, float factor) {
        const float share = std::max(std::abs(value) * factor, value != 0 ? floor : 0.0F);
        return share * share;
      };
      if (is_b) {
        for (std::size_t i = 0; i < count; ++i) power[i] = square(x[i], inverse[i]);
      } else {
        const float factor = inverse[row];
        for (std::size_t i = 0; i < count; ++i) power[i] = square(x[i], factor);
      }
      if (!fourth) return;
      for (std::size_t i = 0; i < count; ++i) power[i] *= power[i];
    });
    return out;
  }
  [[nodiscard]] float unit(std::size_t line) const {
    return std::max(lines.largest[line], 0x1p-126F);
  }
};

Floats product32(const Floats& a, const Floats& b) {
  return to_floats(matmul(a.view(), b.view()), b.columns);
}

/// For each sum, the 2-norm or the 4-norm of its products.
Floats norms(const Side& a, const Side& b, bool fourth = false) {
  Floats sums = product32(a.powers(fourth), b.powers(fourth));
  for_each_row(sums, [&](std::size_t row) {
    const double row_unit = a.unit(row);
    for (std::size_t column = 0; column < sums.columns; ++column) {
      const float root = std::sqrt(sums(row, column));
      sums(row, column) = row_unit * b.unit(column) * (fourth ? std::sqrt(root) : root);
    }
  });
  return sums;
}

/// For each sum, the size of one that would have partial sums as large in a random order.
Floats travels(const Floats& a, const Floats& b, const Doubles& sums, const Floats& norm) {
  struct Path {
    double position, length, squares, total;
  };
  const std::size_t legs = std::min<std::size_t>(8, a.columns);
  if (legs < 2) return {};
  const auto paths = tabulate<Path>(sums, [](std::size_t) { return Path{}; });
  for (std::size_t leg = 0; leg < legs; ++leg) {
    const std::size_t begin = leg * a.columns / legs;
    const std::size_t end = (leg + 1) * a.columns / legs;
    const Floats moves = to_floats(
        matmul(slice(a.view(), 1, begin, end), slice(b.view(), 0, begin, end)), b.columns);
    for_each_index(paths.size(), [&](std::size_t i) {
      Path& path = paths[i];
      const double middle = path.position + moves[i] / 2.0;
      path = {path.position + moves[i], path.length + std::abs(moves[i]),
              path.squares + middle * middle / legs, path.total + middle / legs};
    });
  }
  return tabulate<float>(sums, [&](std::size_t i) {
    const Path& path = paths[i];
    // A random walk of eight legs is about 2.3 norms long.
    if (path.length > 4.0 * norm[i]) return path.length;
    const double backward = path.squares + sums[i] * (sums[i] - 2 * path.total);
    return std::sqrt(
        std::max(0.0, 3 * std::max(path.squares, backward) - double{norm[i]} * norm[i]));
  });
}

/// What one uncertain operand brings, times the other one.
void add_one_side(const Grid<Noise>& noise, const Estimate& uncertain, const Side& other,
                  bool independent) {
  const bool is_b = !other.is_b;
  const auto times_other = [&](const Floats& values, bool fourth) {
    const Side side{values, is_b};
    return is_b ? norms(other, side, fourth) : norms(side, other, fourth);
  };
  Floats sd;
  Floats jump;
  {
    const Grid<Noise> own = summarised(uncertain.tracks);
    sd = times_other(tabulate<float>(own, [&](std::size_t i) { return own[i].sd; }), false);
    // Unlikely crossings add next to no variance, yet some happen. The 4-norm is near the largest.
    jump = times_other(
        tabulate<float>(
            own, [&](std::size_t i) { return std::max(0.0F, own[i].reach - 16 * own[i].sd); }),
        true);
  }
  // If all errors lean toward zero together, they add up wherever the other operand has one sign.
  const Track& bulk = uncertain.tracks[1];
  const Floats lean = tabulate<float>(bulk.below, [&](std::size_t i) {
    return std::copysign((bulk.below[i] + bulk.above[i]) / 2, uncertain.center[i]);
  });
  const Floats drift = is_b ? product32(other.values, lean) : product32(lean, other.values);
  for_each_index(noise.size(), [&](std::size_t i) {
    const double random = 7.5 * sd[i];
    double slack = std::max(0.0, std::abs(drift[i]) - random);
    if (independent) slack = std::min(slack, 4.0 * sd[i]);
    // There, even independent errors are much the same for all results that share them.
    const double imbalance = other.lines.imbalance[is_b ? i / noise.columns : i % noise.columns];
    slack = std::max(slack, 4 * imbalance * imbalance * sd[i]);
    Noise& n = noise[i];
    n.sd = std::sqrt(double{n.sd} * n.sd + double{sd[i]} * sd[i]);
    n.reach = std::sqrt(double{n.reach} * n.reach + random * random) + 3 * jump[i];
    n.slack += slack;
    if (!n.bounded() || !std::isfinite(drift[i])) n = Noise::unbounded();
  });
}

}  // namespace

Grid<Noise> accumulator_noise(const Node& node, const Floats& a, const Floats& b,
                              const Floats& bias, const Doubles& sums, bool follow_path) {
  const Side left{a, false};
  const Side right{b, true};
  const Floats norm = norms(left, right);
  const Floats travel = follow_path ? travels(a, b, sums, norm) : Floats{};
  const SumNoise model(node);
  const std::vector<float> zeros(sums.columns);
  const auto noise = Grid<Noise>::uninitialised(sums.rows, sums.columns);
  for_each_row(noise, [&](std::size_t row) {
    const auto row_of = [&](const Floats& grid) {
      return grid.empty() ? zeros.data() : &grid(grid.rows == 1 ? 0 : row, 0);
    };
    model.of({.count = sums.columns,
              .sums = &sums(row, 0),
              .travels = row_of(travel),
              .norms = row_of(norm),
              .biases = row_of(bias),
              .column_imbalances = right.lines.imbalance.data(),
              .row_imbalance = left.lines.imbalance[row]},
             &noise(row, 0));
  });
  return noise;
}

void calibrate(const Grid<Noise>& noise, const std::vector<Floats>& runs, const Doubles& sums) {
  constexpr double kOutlier = 4;
  double factor2 = 1;
  for (const Floats& run : runs) {
    double total = 0;
    double count = 0;
    for (std::size_t i = 0; i < run.size(); ++i) {
      const double z = std::max(0.0, std::abs(run[i] - sums[i]) - noise[i].slack) / noise[i].sd;
      if (!std::isfinite(z) || !noise[i].bounded()) continue;
      total += std::min(z * z, kOutlier * kOutlier);
      ++count;
    }
    factor2 = std::max(factor2, total / (count + 4 * std::sqrt(count) + 1));
  }
  const auto factor = static_cast<float>(std::sqrt(factor2));
  for_each_index(noise.size(), [&](std::size_t i) {
    if (!std::isfinite(sums[i])) return;
    // What any order loses behind a large product, one of the two directions loses too.
    double error = 0;
    double largest = 0;
    for (const Floats& run : runs) {
      error += std::abs(run[i] - sums[i]);
      largest = std::max(largest, std::abs(run[i] - sums[i]));
    }
    Noise& n = noise[i];
    if (largest > n.slack + kOutlier * n.sd) n.slack = std::max<double>(n.slack, 1.25 * error);
    n.sd *= factor;
    n.reach *= factor;
    if (!std::isfinite(error)) n = Noise::unbounded();
  });
}

void add_operand_noise(const Grid<Noise>& noise, const Estimate& a, const Estimate& b,
                       bool independent) {
  if (!a.exact()) add_one_side(noise, a, {b.center, true}, independent);
  if (!b.exact()) add_one_side(noise, b, {a.center, false}, independent);
}

}  // namespace fewbits::detail::diagnosis
