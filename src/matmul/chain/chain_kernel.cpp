#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "matmul/chain/chain.hpp"
#include "matmul/chain/chain_definition.hpp"
#include "matmul/late/late_cast.hpp"
#include "matmul/sum_definition.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/chain/chain_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/chain/chain_row-inl.hpp"
#if HWY_TARGET == HWY_AVX3
#include "matmul/chain/chain_pairs-inl.hpp"
#endif

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

// A block of b is widened into strips, each as wide as the register tile, and stays in the
// second-level cache. A band of a, as tall as the register tile, stays in the first.
constexpr std::size_t kStrip = FmaTile<float>::kColumns;
constexpr std::size_t kBlockColumns = HWY_TARGET == HWY_AVX3 ? kChainColumns : 5 * kPanelColumns;
constexpr std::size_t kFewRows = 2 * kTileRows;
constexpr std::size_t kFewRowsDepth = 32;
constexpr std::size_t kTallBlockFloats = 6144;
constexpr std::size_t kFloatsPerLine = kCacheLine / sizeof(float);

enum class Sums : std::uint8_t { plain, to_half, folded };

// One band of a times one block of b.
struct Band {
  const float* a;
  const float* b;
  std::size_t strip_floats;
  std::size_t depth;
  std::size_t columns;
  float* sums;
  std::size_t stride;
  // For fp16 partials: they are rounded after `first_step` products, then after each `interval`,
  // and at the end if the chain ends here.
  std::size_t first_step = 0;
  std::size_t interval = 0;
  bool chain_ends = false;
  const float* scales = nullptr;
  // For pieces of `interval` products: `kMostPieces` scales for each row, and `kChainColumns` for
  // each piece.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  // The next band's codes are fetched a row at a time, while the strips of this one are summed.
  const StoredMatrix* codes = nullptr;
  Range next_rows{};
  Range next_depth{};

  HWY_INLINE void fetch_a_row() {
    if (next_rows.size() == 0) return;
    prefetch(*codes, {next_rows.begin, next_rows.begin + 1}, next_depth);
    ++next_rows.begin;
  }
};

template <class Step, std::size_t Rows, std::size_t Vectors>
HWY_INLINE void add_rounding_to_half(FmaTile<float, Rows, Vectors>& tile, const Band& band,
                                     const float* b, const float* scales) {
  const FloatLanes d;
  const hn::RebindToSigned<FloatLanes> di;
  FloatVector powers[Rows * Vectors];    // NOLINT(*-avoid-c-arrays)
  FloatVector inverses[Rows * Vectors];  // NOLINT(*-avoid-c-arrays)
  for (std::size_t i = 0; scales != nullptr && i < Rows * Vectors; ++i) {
    const auto least = hn::Set(di, kLeastPowerField << 23);
    const auto most = hn::Set(di, kMostPowerField << 23);
    const auto scale = hn::LoadU(d, scales + i / Vectors * band.stride + i % Vectors * kFloatLanes);
    const auto field = hn::And(hn::BitCast(di, scale), hn::Set(di, 0xFF << 23));
    const auto power = hn::Min(hn::Max(field, least), most);
    powers[i] = hn::BitCast(d, power);
    inverses[i] = hn::BitCast(d, hn::Sub(hn::Add(least, most), power));
  }
  for (std::size_t k = 0, step = band.first_step; k < band.depth; step = band.interval) {
    const std::size_t count = std::min(step, band.depth - k);
    tile.template add_products<Step>(band.a + k, kChainDepth, b + k * kStrip, kStrip, count);
    k += count;
    if (count < step && !band.chain_ends) break;
    if (scales == nullptr) {
      FEWBITS_UNROLL
      for (std::size_t i = 0; i < Rows * Vectors; ++i) {
        FloatVector& sum = tile.sums[i / Vectors][i % Vectors];
        sum = round_to_half(sum);
      }
    } else {
      FEWBITS_UNROLL
      for (std::size_t i = 0; i < Rows * Vectors; ++i) {
        FloatVector& sum = tile.sums[i / Vectors][i % Vectors];
        sum = hn::Mul(round_to_half(hn::Mul(sum, powers[i])), inverses[i]);
      }
    }
  }
}

