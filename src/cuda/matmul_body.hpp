#pragma once

// A product on ordinary float units, so that any GPU gives any device's bits. An item is an output.

#include "cuda/elements.hpp"
#include "matmul/chain/chain_definition.hpp"
#include "matmul/depth_cuts.hpp"
#include "matmul/device/scaled_step.hpp"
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
  std::size_t k_block = Scales::kWholeAxis;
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

  /// One chain over the split's own products from `first` to `end`.
  [[nodiscard]] FEWBITS_OUT_OF_LINE float chain(const Place& at, const Split& split,
                                                std::size_t first, std::size_t end,
                                                float sum) const {
    const std::size_t stride = b.stored.stride;
    while (first < end) {
      const Range depth = split.places(first, end);
      const Products run{at.a + depth.begin, 1, at.b + depth.begin * stride, stride, depth.size()};
      if (row.length == 0) {
        sum = fma_chain(sum, run.a, run.b, stride, run.count);
      } else if (row.takes_scales()) {
        sum = scaled_chain(row, {run, a_scales(at), b_scales(at), depth.begin}, sum);
      } else {
        sum = device_chain(row, run, sum);
      }
      first += run.count;
    }
    return sum;
  }

  [[nodiscard]] FEWBITS_PORTABLE LineScales a_scales(const Place& at) const {
    return {at.a_scales, a.scales.stride, a.k_block};
  }
  [[nodiscard]] FEWBITS_PORTABLE LineScales b_scales(const Place& at) const {
    return {at.b_scales, b.scales.stride, b.k_block};
  }

  [[nodiscard]] FEWBITS_OUT_OF_LINE float sum_split(const Place& at, std::size_t index,
                                                    float start) const {
    const Split split = cuts.split(index);
    if (!cuts.in_pieces() || split.size == 0) return chain(at, split, 0, split.size, start);
    const bool scaled = cuts.scales_change_along_k();
    float total = kEmptyTotal;
    for (std::size_t first = 0; first < split.size;) {
      const std::size_t end = cuts.piece_end(split, first);
      const std::size_t k = split.places(first, end).begin;
      total = folded(total, chain(at, split, first, end, first == 0 ? start : 0),
                     scaled ? a_scales(at).at(k) : 1, scaled ? b_scales(at).at(k) : 1);
      first = end;
    }
    return total;
  }

  [[nodiscard]] FEWBITS_PORTABLE float joined(float sum, float part) const {
    return row.half_partials && !cuts.in_pieces() ? step::to_half(sum + part) : sum + part;
  }

  FEWBITS_PORTABLE void operator()(std::uint64_t output) const {
    float sum = c.data != nullptr ? value_of<float>(c.type, c.load(output)) : 0;
    if (cuts.depth > 0) {
      const Place at{a.stored.of(output), b.stored.of(output), a.scales.of(output),
                     b.scales.of(output)};
      FEWBITS_NO_UNROLL
      for (std::size_t index = 0; index < cuts.summands(); ++index) {
        const Summand summand = cuts.summand(index);
        float part = sum_split(at, summand.split, index == 0 ? sum : 0);
        if (summand.partner != 0) part = joined(part, sum_split(at, summand.partner, 0));
        sum = index == 0 ? part : joined(sum, part);
      }
      sum = cuts.scales_change_along_k() || row.takes_scales()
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
