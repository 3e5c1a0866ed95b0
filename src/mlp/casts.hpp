#pragma once

#include "fewbits/mlp.hpp"

namespace fewbits::detail {

/// The number type of each cast of a layer. They are `DrawStreams` in this order, so the first
/// product has the draws of a lone `matmul`.
struct MlpCasts {
  explicit MlpCasts(const MlpOptions& options);

  NumberType x, w_up, up;
  NumberType act;
  NumberType hidden, w_down, down;  ///< `hidden` is `act` as an operand.
  NumberType w_gate, gate;
};

}  // namespace fewbits::detail
