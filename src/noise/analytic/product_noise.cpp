#include "noise/analytic/product_noise.hpp"

#include <bit>
#include <numeric>

#include "matmul/device/devices.hpp"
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

/// One side of a product, with its rows or columns scaled to at most 1 so that squares of its
/// elements fit float32.
struct Side {
  Floats values;
  bool is_b;
  Profile lines = profile(values, is_b);

  [[nodiscard]] Floats squares() const {
    std::vector<float> inverse(lines.largest.size());
    for (std::size_t line = 0; line < inverse.size(); ++line) inverse[line] = 1 / unit(line);
    const auto out = Floats::uninitialised(values.rows, values.columns);
    // The floor keeps products of two squares normal, and errs on the safe side.
    constexpr float kFloor = 1e-9F;
    for_each_row(out, [&](std::size_t row) {
      const float* x = values.values + row * out.columns;
      float* power = out.values + row * out.columns;
      const std::size_t count = out.columns;
      const auto square = [](float value, float factor) {
        const float share = std::max(std::abs(value) * factor, value != 0 ? kFloor : 0.0F);
        return share * share;
      };
      if (is_b) {
        for (std::size_t i = 0; i < count; ++i) power[i] = square(x[i], inverse[i]);
      } else {
        const float factor = inverse[row];
        for (std::size_t i = 0; i < count; ++i) power[i] = square(x[i], factor);
      }
    });
    return out;
  }
  [[nodiscard]] float unit(std::size_t line) const {
    return std::max(lines.largest[line], 0x1p-126F);
  }
};

Floats product32(const Floats& a, const Floats& b) { return to_floats(matmul(a.view(), b.view())); }

/// For each sum, the 2-norm of its products.
Floats norms(const Side& a, const Side& b) {
  Floats sums = product32(a.squares(), b.squares());
  for_each_row(sums, [&](std::size_t row) {
    const double row_unit = a.unit(row);
    for (std::size_t column = 0; column < sums.columns; ++column) {
      sums(row, column) = row_unit * b.unit(column) * std::sqrt(sums(row, column));
    }
  });
  return sums;
}

double finite_square(float x) { return std::abs(x) < HUGE_VALF ? double{x} * x : 0; }

/// For each column, the sum of its squares, each times the weight of its row.
std::vector<double> squares_down(const Floats& grid, const std::vector<double>& weights) {
  std::vector<double> sums(grid.columns);
  for (std::size_t row = 0; row < grid.rows; ++row) {
    for (std::size_t column = 0; column < grid.columns; ++column)
      sums[column] += weights[row] * finite_square(grid(row, column));
  }
  return sums;
}

std::vector<double> squares_along(const Floats& grid, const std::vector<double>& weights) {
  std::vector<double> sums(grid.rows);
  for_each_row(grid, [&](std::size_t row) {
    double sum = 0;
    for (std::size_t column = 0; column < grid.columns; ++column)
      sum += weights[column] * finite_square(grid(row, column));
    sums[row] = sum;
  });
  return sums;
}

/// Norms whose squares have the right sum in each row and each column. They take no product.
Floats pooled_norms(const Floats& a, const Floats& b) {
  std::vector<double> rows = squares_along(a, squares_along(b, std::vector(b.columns, 1.0)));
  std::vector<double> columns = squares_down(b, squares_down(a, std::vector(a.rows, 1.0)));
  const double total = std::reduce(rows.begin(), rows.end());
  for (double& row : rows) row = total > 0 ? std::sqrt(row / total) : 0;
  for (double& column : columns) column = std::sqrt(column);
  return tabulate<float>(a.rows, b.columns,
                         [&](std::size_t i, std::size_t j) { return rows[i] * columns[j]; });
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
    const Floats moves =
        to_floats(matmul(slice(a.view(), 1, begin, end), slice(b.view(), 0, begin, end)));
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

/// The largest power of two of which `x` is a multiple.
float quantum_of(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(std::abs(x));
  if (bits == 0) return HUGE_VALF;
  if ((bits & 0x7FFFFF) == 0) return std::abs(x);
  return std::abs(x) - std::bit_cast<float>(bits & (bits - 1));
}

/// Of each row or each column. There are none if a glance shows that no sum can be exact.
std::vector<float> quanta(const Side& side, double range) {
  const Floats& grid = side.values;
  std::vector<float> found(side.lines.largest.size(), HUGE_VALF);
  for (const bool glance : {true, false}) {
    constexpr std::size_t kGlance = 64;
    const std::size_t rows = glance && side.is_b ? std::min(grid.rows, kGlance) : grid.rows;
    const std::size_t columns =
        glance && !side.is_b ? std::min(grid.columns, kGlance) : grid.columns;
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t column = 0; column < columns; ++column) {
        float& least = found[side.is_b ? column : row];
        least = std::min(least, quantum_of(grid(row, column)));
      }
    }
    std::size_t line = 0;
    while (line < found.size() && side.lines.largest[line] > range * found[line]) ++line;
    if (line == found.size()) return {};
  }
  return found;
}

