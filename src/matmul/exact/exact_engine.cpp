// `exact`: vector kernels bracket each result, and the definition settles the few that the output
// type could round either way.

#include <bit>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "cast/caster.hpp"
#include "core/isa.hpp"
#include "matmul/exact/exact_kernels.hpp"
#include "matmul/exact/exact_sum.hpp"
#include "tensor/memory.hpp"

namespace fewbits::detail {
namespace {

constexpr int kFloat64Precision = 53;
constexpr int kFloat32Precision = 24;
constexpr std::size_t kRunLength = 1024;
// The definition takes as long for one output as two more float64 passes take for this many.
constexpr std::size_t kOutputsPerDoubt = 64;

/// For each column of a tile, the rows whose results are still open.
using Doubts = std::vector<std::vector<std::size_t>>;

/// What a tile adds to its products, and where its results go.
struct TileArrays {
  const float* c;
  const float* bias;
  double* results;
};

/// Stored values times their scales, without the tensor's. Exact in float64.
void read_line(const StoredMatrix& matrix, const Scales& scales, bool is_row, std::size_t line,
               Range depth, double* values) {
  std::array<float, kRunLength> stored;  // NOLINT(*-member-init)
  const Range one{line, line + 1};
  widen(matrix, is_row ? one : depth, is_row ? depth : one, stored.data(), is_row ? kRunLength : 1);
  const double constant = scales.change_along_k() ? 1 : scales.at(line, 0);
  for_each_scale_run(scales, line, depth, [&](Range run, float scale) {
    for (std::size_t k = run.begin - depth.begin; k < run.end - depth.begin; ++k) {
      values[k] = stored[k] * (scale * constant);
    }
  });
}

/// The definition, for some rows of one of the tile's columns.
void define(const Tile& tile, const TileArrays& arrays, std::span<const std::size_t> rows,
            std::size_t column, int precision) {
  const Product& product = *tile.product;
  std::vector<ExactSum> sums(rows.size());
  std::array<double, kRunLength> a;  // NOLINT(*-member-init)
  std::array<double, kRunLength> b;  // NOLINT(*-member-init)
  for (std::size_t k = 0; k < product.a.columns; k += kRunLength) {
    check_interrupt();
    const Range depth{k, std::min(k + kRunLength, product.a.columns)};
    read_line(product.b, product.b_scales, false, tile.columns.begin + column, depth, b.data());
    for (std::size_t i = 0; i < rows.size(); ++i) {
      read_line(product.a, product.a_scales, true, tile.rows.begin + rows[i], depth, a.data());
      for (std::size_t n = 0; n < depth.size(); ++n) sums[i].add_product(a[n], b[n]);
    }
  }
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::size_t at = rows[i] * tile.stride + column;
    ExactSum total;
    total.add_scaled(sums[i],
                     static_cast<double>(product.a_scales.tensor) * product.b_scales.tensor);
    if (arrays.c != nullptr) total.add(arrays.c[at]);
    if (arrays.bias != nullptr) total.add(arrays.bias[at]);
    arrays.results[at] = round_to_odd(total.rounded_to_odd(), precision);
  }
}

/// Fills in the scales that do not change along k. False if one is not finite.
bool take_scales(const Scales& scales, Range lines, std::size_t depth, LineFacts& facts) {
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const bool constant = !scales.change_along_k() && depth > 0;
    facts.scales[i] =
        static_cast<double>(scales.tensor) * (constant ? scales.at(lines.begin + i, 0) : 1);
    if (std::isinf(facts.scales[i])) return false;
  }
  return true;
}

bool same_bits(double x, double y) {
  return std::bit_cast<std::uint64_t>(x) == std::bit_cast<std::uint64_t>(y);
}

/// How many bits of a result, rounded to odd, the output type needs to see.
int precision_for(const NumberType& output) {
  const int enough = output.format.man() + 3;
  if (output.format.is_table()) return kFloat64Precision;
  if (output.chooses_scales()) return std::max(enough, kFloat32Precision);
  const bool plain = std::holds_alternative<Round>(output.rounding) && output.scales_exactly();
  return plain ? enough : kFloat64Precision;
}

/// The output's cast, unless it depends on the whole result or on draws that are not known here.
std::optional<Caster> caster_for(const NumberType& output) {
  const auto* stochastic = std::get_if<Stochastic>(&output.rounding);
  const bool known_draws = stochastic == nullptr || (stochastic->seed && !stochastic->random);
  if (output.chooses_scales() || !known_draws) return std::nullopt;
  return Caster(output);
}

