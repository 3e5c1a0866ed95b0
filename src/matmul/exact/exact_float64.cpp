// `exact` as a float64 product with an error bound.

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/exact/exact_float64.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"
#include "matmul/exact/exact_kernels.hpp"
#include "tensor/layout.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace float64 {
namespace {

constexpr hn::ScalableTag<double> kDoubles;
constexpr hn::ScalableTag<std::uint64_t> kWords;
using Doubles = hn::Vec<decltype(kDoubles)>;
constexpr std::size_t kLanes = hn::MaxLanes(kDoubles);

// Blocks of k are summed from zero, which keeps the error bound small.
constexpr std::size_t kDepth = 128;
constexpr std::size_t kStripColumns = FmaTile<double>::kColumns;
constexpr std::size_t kWidenedRows = 16;
// Covers the rounding errors of the bounds' own arithmetic.
constexpr double kMargin = 1.001;
constexpr double kNoQuantum = 0x1p400;

struct Scratch {
  std::array<double, kExactLimits.rows * kDepth> a;
  /// Strips of [kDepth, kStripColumns].
  std::array<double, kDepth * kPanelColumns> b;
  std::array<float, kWidenedRows * kDepth> widened;
  std::array<float, kDepth> scales;
};
static_assert(sizeof(Scratch) <= kExactLimits.scratch_bytes);

HWY_INLINE Doubles doubles(double value) { return hn::Set(kDoubles, value); }

HWY_INLINE Doubles promoted(const float* values) {
  return hn::PromoteTo(kDoubles, hn::LoadU(hn::Rebind<float, decltype(kDoubles)>(), values));
}

HWY_INLINE Doubles factor_of(Terms terms, Doubles x) {
  return terms == Terms::magnitudes ? hn::Abs(x) : x;
}

struct Measures {
  Doubles squares;
  Doubles quantum;

  HWY_INLINE void include(Doubles x) {
    squares = hn::MulAdd(x, x, squares);
    // Clearing the lowest set bit leaves it as the difference. A power of two loses a bit of its
    // exponent instead, and the difference is at least half of it.
    const Doubles size = hn::Abs(x);
    const auto bits = hn::BitCast(kWords, size);
    const auto cleared = hn::And(bits, hn::Sub(bits, hn::Set(kWords, 1)));
    const Doubles lowest = hn::Sub(size, hn::BitCast(kDoubles, cleared));
    quantum = hn::IfThenElse(hn::Gt(lowest, doubles(0)), hn::Min(quantum, lowest), quantum);
  }
};

void pack_a(const Tile& tile, Terms terms, Range depth, LineFacts& facts, Scratch& scratch) {
  const Product& product = *tile.product;
  const std::size_t padded = round_up(depth.size(), kLanes);
  scratch.scales.fill(1);
  for (std::size_t i = 0; i < tile.rows.size(); ++i) {
    const std::size_t row = tile.rows.begin + i;
    if (i % kWidenedRows == 0) {
      widen(product.a, {row, std::min(row + kWidenedRows, tile.rows.end)},
            {depth.begin, depth.begin + padded}, scratch.widened.data(), kDepth);
    }
    if (product.a_scales.change_along_k()) {
      for_each_scale_run(product.a_scales, row, depth, [&](Range run, float scale) {
        std::fill_n(&scratch.scales[run.begin - depth.begin], run.size(), scale);
      });
    }
    const float* values = &scratch.widened[i % kWidenedRows * kDepth];
    Measures measures{doubles(0), doubles(facts.quanta[i])};
    for (std::size_t k = 0; k < padded; k += kLanes) {
      const Doubles x = hn::Mul(promoted(values + k), promoted(&scratch.scales[k]));
      measures.include(x);
      hn::Store(factor_of(terms, x), kDoubles, &scratch.a[i * kDepth + k]);
    }
    facts.norms[i] += hn::GetLane(hn::SumOfLanes(kDoubles, measures.squares));
    facts.quanta[i] = hn::GetLane(hn::MinOfLanes(kDoubles, measures.quantum));
  }
}

void pack_b(const Tile& tile, Terms terms, Range depth, Range panel, LineFacts& facts,
            Scratch& scratch) {
  const std::size_t first = tile.columns.begin + panel.begin;
  const std::size_t width = round_up(panel.size(), kStripColumns);
  PanelScales scales(*tile.product, first);
  for (std::size_t k = 0; k < depth.size(); ++k) {
    const std::size_t row = depth.begin + k;
    if (k % kWidenedRows == 0) {
      widen(tile.product->b, {row, std::min(row + kWidenedRows, depth.end)}, {first, first + width},
            scratch.widened.data(), kPanelColumns);
    }
    scales.advance_to(row);
    const float* values = &scratch.widened[k % kWidenedRows * kPanelColumns];
    for (std::size_t j = 0; j < width; j += kLanes) {
      const Doubles x = hn::Mul(promoted(values + j), promoted(scales.values() + j));
      double* squares = &facts.norms[panel.begin + j];
      double* quanta = &facts.quanta[panel.begin + j];
      Measures measures{hn::LoadU(kDoubles, squares), hn::LoadU(kDoubles, quanta)};
      measures.include(x);
      hn::StoreU(measures.squares, kDoubles, squares);
      hn::StoreU(measures.quantum, kDoubles, quanta);
      const std::size_t strip = j / kStripColumns;
      hn::Store(factor_of(terms, x), kDoubles,
                &scratch.b[(strip * kDepth + k) * kStripColumns + j % kStripColumns]);
    }
  }
}

template <std::size_t kRows>
HWY_NOINLINE void add_block(const double* a, const double* b, std::size_t depth, double* sums,
                            std::size_t stride) {
  FmaTile<double, kRows> block;
  FEWBITS_UNROLL
  for (std::size_t i = 0; i < kRows * kTileVectors; ++i) {
    block.sums[i / kTileVectors][i % kTileVectors] = doubles(0);
    hwy::Prefetch(sums + i / kTileVectors * stride + i % kTileVectors * kLanes);
  }
  block.add_products(a, kDepth, b, kStripColumns, depth);
  FEWBITS_UNROLL
  for (std::size_t r = 0; r < kRows; ++r) {
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kTileVectors; ++v) {
      double* to = sums + r * stride + v * kLanes;
      hn::Store(hn::Add(hn::Load(kDoubles, to), block.sums[r][v]), kDoubles, to);
    }
  }
}

