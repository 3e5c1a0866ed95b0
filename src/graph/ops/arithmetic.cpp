#include "graph/ops/elementwise.hpp"

namespace fewbits::detail::diagnosis {

Ops arithmetic_ops() {
  using enum Accuracy;
  using Real = double;
  const auto remainder = [](Real x, Real y) {
    const Real rest = std::fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
  };
  return {
      binary_op("add", rounded, [](Real x, Real y) { return x + y; }),
      binary_op("sub", rounded, [](Real x, Real y) { return x - y; }),
      binary_op("mul", rounded, [](Real x, Real y) { return x * y; }),
      binary_op("div", approximate, [](Real x, Real y) { return x / y; }),
      // Like PyTorch's and NumPy's, these hand a NaN on.
      binary_op("maximum", exact,
                [](Real x, Real y) { return pick_if((x > y) | std::isnan(x), x, y); }),
      binary_op("minimum", exact,
                [](Real x, Real y) { return pick_if((x < y) | std::isnan(x), x, y); }),
      unary_op("neg", exact, [](Real x) { return -x; }),
      unary_op("abs", exact, [](Real x) { return std::abs(x); }),
      jumping(unary_op("sign", exact, [](Real x) { return x > 0 ? 1.0 : (x < 0 ? -1.0 : 0.0); })),
      jumping(unary_op("floor", exact, [](Real x) { return std::floor(x); })),
      jumping(unary_op("ceil", exact, [](Real x) { return std::ceil(x); })),
      jumping(unary_op("trunc", exact, [](Real x) { return std::trunc(x); })),
      jumping(unary_op("round", exact, [](Real x) { return std::nearbyint(x); })),
      jumping(binary_op("fmod", rounded, [](Real x, Real y) { return std::fmod(x, y); })),
      jumping(binary_op("remainder", rounded, remainder)),
  };
}

}  // namespace fewbits::detail::diagnosis