// A piece goes from the registers straight into the totals, as `folded` defines it.
template <class Step, std::size_t Rows, std::size_t Vectors>
HWY_INLINE void fold_pieces(const Band& band, const float* b, std::size_t column) {
  const FloatLanes d;
  const std::size_t stride = band.stride;
  float* const totals = band.sums + column;
  const float* of_rows = band.row_scales;
  const float* of_columns = band.column_scales + column;
  for (std::size_t k = 0; k < band.depth;
       k += band.interval, ++of_rows, of_columns += kChainColumns) {
    FmaTile<float, Rows, Vectors> tile;
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < Rows * Vectors; ++i)
      tile.sums[i / Vectors][i % Vectors] = hn::Zero(d);
    tile.template add_products<Step>(band.a + k, kChainDepth, b + k * kStrip, kStrip,
                                     std::min(band.interval, band.depth - k));
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < Rows; ++r) {
      const auto of_row = hn::Set(d, of_rows[r * kMostPieces]);
      FEWBITS_UNROLL
      for (std::size_t v = 0; v < Vectors; ++v) {
        float* const total = totals + r * stride + v * kFloatLanes;
        const auto scale = hn::Mul(of_row, hn::LoadU(d, of_columns + v * kFloatLanes));
        hn::StoreU(hn::MulAdd(tile.sums[r][v], scale, hn::LoadU(d, total)), d, total);
      }
    }
  }
}

template <class Step, Sums Kind, std::size_t Rows, std::size_t Vectors>
HWY_NOINLINE void add_strip(const Band& band, std::size_t column) {
  const float* const b = band.b + column / kStrip * band.strip_floats + column % kStrip;
  float* const sums = band.sums + column;
  const std::size_t stride = band.stride;
  FmaTile<float, Rows, Vectors> tile;
  if constexpr (Kind != Sums::folded) tile.load(sums, stride);
  const float* const next =
      column + kStrip < band.columns ? sums + kStrip : band.sums + Rows * stride;
  for (std::size_t r = 0; r < Rows && Vectors > 1; ++r) {
    for (std::size_t j = 0; j < kStrip; j += kFloatsPerLine)
      __builtin_prefetch(next + r * stride + j);
  }
  if constexpr (Kind == Sums::folded) {
    return fold_pieces<Step, Rows, Vectors>(band, b, column);
  } else if constexpr (Kind == Sums::to_half) {
    add_rounding_to_half<Step>(tile, band, b,
                               band.scales != nullptr ? band.scales + column : nullptr);
  } else {
    tile.template add_products<Step>(band.a, kChainDepth, b, kStrip, band.depth);
  }
  tile.store(sums, stride);
}

// The kernels for some rows at once: for a whole strip, and for one vector of a ragged one.
struct RowKernels {
  std::size_t rows;
  void (*strip)(const Band&, std::size_t);
  void (*vector)(const Band&, std::size_t);
};

// From the tallest to a single row.
template <class Step, Sums Kind, std::size_t... kRows>
constexpr std::array<RowKernels, sizeof...(kRows)> kKernels{
    {{kRows, add_strip<Step, Kind, kRows, kTileVectors>, add_strip<Step, Kind, kRows, 1>}...}};

HWY_NOINLINE void add_band(Band band, std::size_t rows, const RowKernels* kernels) {
  while (rows > 0) {
    while (kernels->rows > rows) ++kernels;
    std::size_t column = 0;
    for (; column + kStrip - kFloatLanes < band.columns; column += kStrip) {
      band.fetch_a_row();
      kernels->strip(band, column);
    }
    for (; column < band.columns; column += kFloatLanes) kernels->vector(band, column);
    rows -= kernels->rows;
    band.a += kernels->rows * kChainDepth;
    band.sums += kernels->rows * band.stride;
    if (band.scales != nullptr) band.scales += kernels->rows * band.stride;
    if (band.row_scales != nullptr) band.row_scales += kernels->rows * kMostPieces;
  }
}

