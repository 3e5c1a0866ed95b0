#include <numbers>

#include "graph/ops/elementwise.hpp"

namespace fewbits::detail::diagnosis {
namespace {

/// e^x within 2 ULP, in steps that vectorise: attention spends most of its replay here.
double exponential_of(double x) {
  constexpr double kShift = 0x1.8p52;  // Adding it leaves the nearest integer in the low bits.
  constexpr double kLn2High = 0x1.62e42fee00000p-1;
  constexpr double kLn2Low = 0x1.a39ef35793c76p-33;
  const double bounded = pick_if(x < -750, -750, pick_if(x > 750, 750, x));
  const double whole = bounded * std::numbers::log2e + kShift - kShift;
  const double r = bounded - whole * kLn2High - whole * kLn2Low;
  // Taylor's series to r^13, in pairs, so that few steps wait for each other.
  const double r2 = r * r;
  const double r4 = r2 * r2;
  const double low = 1.0 / 2 + r * (1.0 / 6) + r2 * (1.0 / 24 + r * (1.0 / 120));
  const double middle = 1.0 / 720 + r * (1.0 / 5040) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
  const double high =
      1.0 / 3628800 + r * (1.0 / 39916800) + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
  const double series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)));
  // In two factors, each of which is a normal number.
  const auto power = [](double n) {
    return std::bit_cast<double>(std::bit_cast<std::uint64_t>(n + (kShift + 1023)) << 52);
  };
  const double half = whole / 2 + kShift - kShift;
  return series * power(half) * power(whole - half);
}

FEWBITS_WIDE_LOOPS void run_exponential(const double* x, double* __restrict out,
                                        std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = exponential_of(x[i]);
}

}  // namespace

Ops function_ops() {
  using enum Accuracy;
  using Real = double;
  // The fast sine and logarithm have an absolute error, and the sine reduces its argument coarsely.
  constexpr Blur kPeriodic{.of_input = 0.5, .of_result = 1, .absolute = 1};
  constexpr Blur kLogarithmic{.absolute = 1};
  // Kernels write tanh(x) as 2 sigmoid(2x) - 1.
  constexpr Blur kByExponential{.in_float32 = 0.25};
  const auto power = [](Real x, Real y) { return y == 2 ? x * x : std::pow(x, y); };
  return {
      run_op<run_exponential, 1>("exp", exponential),
      unary_op("exp2", exponential, [](Real x) { return std::exp2(x); }),
      unary_op("expm1", exponential, [](Real x) { return std::expm1(x); }),
      unary_op(
          "log", approximate, [](Real x) { return std::log(x); }, kLogarithmic),
      unary_op(
          "log2", approximate, [](Real x) { return std::log2(x); }, kLogarithmic),
      unary_op(
          "log1p", approximate, [](Real x) { return std::log1p(x); }, kLogarithmic),
      unary_op("sqrt", approximate, [](Real x) { return std::sqrt(x); }),
      unary_op("rsqrt", approximate, [](Real x) { return 1 / std::sqrt(x); }),
      unary_op("reciprocal", approximate, [](Real x) { return 1 / x; }),
      unary_op(
          "sin", approximate, [](Real x) { return std::sin(x); }, kPeriodic),
      unary_op(
          "cos", approximate, [](Real x) { return std::cos(x); }, kPeriodic),
      unary_op("erf", approximate, [](Real x) { return std::erf(x); }, {.absolute = 0.5}),
      unary_op(
          "tanh", tanh_based, [](Real x) { return std::tanh(x); }, kByExponential),
      unary_op("sigmoid", tanh_based, [](Real x) { return 1 / (1 + std::exp(-x)); },
               {.of_result = 0, .absolute = 0.5}),
      binary_op("pow", approximate, power),
  };
}

}  // namespace fewbits::detail::diagnosis
