#pragma once

#include "fewbits/tensor.hpp"

namespace fewbits {

struct HadamardOptions {
  int axis = -1;
  bool inverse = false;
};

/// The rotation of `hadamard=16`: each run of 16 along the axis times diag(s) H / 4, where H is
/// Sylvester's matrix and s the fixed signs of docs/scales.md. Zeros first fill the axis up to a
/// multiple of 16. The sums are float64, and are rounded to float32 if that holds the input's type.
Tensor hadamard(const TensorView& values, const HadamardOptions& options = {});

}  // namespace fewbits