// Operands as floats, one product to an instruction.
struct Singles {
  using Step = FmaStep;
  static constexpr std::size_t kProducts = 1;

  static void pack_a(const StoredMatrix& a, Range rows, Range depth, float* /*spare*/, float* out) {
    widen(a, rows, depth, out, kChainDepth);
  }
  static void pack_b(const StoredMatrix& b, Range depth, std::size_t first_column, float* /*spare*/,
                     float* out) {
    widen(b, depth, {first_column, first_column + kStrip}, out, kStrip);
  }
};

// Follows b's memory: down each panel, or along a few rows at a time.
template <class Packing>
void pack_block(const StoredMatrix& b, Range depth, Range columns, float* spare, float* out) {
  constexpr std::size_t kRowsAtOnce = 16;
  const bool by_rows = !b.in_panels && b.late == nullptr;
  const std::size_t step = by_rows ? kRowsAtOnce : depth.size();
  const std::size_t length = ceil_div(depth.size(), Packing::kProducts);
  for (std::size_t k = depth.begin; k < depth.end; k += step) {
    const Range rows{k, std::min(k + step, depth.end)};
    float* const first = out + (k - depth.begin) / Packing::kProducts * kStrip;
    for (std::size_t j = columns.begin; j < columns.end; j += kStrip) {
      if (by_rows) prefetch(b, {k + step, k + 2 * step}, {j, std::min(j + kStrip, columns.end)});
      Packing::pack_b(b, rows, j, spare, first + (j - columns.begin) * length);
    }
  }
}

// `columns` count from the tile's first. `piece` is the length of pieces to fold, or 0.
template <class Packing>
HWY_NOINLINE void add_block(const Tile& tile, Range chain, Range depth, Range columns,
                            const PartialRounding* rounding, std::size_t piece, float* sums) {
  using Step = typename Packing::Step;
  const RowKernels* const plain = kKernels<Step, Sums::plain, kTileRows, 3, 2, 1>.data();
  const auto places = [](std::size_t products) { return ceil_div(products, Packing::kProducts); };
  const Product& product = *tile.product;
  auto* const a = reinterpret_cast<float*>(tile.scratch);
  float* const spare = a + kTileRows * kChainDepth;
  float* const b = spare + 2 * kTileRows * kChainDepth;
  const std::size_t length = places(depth.size());
  pack_block<Packing>(product.b, depth,
                      {tile.columns.begin + columns.begin, tile.columns.begin + columns.end}, spare,
                      b);

  float* const column_scales = a + kChainOperandFloats;
  std::array<float, kTileRows * kMostPieces> row_scales;
  if (piece != 0) {
    std::fill_n(column_scales, ceil_div(depth.size(), piece) * kChainColumns, 1.0F);
    const Range lines{tile.columns.begin + columns.begin, tile.columns.begin + columns.end};
    product.b_scales.gather(lines, depth, piece, column_scales, kChainColumns, 1);
  }

  if (product.b.in_panels && columns.size() <= kPanelColumns) {
    const std::size_t first = tile.columns.begin + columns.begin;
    prefetch(product.b, {depth.end, depth.end + depth.size()}, {first, first + columns.size()});
  }

  for (std::size_t i = 0; i < tile.rows.size(); i += kTileRows) {
    const std::size_t rows = std::min(kTileRows, tile.rows.size() - i);
    Packing::pack_a(product.a, {tile.rows.begin + i, tile.rows.begin + i + rows}, depth, spare, a);
    const std::size_t offset = i * tile.stride + columns.begin;
    Band band{a, b, length * kStrip, length, columns.size(), sums + offset, tile.stride};
    band.codes = &product.a;
    band.next_rows = {tile.rows.begin + i + rows, tile.rows.begin + i + rows + kTileRows};
    band.next_depth = depth;
    if (piece != 0) {
      const Range lines{tile.rows.begin + i, tile.rows.begin + i + rows};
      product.a_scales.gather(lines, depth, piece, row_scales.data(), 1, kMostPieces);
      band.interval = places(piece);
      band.row_scales = row_scales.data();
      band.column_scales = column_scales;
      add_band(band, rows, kKernels<Step, Sums::folded, kTileRows, 2, 1>.data());
    } else if (rounding == nullptr) {
      add_band(band, rows, plain);
    } else if (rounding->native_half) {
      band.first_step = places(rounding->products_left(chain, depth.begin));
      band.interval = places(rounding->interval);
      band.chain_ends = depth.end == chain.end;
      band.scales = tile.scales != nullptr ? tile.scales + offset : nullptr;
      add_band(band, rows, kKernels<Step, Sums::to_half, kTileRows, 2, 1>.data());
    } else {
      check_interrupt();
      for (std::size_t k = depth.begin; k < depth.end;) {
        const std::size_t step = rounding->products_left(chain, k);
        const std::size_t count = std::min(step, depth.end - k);
        band.a = a + places(k - depth.begin);
        band.b = b + places(k - depth.begin) * kStrip;
        band.depth = places(count);
        add_band(band, rows, plain);
        band.next_rows = {};
        k += count;
        if (count == step) rounding->round_block(tile, {i, i + rows}, columns, k - 1, sums);
      }
    }
  }
}

