#pragma once

// The GPU's own instructions. Tensors are dense and in device memory, and each call waits.

#include <cstdint>
#include <string>

#include "fewbits/tensor.hpp"

// The first toolkits with FP8 in mma.sync: for float32 sums, and for fp16 sums.
#define FEWBITS_TOOLKIT_FOR_FP8_MMA 1204
#define FEWBITS_TOOLKIT_FOR_FP8_MMA_TO_HALF 1208

namespace fewbits::test {

/// 90 for an H100. Throws Error without a GPU.
int compute_capability();

/// 1208 if CUDA 12.8 compiled these tests.
int toolkit_version();

/// Gives element i the bits `first + i`.
void fill_with_bit_patterns(const MutableView& floats, std::uint32_t first);

/// How many floats CUDA's own conversion gives another code than `codes`. All NaNs count as one.
std::uint64_t count_unlike_cuda_fp8(const TensorView& floats, const TensorView& codes,
                                    const Format& format, bool saturate);

/// Writes CUDA's own value for each of the 256 codes.
void decode_as_cuda_fp8(const Format& format, const MutableView& floats);

enum class Instruction : std::uint8_t { mma_sync, wgmma };

inline constexpr std::size_t kTileRows = 64;
inline constexpr std::size_t kTileColumns = 8;
/// Of each row of an operand, in one instruction.
inline constexpr std::size_t kStepBytes = 32;

/// A chain of one instruction along k, for each tile of a batch.
struct TileProducts {
  Instruction instruction;
  Format a_format;
  Format b_format;
  Format partials;
  TensorView a;      ///< Codes, [tiles, kTileRows, k]; for tf32, float32 values.
  TensorView b;      ///< The same, [tiles, kTileColumns, k].
  MutableView sums;  ///< c, and then the result: float32, [tiles, kTileRows, kTileColumns].
};

void run_on_tensor_cores(const TileProducts& products);

}  // namespace fewbits::test
