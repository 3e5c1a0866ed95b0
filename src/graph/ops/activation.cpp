#include "activation/runs.hpp"
#include "graph/ops/elementwise.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// An activation in float64. A large tensor of a 16-bit type has few distinct values, and looks
/// them up.
class ExactActivation {
 public:
  ExactActivation(Activation activation, const Work& work) : activation_(activation) {
    const Node& input = *work.node.inputs[0];
    if (work.inputs[0].size() < 8 * kEntries || input.is_noisy || !input.digits.is_narrow()) return;
    for (std::uint32_t entry = 0; entry < kEntries; ++entry)
      table_.push_back(activation_reference(activation, input_of(entry)));
  }

  double operator()(double x) const {
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(x));
    const std::uint32_t entry = (bits >> 16 & 0x8000) | ((bits - kLeast) >> 13 & 0x7FFF);
    return !table_.empty() && input_of(entry) == x ? table_[entry]
                                                   : activation_reference(activation_, x);
  }

 private:
  static constexpr std::size_t kEntries = 1 << 16;
  static constexpr std::uint32_t kLeast = std::bit_cast<std::uint32_t>(0x1p-20F);

  /// A sign, 32 binades and 10 fraction bits.
  static float input_of(std::uint32_t entry) {
    return std::bit_cast<float>((entry & 0x8000) << 16 | (kLeast + ((entry & 0x7FFF) << 13)));
  }

  Activation activation_;
  std::vector<double> table_;
};

template <Activation kActivation>
Value activate_work(const Work& work) {
  if (work.rough) {
    const Floats x = to_floats(work.inputs[0]);
    const Floats out = grid_for<float>(work.shape);
    parallel_for(x.size(), kGridGrain, [&](std::size_t begin, std::size_t end) {
      activate_run(kActivation, x.values + begin, out.values + begin, end - begin);
    });
    return value_of(out, work.shape);
  }
  const ExactActivation exact(kActivation, work);
  const auto run = [&](const double* x, double* out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) out[i] = exact(x[i]);
  };
  return map_runs(work.shape, run, work.inputs[0]);
}

// Formulas such as x (1 + tanh) / 2 cancel, so their error follows x and not the result.
constexpr Blur kCancelling{.of_input = 0.5, .of_result = 0};

template <Activation kActivation>
OpDef smooth_activation(std::string_view name) {
  return {.name = name,
          .family = Family::elementwise,
          .shape = broadcast_shape,
          .evaluate = activate_work<kActivation>,
          .needs = needs_broadcast,
          .accuracy = Accuracy::tanh_based,
          .blur = kCancelling};
}

}  // namespace

Ops activation_ops() {
  OpDef poplar = unary_op(
      "gelu-poplar", Accuracy::tanh_based,
      [](double x) {
        return x / (1 + std::exp(-2 * (0.802734375 * x + 0.03631591796875 * x * x * x)));
      },
      kCancelling);
  return {smooth_activation<Activation::gelu>("gelu"),
          smooth_activation<Activation::gelu_tanh>("gelu-tanh"),
          smooth_activation<Activation::gelu_quick>("gelu-quick"),
          smooth_activation<Activation::silu>("silu"),
          std::move(poplar),
          unary_op("relu", Accuracy::exact, [](double x) { return pick_if(x <= 0, 0, x); })};
}

}  // namespace fewbits::detail::diagnosis
