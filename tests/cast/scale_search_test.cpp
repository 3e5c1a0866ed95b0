#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "fewbits/cast.hpp"
#include "fewbits/choose_scale.hpp"
#include "quant/error_bounds.hpp"
#include "quant/magnitudes.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using namespace detail;

/// Normal values, heavy tails, half of them zeros, few distinct values, and a NaN and an infinity.
std::vector<std::vector<double>> samples(std::size_t count) {
  std::mt19937 random(static_cast<unsigned>(count));
  std::normal_distribution<double> normal;
  std::student_t_distribution<double> heavy(2);
  std::vector<std::vector<double>> all(4);
  for (std::size_t i = 0; i < count; ++i) {
    all[0].push_back(normal(random));
    all[1].push_back(heavy(random) * 1e-5);
    all[2].push_back(std::max(normal(random), 0.0) * 300);
    all[3].push_back(std::round(normal(random) * 16));
  }
  all[0][0] = NAN;
  all[0][1] = -INFINITY;
  return all;
}

void expect_bounds_hold(const TensorView& values, const Format& format, double widest) {
  const ElementRange range{values, 0, values.size()};
  const double largest = largest_magnitude(values, kFiniteValues);
  // Among them a power of two, under which whole numbers meet ties.
  const auto fitting = static_cast<float>(largest / format.reach());
  const std::vector scales{fitting * 1.9F, fitting, std::exp2(std::ceil(std::log2(fitting))) * 2,
                           fitting * 0.61F, fitting / 40};
  const std::vector<double> errors = squared_errors(range, format, scales);
  const double excess = squared_excess<double>(range, largest / 3);
  test::for_each_isa([&] {
    const ErrorBounds bounds(range, format, largest);
    const std::vector<Interval> found = bounds.errors(scales);
    for (std::size_t i = 0; i < scales.size(); ++i) {
      EXPECT_LE(found[i].low, errors[i]);
      EXPECT_GE(found[i].high, errors[i]);
    }
    EXPECT_LT(found[3].high - found[3].low, widest * errors[3]);
    EXPECT_LE(bounds.excess(largest / 3).low, excess);
    EXPECT_GE(bounds.excess(largest / 3).high, excess);
  });
}

TEST(ScaleSearch, BoundsHoldTheErrorsAndAreNarrow) {
  for (const std::size_t count : {37, 1500, 25'000}) {
    for (const std::vector<double>& doubles : samples(count)) {
      const std::vector<float> floats(doubles.begin(), doubles.end());
      for (const char* name : {"e4m3fn", "e2m1", "int4", "uint5,zero=9", "nf4", "iq4-nl"}) {
        SCOPED_TRACE(std::string(name) + ", " + std::to_string(count));
        expect_bounds_hold(floats, Format::parse(name), 0.01);
      }
      expect_bounds_hold(doubles, Format::e3m2(), 0.01);
    }
  }
}

TEST(ScaleSearch, NoScaleBetweenTwoHasLessErrorThanTheirBound) {
  // Where all values agree, the error dips as far as it can.
  for (const std::vector<float>& values : {std::vector(40, 5.0F), {5, -3.3F, 0.4F, 2}}) {
    const TensorView view = values;
    const ElementRange range{view, 0, values.size()};
    const Format format = Format::integers(4, true);
    const ErrorBounds bounds(range, format, 5);
    std::vector<float> scales(200);
    for (std::size_t i = 0; i < scales.size(); ++i) scales[i] = 0.5F + static_cast<float>(i) / 200;
    const std::vector<double> errors = squared_errors(range, format, scales);
    std::size_t useful = 0;
    for (std::size_t i = 0, j = 12; j < scales.size(); ++i, ++j) {
      const double least =
          bounds.least_between(scales[i], scales[j], std::min(errors[i], errors[j]));
      EXPECT_LE(least, *std::min_element(&errors[i], &errors[j]));
      useful += least > errors[i] / 2 ? 1 : 0;
    }
    EXPECT_GT(useful, 20);
  }
}

TEST(ScaleSearch, IsTheSameOnEveryInstructionSet) {
  for (const std::size_t count : {50, 2100}) {
    const std::vector<double> values = samples(count)[1];
    for (const char* name : {"e2m1", "int4"}) {
      std::vector<float> found;
      test::for_each_isa([&] {
        found.push_back(
            choose_scale(values, name, {.method = ScaleMethod::mse}).values<float>()[0]);
      });
      EXPECT_THAT(found, testing::Each(found[0]));
    }
  }
}

}  // namespace
}  // namespace fewbits
