#pragma once

// A product on ordinary float units, so that any GPU gives any device's bits. An item is an output.

#include "cuda/elements.hpp"
#include "matmul/chain/chain_definition.hpp"
#include "matmul/device/device_step.hpp"
#include "matmul/sum_definition.hpp"

namespace fewbits::detail::gpu {

/// Floats in the shape of the result. Each starts a run along k, whose members lie `stride` apart.
struct Lines {
  Elements first{};
  std::size_t stride = 0;

  [[nodiscard]] FEWBITS_PORTABLE const float* of(std::uint64_t output) const {
    return reinterpret_cast<const float*>(first.address(output));
  }
};

struct MatmulOperand {
  Lines stored{};
  Lines scales{};
  float tensor_scale = 1;
};

struct MatmulBody {
  MatmulOperand a{};
  MatmulOperand b{};
  DepthCuts cuts{};
  DeviceRow row{};  ///< Of length 0 for the `fp32` accumulator.
  Elements c{};
  Elements bias{};
  float* out = nullptr;

  /// Where one output's row of a and column of b start.
  struct Place {
    const float* a;
    const float* b;
    const float* a_scales;
    const float* b_scales;
  };

  [[nodiscard]] FEWBITS_OUT_OF_LINE float chain(const Place& at, Range depth, float sum) const {
    const std::size_t stride = b.stored.stride;
    const float* const a_values = at.a + depth.begin;
    const float* const b_values = at.b + depth.begin * stride;
    const std::size_t count = depth.end - depth.begin;
    return row.length == 0 ? fma_chain(sum, a_values, b_values, stride, count)
                           : device_chain(row, {a_values, 1, b_values, stride, count}, sum);
  }

  [[nodiscard]] FEWBITS_OUT_OF_LINE float sum_range(const Place& at, Range depth,
                                                    float first) const {
    if (!cuts.in_pieces()) return chain(at, depth, first);
    const bool scaled = cuts.scales_change_along_k();
    float total = kEmptyTotal;
    for (std::size_t k = depth.begin; k < depth.end;) {
      const std::size_t end = cuts.piece_end(depth, k);
      total = folded(total, chain(at, {k, end}, k == depth.begin ? first : 0),
                     scaled ? at.a_scales[k / cuts.a_k_block * a.scales.stride] : 1,
                     scaled ? at.b_scales[k / cuts.b_k_block * b.scales.stride] : 1);
      k = end;
    }
    return total;
  }

  FEWBITS_PORTABLE void operator()(std::uint64_t output) const {
    float sum = c.data != nullptr ? value_of<float>(c.type, c.load(output)) : 0;
    if (cuts.depth > 0) {
      const Place at{a.stored.of(output), b.stored.of(output), a.scales.of(output),
                     b.scales.of(output)};
      sum = sum_range(at, cuts.range(0), sum);
      FEWBITS_NO_UNROLL
      for (std::size_t index = 1; index < cuts.ranges(); ++index) {
        sum += sum_range(at, cuts.range(index), 0);
        if (row.half_partials && !cuts.in_pieces()) sum = step::to_half(sum);
      }
      sum = cuts.scales_change_along_k()
                ? scaled_sum(sum, a.tensor_scale, b.tensor_scale)
                : scaled_sum(sum, *at.a_scales * a.tensor_scale, *at.b_scales * b.tensor_scale);
    }
    if (bias.data != nullptr) sum += value_of<float>(bias.type, bias.load(output));
    out[output] = sum;
  }
};

/// Makes every NaN of a product the positive quiet one. An item is an output.
struct OneNanBody {
  std::uint32_t* floats = nullptr;

  FEWBITS_PORTABLE void operator()(std::uint64_t output) const {
    if (std::isnan(std::bit_cast<float>(floats[output]))) floats[output] = nan_code(Format::fp32());
  }
};

}  // namespace fewbits::detail::gpu
