#include "fewbits/compare.hpp"

#include <cmath>
#include <functional>
#include <limits>
#include <random>
#include <vector>

#include "measure/pattern.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Kind = Pattern::Kind;
using Marks = std::function<bool(std::size_t, std::size_t)>;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

TEST(Compare, ReadsIntegersAsTheCodesOfADeclaredFormat) {
  const std::vector<std::uint16_t> actual{0x3C00 + 200, 0xC000};
  const std::vector<std::int16_t> codes{0x3C00, -0x4000};
  const std::vector<float> values{1, -2};
  for (const TensorView& reference : {TensorView(codes), TensorView(values)}) {
    const Comparison result = compare(actual, reference, {.format = Format::fp16()});
    EXPECT_EQ(result.ulp.max, 200);
    EXPECT_EQ(result.figures.max_abs, 200.0 / 1024);
  }
}

TEST(Compare, FiguresOfAWorkedExample) {
  const std::vector<float> actual{3, 4, 1, 0, 0, 0};
  const std::vector<float> reference{3, 4, 0, 1, 0, 0};
  const ErrorFigures figures = compare({actual, {3, 2}}, {reference, {3, 2}}).figures;
  EXPECT_EQ(figures.max_abs, 1);
  EXPECT_DOUBLE_EQ(figures.rms, std::sqrt(2.0 / 6));
  EXPECT_EQ(figures.outside_tolerance, 2U);
  EXPECT_THAT(figures.mismatch_rows, ElementsAre(1));
  EXPECT_DOUBLE_EQ(figures.cosine, 25.0 / 26);
  EXPECT_EQ(figures.min_row_cosine, 0);
}

TEST(Compare, NonFiniteValuesFailAndLeaveTheSumsAlone) {
  const std::vector<float> actual{kNan, kInf, kInf, 1, kNan, 2};
  const std::vector<float> reference{1, kInf, 1, kInf, kNan, 2};
  const Comparison result = compare(actual, reference);
  EXPECT_TRUE(std::isnan(result.figures.max_abs));
  EXPECT_EQ(result.figures.outside_tolerance, 4U);
  EXPECT_EQ(result.different, 3U);
  EXPECT_EQ(result.figures.nan_count, 2U);
  EXPECT_EQ(result.figures.inf_count, 2U);
  EXPECT_EQ(result.figures.rms, 0);
  EXPECT_EQ(result.factor, 1);
}

TEST(Compare, SquaresOfHugeAndTinyValuesStayInRange) {
  for (const double size : {1e-300, 1e300}) {
    const std::vector<double> actual{6 * size, 8 * size};
    const std::vector<double> reference{3 * size, 4 * size};
    const Comparison result = compare(actual, reference);
    EXPECT_NEAR(result.figures.rms / size, 5 / std::sqrt(2.0), 1e-14);
    EXPECT_DOUBLE_EQ(result.figures.cosine, 1);
    EXPECT_DOUBLE_EQ(result.factor, 2);
  }
}

TEST(Compare, StepsAreCountedAcrossZeroAndAcrossBinades) {
  // In e4m3fn, -2^-9 and 2^-9 are two steps apart, and 1.75, 1.875, 2, 2.25 are neighbours.
  const std::vector<float> actual{-0x1p-9F, 1.75F, 0.0F, 1};
  const std::vector<float> reference{0x1p-9F, 2.25F, -0.0F, 1.0625F};
  const UlpDistance ulp = compare(actual, reference, {.format = Format::e4m3fn()}).ulp;
  EXPECT_EQ(ulp.max, 3);
  EXPECT_EQ(ulp.mean, (2 + 3 + 0 + 0.5) / 4);
  EXPECT_THAT(ulp.histogram, ElementsAre(2, 0, 1, 1));
}

