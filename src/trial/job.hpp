#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "fewbits/case.hpp"
#include "fewbits/mlp.hpp"

namespace fewbits::detail {

/// Real values, with weights as [in, out].
struct MlpTensors {
  Tensor x{};
  Tensor w_up{};
  Tensor w_down{};
  std::optional<Tensor> b_up{};
  std::optional<Tensor> b_down{};
  std::optional<Tensor> w_gate{};
};

struct MlpSize {
  std::size_t rows = 729;
  std::size_t width = 1152;
  std::size_t hidden = 4304;
};

/// x from N(0, 1); weights and biases from N(0, 1 / fan_in). Throws Error if the memory that
/// the process may use could not hold a checked run of this size.
MlpTensors generate_mlp(const MlpSize& size, std::uint64_t seed);

/// One input, one layer and its arithmetic. Every stochastic rounding gets a seed, so that runs,
/// reference and case all see the same numbers.
class MlpJob {
 public:
  /// Takes the biases and the gate from `tensors`, not from `arithmetic`.
  MlpJob(MlpTensors tensors, MlpOptions arithmetic);

  [[nodiscard]] const MlpTensors& tensors() const { return tensors_; }
  [[nodiscard]] const MlpOptions& options() const { return options_; }
  [[nodiscard]] const Mlp& mlp() const { return mlp_; }

  /// The outputs in float64, from the rounded input and weights. Nothing else is rounded.
  [[nodiscard]] std::vector<double> reference() const;
  /// Runs the layer, and gives its checkpoints as the actual values.
  [[nodiscard]] Case to_case() const;

 private:
  MlpTensors tensors_;
  MlpOptions options_;
  Mlp mlp_;
};

}  // namespace fewbits::detail
