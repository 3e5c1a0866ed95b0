#pragma once

// What the engine of the `fp32` and FORMAT/N accumulators shares with its kernels.

#include <cstddef>
#include <memory>
#include <optional>

#include "cast/caster.hpp"
#include "matmul/chain/stochastic_sums.hpp"
#include "matmul/engine.hpp"

namespace fewbits::detail {

/// Kernels widen this much of k at a time, for a tile of at most this many columns. Such a block
/// fills two thirds of a 1 MiB second-level cache.
inline constexpr std::size_t kChainDepth = 288;
inline constexpr std::size_t kChainColumns = 576;
/// Of the pieces that kernels fold. A block holds up to twice `kChainDepth` products, as pairs.
inline constexpr std::size_t kShortestPiece = 16;
inline constexpr std::size_t kMostPieces = 2 * kChainDepth / kShortestPiece;
/// The operands, and then a block's column scales.
inline constexpr std::size_t kChainOperandFloats = (kChainColumns + 24) * kChainDepth;
inline constexpr std::size_t kChainScratchFloats =
    kChainOperandFloats + kMostPieces * kChainColumns;

inline constexpr std::size_t kNibbleScratchBytes = 384 << 10;
static_assert(kNibbleScratchBytes <= kChainScratchFloats * sizeof(float));

/// How FORMAT/N rounds its running sums.
struct PartialRounding {
  Caster caster;
  std::size_t interval = 0;
  /// Whether it is the processor's own conversion to fp16: nearest-even, overflowing to Inf.
  bool native_half = false;
  /// A quicker way to the caster's bits.
  std::optional<StochasticSums> in_normal_range;

  /// Products from `k` up to and including the next one after which a chain over `depth` rounds.
  [[nodiscard]] std::size_t products_left(Range depth, std::size_t k) const {
    return std::min(interval - (k - depth.begin) % interval, depth.end - k);
  }
  /// Rounds the tile's `sums` in some of its rows and columns, counted from 0.
  void round_block(const Tile& tile, Range rows, Range columns, std::size_t step,
                   float* sums) const;
};

/// `Engine::accumulate`. `rounding` is null for `fp32`.
void run_chains(const Tile& tile, Range depth, const PartialRounding* rounding, float* sums);

/// `Engine::fold_blocks`, for `fp32`.
bool fold_chains(const Tile& tile, std::size_t length, float* sums);

/// The same, for formats of at most four bits whose pieces can be summed as integers.
bool fold_nibbles(const Tile& tile, std::size_t length, float* sums);

/// FORMAT/N, with N = `interval`.
std::unique_ptr<Engine> make_rounded_engine(const NumberType& partials, std::size_t interval);

}  // namespace fewbits::detail