void add_panel(const Tile& tile, std::size_t depth, Range panel, const Scratch& scratch,
               double* sums) {
  for (std::size_t j = 0; j < panel.size(); j += kStripColumns) {
    for (std::size_t i = 0; i < tile.rows.size();) {
      const bool whole = i + kTileRows <= tile.rows.size();
      (whole ? add_block<kTileRows> : add_block<1>)(&scratch.a[i * kDepth], &scratch.b[j * kDepth],
                                                    depth, sums + i * tile.stride + panel.begin + j,
                                                    tile.stride);
      i += whole ? kTileRows : 1;
    }
  }
}

/// From sums of squares and rough quanta to what `LineFacts` promises.
void conclude(LineFacts& facts, std::size_t count) {
  const Doubles exponent = hn::BitCast(kDoubles, hn::Set(kWords, std::uint64_t{0x7FF} << 52));
  for (std::size_t i = 0; i < count; i += kLanes) {
    hn::StoreU(hn::Sqrt(hn::LoadU(kDoubles, &facts.norms[i])), kDoubles, &facts.norms[i]);
    hn::StoreU(hn::And(hn::LoadU(kDoubles, &facts.quanta[i]), exponent), kDoubles,
               &facts.quanta[i]);
  }
}

/// A value, and a bound on its distance from the truth that stays 0 while nothing is lost.
struct Bounded {
  Doubles value;
  Doubles error;

  HWY_INLINE void multiply(Doubles factor) {
    const Doubles product = hn::Mul(value, factor);
    error = hn::MulAdd(error, hn::Abs(factor), hn::Abs(hn::MulSub(value, factor, product)));
    value = product;
  }

  HWY_INLINE void add(Doubles term) {
    const Doubles sum = hn::Add(value, term);
    const Doubles taken = hn::Sub(sum, value);
    const Doubles lost = hn::Add(hn::Sub(value, hn::Sub(sum, taken)), hn::Sub(term, taken));
    error = hn::Add(error, hn::Abs(lost));
    value = sum;
  }

  /// The error, widened to survive being added to the value. A NaN or an infinity has none.
  [[nodiscard]] HWY_INLINE Doubles reach() const {
    const Doubles wide =
        hn::MulAdd(hn::Abs(value), doubles(0x1p-52), hn::Mul(error, doubles(kMargin)));
    return hn::IfThenElseZero(hn::And(hn::Gt(error, doubles(0)), hn::IsFinite(value)), wide);
  }
};

}  // namespace
}  // namespace float64