/// Sums of small multiples of one power of two, such as integers, have no error in any order.
void clear_exact_sums(const Grid<Noise>& noise, const SumNoise& model, const Side& a, const Side& b,
                      const Floats& norm, const Floats& bias) {
  const auto depth = static_cast<double>(a.values.columns);
  const double range = std::sqrt(model.exact_below(1));
  const std::vector<float> rows = quanta(a, range);
  const std::vector<float> columns = rows.empty() ? rows : quanta(b, range);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t column = 0; column < columns.size(); ++column) {
      const float start = bias.empty() ? 0 : bias(bias.rows == 1 ? 0 : row, column);
      const double quantum = std::min(rows[row] * columns[column], quantum_of(start));
      // The sum of the magnitudes is at most this, with room for the norm's own error.
      const double most = 1.01 * std::sqrt(depth) * norm(row, column) + std::abs(start);
      if (most < model.exact_below(quantum)) noise(row, column) = {};
    }
  }
}

TensorView reversed(TensorView view, std::size_t axis) {
  view.strides = {view.stride(0), view.stride(1)};
  view.data += view.strides[axis] * static_cast<std::ptrdiff_t>(view.shape[axis] - 1);
  view.strides[axis] = -view.strides[axis];
  return view;
}

/// Widens the noise where real runs of the accumulator exceed it: the formulas cannot know how the
/// data is ordered along k.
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

}  // namespace

std::vector<Floats> simulate_orders(const SumRules& summation, const Terms& terms) {
  const auto& [a, b] = summation.operands;
  if (summation.accumulate.kind == Accumulator::Kind::exact || terms.a.columns == 0) return {};
  MatmulOptions options;
  options.accumulate =
      resolve(summation.accumulate, summation.summed(0), summation.summed(1)).accumulator;
  options.accumulate.split_k = 1;
  if (auto* stochastic = std::get_if<Stochastic>(&options.accumulate.rounding))
    stochastic->seed = 0;
  if (options.accumulate.kind == Accumulator::Kind::device) {
    // A device takes only codes, so the values must come back from another cast as they are.
    const auto survives = [](const Floats& values, const Cast& cast) {
      const Floats again = cast_values(values, cast);
      return std::ranges::equal(values.span(), again.span(), [](float x, float y) {
        return std::abs(x - y) <= 4 * kTieDoubt * std::abs(x);
      });
    };
    if (a.is_stochastic() || b.is_stochastic() || !survives(terms.a, {a.type, -1}) ||
        !survives(terms.b, {b.type, 0})) {
      return {};
    }
    options.operands = {a.type, b.type};
  }
  std::vector<Floats> sums{to_floats(matmul(terms.a.view(), terms.b.view(), options))};
  if (options.accumulate.kind != Accumulator::Kind::device ||
      !(a.chooses_scales() || b.chooses_scales())) {
    sums.push_back(
        to_floats(matmul(reversed(terms.a.view(), 1), reversed(terms.b.view(), 0), options)));
  }
  return sums;
}

Grid<Noise> accumulator_noise(const SumRules& summation, const Terms& terms, const Doubles& sums,
                              Effort effort, double leeway) {
  const Side left{terms.a, false};
  const Side right{terms.b, true};
  const Floats norm = effort == Effort::rough ? pooled_norms(terms.a, terms.b) : norms(left, right);
  const Floats travel =
      effort >= Effort::careful ? travels(terms.a, terms.b, sums, norm) : Floats{};
  const SumNoise model(summation, terms.a.columns, leeway);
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
              .biases = row_of(terms.bias),
              .column_imbalances = right.lines.imbalance.data(),
              .row_imbalance = left.lines.imbalance[row]},
             &noise(row, 0));
  });
  if (effort >= Effort::careful) calibrate(noise, simulate_orders(summation, terms), sums);
  clear_exact_sums(noise, model, left, right, norm, terms.bias);
  return noise;
}

void add_tie_noise(const Grid<Noise>& noise, const Floats& doubt, const Floats& other, bool is_b) {
  const Side uncertain{doubt, is_b};
  const Side known{other, !is_b};
  const Floats norm = is_b ? norms(known, uncertain) : norms(uncertain, known);
  // All ties may well go outward together.
  const Floats drift = is_b ? product32(other, doubt) : product32(doubt, other);
  for_each_index(noise.size(), [&](std::size_t i) {
    Noise& n = noise[i];
    n.sd = std::hypot(n.sd, norm[i]);
    n.reach = std::hypot(n.reach, static_cast<float>(kReach) * norm[i]);
    n.slack += std::max(0.0F, std::abs(drift[i]) - 2 * norm[i]);
    if (!n.bounded()) n = Noise::unbounded();
  });
}

}  // namespace fewbits::detail::diagnosis
