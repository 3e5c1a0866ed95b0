#pragma once

// What an accumulator gives to the product's driver. The driver owns shapes, batches, casts,
// threads, scales, `promote` and `split_k`; an engine sums one tile on the calling thread. Engines
// are shared between threads, hold no operand, and choose their kernel at each call. k has no
// bound, so they call `check_interrupt` for each block of it.

#include <cstddef>
#include <memory>

#include "core/interrupt.hpp"
#include "fewbits/accumulator.hpp"
#include "fewbits/number_type.hpp"
#include "matmul/device/device_row.hpp"
#include "matmul/stored_matrix.hpp"

namespace fewbits::detail {

/// One matrix of a batch: a is [m, k] and b is [k, n].
struct Product {
  StoredMatrix a;
  StoredMatrix b;
  Scales a_scales;
  Scales b_scales;
  /// The place of output [0, 0] in the whole result, in C order.
  std::size_t first_output = 0;
};

/// Some outputs of a product. Each array that comes with a tile has `rows.size()` rows, `stride`
/// elements apart, and is aligned to 64 bytes. The stride is a multiple of `kPanelColumns`; the
/// spare columns are initialised, and may be overwritten with anything.
struct Tile {
  const Product* product = nullptr;
  Range rows;
  Range columns;
  std::size_t stride = 0;
  /// `TileLimits::scratch_bytes` of the thread's own memory, aligned to 64 bytes.
  std::byte* scratch = nullptr;
  /// Each output's scale, for an engine that `uses_scales`. Null where all are 1.
  const float* scales = nullptr;
};

struct TileLimits {
  std::size_t rows = 0;
  /// A multiple of `kPanelColumns`.
  std::size_t columns = 0;
  std::size_t scratch_bytes = 0;
};

/// An accumulator that keeps one running float32 per output.
class Engine {
 public:
  virtual ~Engine() = default;

  [[nodiscard]] virtual TileLimits limits() const = 0;
  /// Products in one step. `split_k` cuts only between steps.
  [[nodiscard]] virtual std::size_t step_length() const = 0;
  [[nodiscard]] virtual bool uses_scales() const { return false; }
  /// Whether its steps apply the scales of blocks along k, so that only tensor scales are left.
  [[nodiscard]] virtual bool applies_block_scales() const { return false; }

  /// Runs one whole chain over the stored values at `depth`, from the first values in `sums` (c, or
  /// +0), and leaves the results there. Steps count from `depth.begin`, and the last may be short.
  /// The range has any length but 0, so the engine blocks it for the cache. A NaN may be any NaN.
  virtual void accumulate(const Tile& tile, Range depth, float* sums) const = 0;

  /// Whether `fold_blocks` may take pieces of this length.
  [[nodiscard]] virtual bool folds_blocks_of(std::size_t /*length*/) const { return false; }
  /// A quicker way to the bits of Summation's own loop, from sums of +0: all of k in pieces of
  /// `length`, each folded in with its scales. False if that is left to the loop after all.
  virtual bool fold_blocks(const Tile& /*tile*/, std::size_t /*length*/, float* /*sums*/) const {
    return false;
  }

  /// sums += part, in the accumulator's precision. `part` is, or starts with, split `index`.
  virtual void add(const Tile& tile, std::size_t index, const float* part, float* sums) const = 0;
};

/// The `exact` accumulator, which sees everything since it rounds once.
class ExactEngine {
 public:
  virtual ~ExactEngine() = default;

  [[nodiscard]] virtual TileLimits limits() const = 0;

  /// Writes, for c + the scaled sum over all of k (which may be empty) + bias, a float64 that the
  /// output type rounds as it would round the exact value; that value rounded to odd always serves.
  /// The driver does the cast. `c` and `bias` are arrays of the tile, or null.
  virtual void compute(const Tile& tile, const float* c, const float* bias,
                       double* results) const = 0;
};

std::unique_ptr<Engine> make_device_engine(const DeviceRow& row);

std::unique_ptr<ExactEngine> make_exact_engine(const NumberType& output);

/// `fp32`: one FMA chain per output.
std::unique_ptr<Engine> make_fp32_engine();

}  // namespace fewbits::detail
