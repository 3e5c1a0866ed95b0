#include "matmul/roundings.hpp"

#include <fmt/format.h>

#include "support/runtime.hpp"

namespace fewbits::detail {
namespace {

std::string described(const char* accumulator, const char* operands) {
  const Format format = Format::parse(operands);
  const AccumulatorRoundings roundings = roundings_of(accumulator, format, format);
  std::string text = roundings.term_bits ? fmt::format("cut {}; ", *roundings.term_bits) : "";
  for (const SumRounding& sum : roundings.sums) {
    text += fmt::format("{}{} / {}; ", sum.joins_pieces ? "join " : "", sum.type.to_string(),
                        sum.every);
  }
  return text;
}

// The figures are those of the table in docs/accumulators.md.
TEST(Roundings, DescribeEachKindOfAccumulator) {
  EXPECT_EQ(described("exact", "fp16"), "");
  EXPECT_EQ(described("fp32", "fp16"), "fp32 / 1; ");
  EXPECT_EQ(described("ipu,rounding=up", "f143"), "fp32 / 1; fp16,rounding=up / 32; ");
  EXPECT_EQ(described("a100,partials=fp16", "fp16"), "cut 24; fp16 / 8; ");
  EXPECT_EQ(described("h100,promote=128", "e4m3fn"),
            "cut 13; join fp32 / 128; e8m13,rounding=toward-zero / 32; ");
  EXPECT_EQ(described("h100-mma-sync", "e5m2"),
            "cut 25; fp32,rounding=toward-zero / 16; fp32 / 32; ");
  EXPECT_EQ(described("mi300", "bf16"), "cut 24; fp32 / 8; ");
  EXPECT_EQ(described("rdna3", "fp16"), "cut 24; e8m23,subnormals=off / 2; ");
}

}  // namespace
}  // namespace fewbits::detail