template <class Packing>
HWY_NOINLINE void add_blocks(const Tile& tile, Range depth, std::size_t first_column,
                             const PartialRounding* rounding, float* sums, std::size_t piece = 0) {
  // With few rows to use it, a block of b is small enough for the first-level cache.
  const bool few_rows = tile.rows.size() <= kFewRows;
  // Blocks follow b's memory too.
  const StoredMatrix& b = tile.product->b;
  const bool by_columns = b.late != nullptr && b.late->by_columns;
  std::size_t block_depth = few_rows ? kFewRowsDepth : kChainDepth;
  std::size_t block_columns = few_rows ? kPanelColumns : kBlockColumns;
  if (by_columns && few_rows) {
    block_depth = std::min(kChainDepth, kTallBlockFloats / kStrip);
    block_columns = kStrip;
  }
  block_depth *= Packing::kProducts;
  if (piece != 0) block_depth -= block_depth % piece;
  const std::size_t sweep = b.in_panels || by_columns ? block_columns : tile.columns.size();
  for (std::size_t first = first_column; first < tile.columns.size(); first += sweep) {
    const std::size_t last = std::min(first + sweep, tile.columns.size());
    for (std::size_t k = depth.begin; k < depth.end; k += block_depth) {
      check_interrupt();
      for (std::size_t j = first; j < last; j += block_columns) {
        add_block<Packing>(tile, depth, {k, std::min(k + block_depth, depth.end)},
                           {j, std::min(j + block_columns, last)}, rounding, piece, sums);
      }
    }
  }
}

// The sign of a zero in b shows only in a sum that ends as zero, and was -0 on the way: at its
// start, or by an underflow.
bool may_depend_on_zeros(const Product& product, std::span<const float> before, const float* sums) {
  if (std::find(sums, sums + before.size(), 0.0F) == sums + before.size()) return false;
  return product.a.format.smallest_subnormal() * product.b.format.smallest_subnormal() < 0x1p-149 ||
         std::ranges::any_of(before, [](float start) { return std::signbit(start); });
}

