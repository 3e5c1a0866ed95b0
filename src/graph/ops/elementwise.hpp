#pragma once

#include <bit>

#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

/// Picks without a branch, so that the compiler vectorises the loop around it.
inline double pick_if(bool condition, double yes, double no) {
  const std::uint64_t mask = -static_cast<std::uint64_t>(condition);
  return std::bit_cast<double>((std::bit_cast<std::uint64_t>(yes) & mask) |
                               (std::bit_cast<std::uint64_t>(no) & ~mask));
}

/// An op that applies `run(inputs..., out, count)` to inputs that broadcast.
template <auto kRun, std::size_t kInputs>
OpDef run_op(std::string_view name, Accuracy accuracy, Blur blur = {}) {
  const auto evaluate = [](const Work& work) {
    return [&]<std::size_t... kSlots>(std::index_sequence<kSlots...>) {
      return map_runs(work.shape, kRun, work.inputs[kSlots]...);
    }(std::make_index_sequence<kInputs>());
  };
  return {.name = name,
          .family = Family::elementwise,
          .least_inputs = kInputs,
          .shape = broadcast_shape,
          .evaluate = evaluate,
          .needs = needs_broadcast,
          .accuracy = accuracy,
          .blur = blur};
}

template <class Function>
void run_unary(const double* x, double* __restrict out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = Function()(x[i]);
}

template <class Function>
void run_binary(const double* x, const double* y, double* __restrict out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = Function()(x[i], y[i]);
}

template <class Function>
OpDef unary_op(std::string_view name, Accuracy accuracy, Function /*function*/, Blur blur = {}) {
  return run_op<run_unary<Function>, 1>(name, accuracy, blur);
}

template <class Function>
OpDef binary_op(std::string_view name, Accuracy accuracy, Function /*function*/) {
  return run_op<run_binary<Function>, 2>(name, accuracy);
}

inline OpDef jumping(OpDef op) {
  op.jumps = true;
  return op;
}

}  // namespace fewbits::detail::diagnosis
