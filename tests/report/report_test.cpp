#include "fewbits/report.hpp"

#include <array>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "fewbits/testing.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

/// Every text is `name`.
Diagnosis diagnosis_naming(const std::string& name) {
  const Explanation explanation{.stage = name, .cause = Cause::region, .detail = name};
  const Fault fault{explanation, {explanation}, {.count = 1, .description = "in " + name}};
  const ErrorFigures figures{.max_abs = std::numeric_limits<double>::infinity(),
                             .rms = std::numeric_limits<double>::quiet_NaN()};
  const StageDiagnosis stage{.name = name,
                             .op = "matmul",
                             .inputs = {name, name},
                             .shape = {2000, 3},
                             .checked = true,
                             .verdict = Verdict::fault,
                             .fault = fault,
                             .replayed = {name, name},
                             .against_reference = figures,
                             .against_replay = figures,
                             .crossings = {.count = 1, .rows = {0}, .listed = {{}}},
                             .notes = {name}};
  return {.verdict = Verdict::fault,
          .sentence = name,
          .first_fault = fault,
          .stages = {stage},
          .dump_next = name};
}

TEST(Report, NamesStayText) {
  const Diagnosis diagnosis = diagnosis_naming("<x>\x1b\xFF{}");
  EXPECT_THAT(to_html(diagnosis), Not(HasSubstr("<x")));
  EXPECT_THAT(to_html(diagnosis), HasSubstr("&lt;x&gt;"));
  for (const std::string& report : {to_text(diagnosis), to_json(diagnosis), to_html(diagnosis)}) {
    EXPECT_EQ(report.find_first_of("\x1b\xFF"), std::string::npos);
  }
}

TEST(Report, JsonSpellsNonFiniteNumbersAndCapsLists) {
  Diagnosis diagnosis = diagnosis_naming("up");
  std::vector<std::size_t>& rows = diagnosis.stages[0].crossings.rows;
  rows.resize(1500);
  std::iota(rows.begin(), rows.end(), 0);
  const std::string json = to_json(diagnosis);
  EXPECT_THAT(json, HasSubstr(R"("max_abs": "inf")"));
  EXPECT_THAT(json, HasSubstr(R"("rms": "nan")"));
  EXPECT_THAT(json, HasSubstr(R"("row_count": 1500)"));
  EXPECT_THAT(json, HasSubstr(" 999\n"));
}

class AssertMatmul : public ::testing::Test {
 protected:
  static constexpr std::size_t kRows = 12;
  static constexpr std::size_t kDepth = 72;
  static constexpr std::size_t kColumns = 20;

  AssertMatmul() {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    for (float& value : a_) value = normal(random);
    for (float& value : b_) value = normal(random);
  }

  /// Checks a plain float32 kernel that sums the first `depth` products, last first.
  void check_kernel(std::size_t depth) {
    std::array<float, kRows * kColumns> c{};
    for (std::size_t i = 0; i < c.size(); ++i) {
      for (std::size_t k = depth; k-- > 0;) {
        c[i] += a_[i / kColumns * kDepth + k] * b_[k * kColumns + i % kColumns];
      }
    }
    testing::assert_matmul({c, {kRows, kColumns}}, TensorView(a_, {kRows, kDepth}),
                           TensorView(b_, {kDepth, kColumns}), {});
  }

 private:
  std::array<float, kRows * kDepth> a_{};
  std::array<float, kDepth * kColumns> b_{};
};

TEST(Assertions, ReadIntegersOfADeclaredWidthAsCodes) {
  // 1, 2, 3, 4 and 7, 10, 15, 22 in fp16.
  const std::vector<std::uint16_t> a{0x3C00, 0x4000, 0x4200, 0x4400};
  std::vector<std::uint16_t> square{0x4700, 0x4900, 0x4B80, 0x4D80};
  const auto check = [&] {
    testing::assert_matmul({square, {2, 2}}, TensorView(a, {2, 2}), TensorView(a, {2, 2}),
                           {.operands = "fp16", .output = "fp16"});
  };
  EXPECT_NO_THROW(check());
  square[3] += 200;
  EXPECT_THROW(check(), testing::AssertionError);
}

TEST(Assertions, TakeACaseAndNameTheCallersLine) {
  const std::vector<float> x{-1, 2, -3, 4};
  const Tensor given = Tensor::copy_of(TensorView(x, {4}));
  Case input{.tensors = {{"x", given}},
             .stages = {{.name = "y", .op = "cast", .inputs = {"x"}, .actual = given}}};
  EXPECT_NO_THROW(testing::assert_rounding(input));
  input.stages[0].op = "relu";
  EXPECT_THAT([&] { testing::assert_rounding(input); },
              ::testing::ThrowsMessage<testing::AssertionError>(HasSubstr("report_test.cpp:")));
  EXPECT_EQ(::testing::PrintToString(diagnose(input).verdict), "fault");
}

TEST_F(AssertMatmul, PassesAnotherOrderOfSummation) { EXPECT_NO_THROW(check_kernel(kDepth)); }

TEST_F(AssertMatmul, FailsWithTheDiagnosis) {
  EXPECT_THAT([&] { check_kernel(64); },
              ::testing::ThrowsMessage<testing::AssertionError>(
                  StartsWith("matmul: the last 8 of 72 products are missing")));
}

}  // namespace
}  // namespace fewbits
