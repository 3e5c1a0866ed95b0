#pragma once

#include "fewbits/quantized.hpp"

namespace fewbits::detail {

/// A Quantized as the engines take it: real value = stored value x its block's scale x the
/// tensor's.
///
/// Zero points are taken off the codes, which is exact. Further levels of scales are multiplied
/// into the first, in float32. With offsets, the stored values are the real ones, as float32.
struct PlainOperand {
  explicit PlainOperand(const Quantized& given);

  Format format;
  Tensor codes;
  Tensor scales;        ///< One float32 per block, as a plain array with the rank of `codes`.
  Format scale_format;  ///< What they were stored as, or fp32 for a product of levels.
  Shape block;
  float tensor_scale = 1;
};

/// The `format` of the PlainOperand of a tensor with this scheme.
Format summed_format(const Scheme& scheme);

}  // namespace fewbits::detail
