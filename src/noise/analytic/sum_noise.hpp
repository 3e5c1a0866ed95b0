#pragma once

#include <vector>

#include "noise/expectation.hpp"

namespace fewbits::detail::diagnosis {

/// What the noise of one sum of products depends on.
struct SumFacts {
  double sum = 0;
  double travel = 0;     ///< How far the running sum goes, where that is known to exceed the sum.
  double norm = 0;       ///< The root of the sum of the squared products.
  double bias = 0;       ///< Which a device may start the sum with.
  double imbalance = 0;  ///< 1 if the products have one sign, 0 if both are equally common.
};

/// The facts of one row of sums.
struct SumRun {
  std::size_t count;
  const double* sums;
  const float* travels;
  const float* norms;
  const float* biases;
  const float* column_imbalances;
  float row_imbalance;

  SumFacts operator[](std::size_t i) const {
    return {sums[i], travels[i], norms[i], biases[i], row_imbalance * column_imbalances[i]};
  }
};

/// The error that an accumulator may make in any order of summation.
class SumNoise {
 public:
  /// `leeway` is the relative standard error of fitted factors on the terms.
  SumNoise(const SumRules& summation, std::size_t depth, double leeway = 0);

  /// Beyond which the running sum overflows.
  [[nodiscard]] double largest() const { return largest_; }
  /// Sums of multiples of `quantum` are exact in any order while they stay below this.
  [[nodiscard]] double exact_below(double quantum) const;

  /// A sum that is not finite has no noise.
  void of(const SumRun& run, Noise* noise) const;

 private:
  /// Roundings of the running sum.
  struct Roundings {
    double count = 0;
    double eps = 0;
    double smallest_step = 0;
    double pieces = 1;  ///< Parts of k that start from zero.
    double variance_factor = 1;
    double directed = 0;  ///< 1 if they all go one way.
  };

  template <std::size_t kRoundings>
  [[nodiscard]] Noise of(const SumFacts& facts) const;
  void add_roundings(double interval, const Format& format, double unit, const Rounding& rounding);

  double depth_;
  double pieces_ = 1;
  std::vector<Roundings> roundings_;
  double cut_eps_ = 0;  ///< A matrix unit cuts each product at this share of the running sum.
  /// Whether cuts always lean one way, and change even terms that would fit.
  bool complements_terms_ = false;
  /// The most that a sum loses where the float32 product of its scales is subnormal, or zero.
  double underflow_of_scales_ = 0;
  double largest_;  ///< Beyond which the running sum overflows.
  double epilogue_eps_;
  double fit_error_;
  bool is_scaled_inexactly_;
};

}  // namespace fewbits::detail::diagnosis