void add_row_casting_late(const Tile& tile, Range depth, float* sums) {
  constexpr std::size_t kMostAtOnce = std::size_t{1} << 16;
  auto* const a = reinterpret_cast<float*>(tile.scratch);
  const std::size_t columns = tile.columns.size() - tile.columns.size() % LateCast::kColumnUnit;
  const std::span before(a + kMostAtOnce, columns);
  while (depth.size() >= LateCast::kRowUnit) {
    const std::size_t count =
        std::min(depth.size() - depth.size() % LateCast::kRowUnit, kMostAtOnce);
    const Range part{depth.begin, depth.begin + count};
    check_interrupt();
    widen(tile.product->a, tile.rows, part, a, count);
    std::copy_n(sums, columns, before.data());
    sum_late(*tile.product->b.late, a, part, {tile.columns.begin, tile.columns.begin + columns},
             sums);
    const bool again = may_depend_on_zeros(*tile.product, before, sums);
    if (again) std::ranges::copy(before, sums);
    add_blocks<Singles>(tile, part, again ? 0 : columns, nullptr, sums);
    depth.begin = part.end;
  }
  add_blocks<Singles>(tile, depth, 0, nullptr, sums);
}

}  // namespace

void run_chains_kernel(const Tile& tile, Range depth, const PartialRounding* rounding,
                       float* sums) {
#if HWY_TARGET == HWY_AVX3
  if (Pairs::are_exact_and_faster(tile, depth, rounding, sums)) {
    add_blocks<Pairs>(tile, depth, 0, rounding, sums);
    return;
  }
#endif
  const bool one_row = tile.rows.size() == 1 && rounding == nullptr;
  if (one_row && tile.product->b.late != nullptr) return add_row_casting_late(tile, depth, sums);
  add_blocks<Singles>(tile, depth, one_row ? stream_one_row(tile, depth, sums) : 0, rounding, sums);
}

bool fold_chains_kernel(const Tile& tile, std::size_t length, float* sums) {
  if (tile.rows.size() <= kFewRows) return false;
  const Range depth{0, tile.product->a.columns};
  auto* add = &add_blocks<Singles>;
#if HWY_TARGET == HWY_AVX3
  if (Pairs::are_exact_and_faster(tile, depth, nullptr, sums)) add = &add_blocks<Pairs>;
#endif
  std::fill_n(sums, tile.rows.size() * tile.stride, kEmptyTotal);
  add(tile, depth, 0, nullptr, sums, length);
  return true;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void run_chains_definition(const Tile& tile, Range depth, const PartialRounding* rounding,
                           float* sums) {
  constexpr std::size_t kMostAtOnce = 16;
  const std::size_t columns = tile.columns.size();
  auto* const a = reinterpret_cast<float*>(tile.scratch);
  float* const b = a + tile.rows.size() * kMostAtOnce;
  for (std::size_t k = depth.begin; k < depth.end;) {
    check_interrupt();
    const std::size_t step =
        rounding != nullptr ? rounding->products_left(depth, k) : depth.end - k;
    const std::size_t count = std::min(step, kMostAtOnce);
    widen(tile.product->a, tile.rows, {k, k + count}, a, count);
    widen(tile.product->b, {k, k + count}, tile.columns, b, columns);
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      float* const row = sums + i * tile.stride;
      for (std::size_t j = 0; j < columns; ++j) {
        row[j] = fma_chain(row[j], a + i * count, b + j, columns, count);
      }
    }
    k += count;
    if (rounding != nullptr && count == step) {
      rounding->round_block(tile, {0, tile.rows.size()}, {0, columns}, k - 1, sums);
    }
  }
}

}  // namespace

void run_chains(const Tile& tile, Range depth, const PartialRounding* rounding, float* sums) {
  FEWBITS_DISPATCH(run_chains_kernel, &run_chains_definition)(tile, depth, rounding, sums);
}

bool fold_chains(const Tile& tile, std::size_t length, float* sums) {
  using Kernel = bool (*)(const Tile&, std::size_t, float*);
  const Kernel kernel = FEWBITS_DISPATCH(fold_chains_kernel, Kernel{});
  return kernel != nullptr && kernel(tile, length, sums);
}

}  // namespace fewbits::detail
#endif
