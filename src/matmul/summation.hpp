#pragma once

#include <cstddef>

#include "matmul/depth_cuts.hpp"
#include "matmul/engine.hpp"

namespace fewbits::detail {

/// Cuts k as `split_k`, `promote` and the operands' scales ask, has an engine sum each piece, and
/// joins the pieces. It is the same for every engine.
class Summation {
 public:
  Summation(const Engine& engine, const Accumulator& accumulator, const Product& any_product,
            bool scaled);

  /// The engine's, with room for the pieces.
  [[nodiscard]] TileLimits limits() const;

  /// Turns c, in `sums`, into the unscaled sums. Returns the scales that are still to be applied,
  /// as one for each row and one for each column; they lie in the tile's scratch.
  struct PendingScales {
    const float* rows;
    const float* columns;
  };
  PendingScales sum(Tile tile, float* sums) const;

 private:
  struct Work;

  // These start from the values in `sums`.
  void sum_summand(const Tile& tile, Summand summand, const Work& work, float* sums) const;
  void sum_split(const Tile& tile, const Split& split, const Work& work, float* sums) const;
  /// One chain over the split's own products from `first` to `end`.
  void chain(const Tile& tile, const Split& split, std::size_t first, std::size_t end,
             float* sums) const;
  /// Adds `part`, and leaves it +0.
  void join(const Tile& tile, std::size_t index, float* part, const Work& work, float* sums) const;
  [[nodiscard]] std::size_t spare_sums() const;

  const Engine& engine_;
  DepthCuts cuts_;
  bool engine_gets_scales_;
  /// The length of every piece, if the engine may fold them itself, and otherwise 0.
  std::size_t engine_piece_ = 0;
  TileLimits engine_limits_;
};

}  // namespace fewbits::detail
