#include "graph/ops/elementwise.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// In two's complement. What is no integer of 64 bits gives 0.
std::int64_t bits_of(double x) { return std::abs(x) < 0x1p63 ? static_cast<std::int64_t>(x) : 0; }

template <class Combine>
OpDef bit_op(std::string_view name) {
  return binary_op(name, Accuracy::exact, [](double x, double y) {
    return static_cast<double>(Combine()(bits_of(x), bits_of(y)));
  });
}

int shift_of(double count) {
  return static_cast<int>(std::clamp<std::int64_t>(bits_of(count), 0, 64));
}

}  // namespace

Ops bitwise_ops() {
  return {bit_op<std::bit_and<>>("and"), bit_op<std::bit_or<>>("or"), bit_op<std::bit_xor<>>("xor"),
          binary_op("shift-left", Accuracy::exact,
                    [](double x, double n) { return std::ldexp(x, shift_of(n)); }),
          binary_op("shift-right", Accuracy::exact,
                    [](double x, double n) { return std::floor(std::ldexp(x, -shift_of(n))); })};
}

}  // namespace fewbits::detail::diagnosis