class BracketingEngine final : public ExactEngine {
 public:
  explicit BracketingEngine(const NumberType& output)
      : precision_(precision_for(output)), caster_(caster_for(output)) {}

  [[nodiscard]] TileLimits limits() const override { return kExactLimits; }

  void compute(const Tile& tile, const float* c, const float* bias,
               double* results) const override {
    const TileArrays arrays{c, bias, results};
    const Product& product = *tile.product;
    LineFacts rows;
    LineFacts columns;
    if (active_isa() == Isa::scalar ||
        !take_scales(product.a_scales, tile.rows, product.a.columns, rows) ||
        !take_scales(product.b_scales, tile.columns, product.a.columns, columns)) {
      return define_all(tile, arrays);
    }
    const double error = sum_as_integers(tile, rows, columns, results)
                             ? 0
                             : sum_in_float64(tile, Terms::products, rows, columns, results);
    Doubts doubts = bracket(tile, arrays, rows, columns, error, nullptr);
    std::size_t open = 0;
    for (const auto& of_column : doubts) open += of_column.size();
    if (error > 0 && open * kOutputsPerDoubt > tile.rows.size() * tile.columns.size()) {
      // Norms say little about sparse lines, or about lines of a very wide range.
      const Buffer<double> magnitudes(tile.rows.size() * tile.stride);
      sum_in_float64(tile, Terms::magnitudes, rows, columns, magnitudes.data());
      sum_in_float64(tile, Terms::products, rows, columns, results);
      doubts = bracket(tile, arrays, rows, columns, error, magnitudes.data());
    }
    for (std::size_t j = 0; j < doubts.size(); ++j) {
      if (!doubts[j].empty()) define(tile, arrays, doubts[j], j, precision_);
    }
  }

 private:
  void define_all(const Tile& tile, const TileArrays& arrays) const {
    std::fill_n(arrays.results, tile.rows.size() * tile.stride, 0.0);
    std::vector<std::size_t> rows(tile.rows.size());
    std::iota(rows.begin(), rows.end(), std::size_t{0});
    for (std::size_t j = 0; j < tile.columns.size(); ++j) define(tile, arrays, rows, j, precision_);
  }

  /// Turns the sums into results, which are right but for those that it returns.
  Doubts bracket(const Tile& tile, const TileArrays& arrays, const LineFacts& rows,
                 const LineFacts& columns, double relative_error, const double* magnitudes) const {
    Doubts doubts;
    LineFacts::PerLine upper;
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      const auto row_of = [&](auto* array) {
        return array == nullptr ? nullptr : array + i * tile.stride;
      };
      const SumRow row{.rows = &rows,
                       .columns = &columns,
                       .row = i,
                       .count = tile.columns.size(),
                       .relative_error = relative_error,
                       .magnitudes = row_of(magnitudes),
                       .c = row_of(arrays.c),
                       .bias = row_of(arrays.bias),
                       .precision = precision_};
      double* const results = arrays.results + i * tile.stride;
      if (!bound_results(row, results, upper.data())) {
        note_doubts(tile, i, results, upper.data(), doubts);
      }
    }
    return doubts;
  }

  /// Adds the row to the list of each column whose two bounds could give different outputs.
  void note_doubts(const Tile& tile, std::size_t row, const double* lower, const double* upper,
                   Doubts& doubts) const {
    const std::size_t count = tile.columns.size();
    LineFacts::PerLine low;
    LineFacts::PerLine high;
    if (caster_) {
      const Product& product = *tile.product;
      const std::size_t first =
          product.first_output + (tile.rows.begin + row) * product.b.columns + tile.columns.begin;
      caster_->round(lower, count, low.data(), first);
      caster_->round(upper, count, high.data(), first);
    }
    doubts.resize(count);
    for (std::size_t j = 0; j < count; ++j) {
      // A cast is monotonic on each side of zero, whatever it makes of overflow.
      const bool alike =
          caster_ ? same_bits(low[j], high[j]) && std::signbit(lower[j]) == std::signbit(upper[j])
                  : same_bits(lower[j], upper[j]);
      if (!alike) doubts[j].push_back(row);
    }
  }

  int precision_;
  std::optional<Caster> caster_;
};

}  // namespace

std::unique_ptr<ExactEngine> make_exact_engine(const NumberType& output) {
  return std::make_unique<BracketingEngine>(output);
}

}  // namespace fewbits::detail