TEST(Compare, NeitherThreadsNorFloatFlagsChangeABit) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(0, 0x1p-126F);
  std::vector<float> actual(150'000);
  std::vector<float> reference(actual.size());
  for (auto* values : {&actual, &reference}) {
    for (float& value : *values) value = normal(random);
  }
  const auto figures = [&] {
    const Comparison result = compare({actual, {1500, 100}}, {reference, {1500, 100}});
    return std::vector{result.figures.rms, result.figures.cosine, result.ulp.mean, result.factor};
  };
  const std::vector<double> expected = figures();
  test::for_each_thread_count([&] { EXPECT_EQ(figures(), expected); });
  test::with_hostile_float_flags([&] { EXPECT_EQ(figures(), expected); });
}

TEST(Compare, RefusesOtherShapesAndBadTolerances) {
  const std::vector<float> values(6);
  EXPECT_THAT(test::error_of([&] { compare({values, {2, 3}}, {values, {3, 2}}); }),
              HasSubstr("[2, 3] and the reference [3, 2]"));
  EXPECT_THAT(test::error_of([&] { compare(values, values, {.tolerance = {.absolute = -1}}); }),
              HasSubstr("not negative"));
}

Pattern pattern_of(const Marks& marks) {
  constexpr std::size_t kRows = 64;
  constexpr std::size_t kColumns = 100;
  std::vector<std::uint8_t> marked(kRows * kColumns);
  for (std::size_t i = 0; i < marked.size(); ++i) {
    marked[i] = marks(i / kColumns, i % kColumns) ? 1 : 0;
  }
  return detail::find_pattern(marked, kColumns);
}

TEST(Pattern, IsNamed) {
  struct Example {
    Marks marks;
    Kind kind;
    const char* description;
  };
  std::mt19937 random(1);
  const auto chance = [&](unsigned percent) { return random() % 100 < percent; };
  const std::vector<Example> examples{
      {[](auto, auto) { return false; }, Kind::none, "no element"},
      {[](auto, auto) { return true; }, Kind::everywhere, "every element"},
      {[&](auto, auto) { return chance(90); }, Kind::everywhere, "of 6400 elements, all over"},
      {[&](auto, auto) { return chance(1); }, Kind::scattered, "scattered elements of 6400"},
      {[&](auto, auto) { return chance(30); }, Kind::scattered, "scattered elements of 6400"},
      {[](auto r, auto c) { return r == 3 && c == 7; }, Kind::elements, "1 element at [3, 7]"},
      {[](auto r, auto) { return r == 63; }, Kind::rows, "the last row (63)"},
      {[&](auto r, auto) { return (r == 5 || r == 40) && chance(10); }, Kind::rows,
       "2 of 64 rows (5, 40)"},
      {[](auto r, auto) { return r / 8 == 1 || r / 8 == 5; }, Kind::rows,
       "16 of 64 rows (8-15, 40-47)"},
      {[&](auto, auto c) { return c >= 96 && chance(90); }, Kind::columns,
       "the last 4 columns (96-99)"},
      {[](auto, auto c) { return c % 4 == 3; }, Kind::columns, "one column in 4 (3, 7, ... 99)"},
      {[](auto r, auto c) { return r == 63 && c >= 92; }, Kind::tiles,
       "the 1 x 8 tile in the last row (63) and the last 8 columns (92-99)"},
      {[&](auto r, auto c) { return r / 16 == 1 && c / 32 == 0 && chance(90); }, Kind::tiles,
       "the 16 x 32 tile in rows 16-31 and columns 0-31"},
      {[](auto r, auto c) { return r / 16 == c / 32; }, Kind::tiles,
       "4 tiles of 16 x 32, starting at [0, 0], [16, 32], [32, 64], [48, 96]"},
  };
  for (const Example& example : examples) {
    const Pattern pattern = pattern_of(example.marks);
    EXPECT_THAT(pattern.description, HasSubstr(example.description));
    EXPECT_EQ(pattern.kind, example.kind) << example.description;
  }
}

TEST(Pattern, LongListsAreCutWithTheirCount) {
  const std::vector<std::size_t> indices{0, 1, 2, 5, 7, 8, 11};
  EXPECT_EQ(detail::runs_text(indices), "0-2, 5, 7-8, 11");
  EXPECT_EQ(detail::runs_text(indices, 2), "0-2, 5 and 3 more");
}

}  // namespace
}  // namespace fewbits