double sum_in_float64_kernel(const Tile& tile, Terms terms, LineFacts& rows, LineFacts& columns,
                             double* sums) {
  using float64::kDepth;
  auto& scratch = *new (tile.scratch) float64::Scratch;
  std::fill_n(sums, tile.rows.size() * tile.stride, 0.0);
  rows.norms = columns.norms = {};
  std::fill_n(rows.quanta.begin(), tile.rows.size(), float64::kNoQuantum);
  std::fill_n(columns.quanta.begin(), tile.stride, float64::kNoQuantum);
  const std::size_t length = tile.product->a.columns;
  for (std::size_t k = 0; k < length; k += kDepth) {
    check_interrupt();
    const Range depth{k, std::min(k + kDepth, length)};
    float64::pack_a(tile, terms, depth, rows, scratch);
    for (std::size_t j = 0; j < tile.columns.size(); j += kPanelColumns) {
      const Range panel{j, std::min(j + kPanelColumns, tile.columns.size())};
      float64::pack_b(tile, terms, depth, panel, columns, scratch);
      float64::add_panel(tile, depth.size(), panel, scratch, sums);
    }
  }
  float64::conclude(rows, tile.rows.size());
  float64::conclude(columns, tile.columns.size());
  // A product passes through this many roundings.
  return static_cast<double>(std::min(length, kDepth) + ceil_div(length, kDepth)) * 0x1p-53;
}

bool bound_results_kernel(const SumRow& row, double* sums, double* upper) {
  using float64::Doubles, float64::doubles, float64::kDoubles, float64::kWords;
  const auto lost = hn::Set(kWords, (std::uint64_t{1} << (53 - row.precision)) - 1);
  const auto to_odd = [lost](Doubles x) HWY_ATTR {
    const auto bits = hn::BitCast(kWords, x);
    return hn::AndNot(lost, hn::Or(bits, hn::Add(hn::And(bits, lost), lost)));
  };
  const Doubles row_norm = doubles(row.rows->norms[row.row] * float64::kMargin);
  const Doubles row_room = doubles(row.rows->quanta[row.row] * 0x1p53);
  const Doubles row_scale = doubles(row.rows->scales[row.row]);
  const Doubles relative_error = doubles(row.relative_error);
  const LineFacts& columns = *row.columns;
  const double* const magnitudes = row.magnitudes;
  const float* const c = row.c;
  const float* const bias = row.bias;
  auto differences = hn::Zero(kWords);
  for (std::size_t j = 0, count = row.count; j < count; j += float64::kLanes) {
    // Every partial sum is exact if it is a multiple of the quanta's product that fits 53 bits.
    const Doubles size =
        magnitudes == nullptr
            ? hn::Mul(row_norm, hn::LoadU(kDoubles, &columns.norms[j]))
            : hn::Mul(doubles(float64::kMargin), hn::LoadU(kDoubles, magnitudes + j));
    const auto exact = hn::Le(size, hn::Mul(row_room, hn::LoadU(kDoubles, &columns.quanta[j])));
    float64::Bounded result{hn::Load(kDoubles, sums + j),
                            hn::IfThenZeroElse(exact, hn::Mul(size, relative_error))};
    result.multiply(row_scale);
    result.multiply(hn::LoadU(kDoubles, &columns.scales[j]));
    if (c != nullptr) result.add(float64::promoted(c + j));
    if (bias != nullptr) result.add(float64::promoted(bias + j));
    const Doubles reach = result.reach();
    const Doubles value = hn::Add(result.value, doubles(0));  // No -0.
    const auto low = to_odd(hn::Sub(value, reach));
    const auto high = to_odd(hn::Add(value, reach));
    differences = hn::Or(differences, hn::Xor(low, high));
    hn::Store(hn::BitCast(kDoubles, low), kDoubles, sums + j);
    hn::StoreU(hn::BitCast(kDoubles, high), kDoubles, upper + j);
  }
  return hn::AllTrue(kWords, hn::Eq(differences, hn::Zero(kWords)));
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {

double sum_in_float64(const Tile& tile, Terms terms, LineFacts& rows, LineFacts& columns,
                      double* sums) {
  constexpr decltype(&sum_in_float64) kNone = nullptr;
  return FEWBITS_DISPATCH(sum_in_float64_kernel, kNone)(tile, terms, rows, columns, sums);
}

bool bound_results(const SumRow& row, double* sums, double* upper) {
  constexpr decltype(&bound_results) kNone = nullptr;
  return FEWBITS_DISPATCH(bound_results_kernel, kNone)(row, sums, upper);
}

}  // namespace fewbits::detail
#endif
