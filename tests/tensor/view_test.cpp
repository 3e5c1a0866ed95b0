#include <vector>

#include "fewbits/cast.hpp"
#include "fewbits/compare.hpp"
#include "fewbits/matmul.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using testing::HasSubstr;

TEST(View, WrongStridesAreRefusedWhereverTheyAreRead) {
  std::vector<float> values(6);
  std::vector<float> results(6);
  const TensorView plain(values, {2, 3});
  for (const auto& [strides, cause] :
       std::vector<std::pair<std::vector<std::ptrdiff_t>, const char*>>{
           {{12}, "2 axes has 1 strides"}, {{12, 4, 4}, "has 3 strides"}, {{3, 1}, "in bytes"}}) {
    MutableView wrong(results, {2, 3});
    wrong.strides = strides;
    const auto refusal = testing::ThrowsMessage<Error>(HasSubstr(cause));
    EXPECT_THAT([&] { matmul(TensorView(wrong), plain.transposed()); }, refusal);
    EXPECT_THAT([&] { quantize(wrong, {values, {2, 3}}, "mxfp4"); }, refusal);
    EXPECT_THAT([&] { quantize(plain, wrong, "fp16"); }, refusal);
    EXPECT_THAT([&] { compare(wrong, plain); }, refusal);
    EXPECT_THAT([&] { Tensor::copy_of(wrong); }, refusal);
  }
}

#if defined(__FLT16_MANT_DIG__) && defined(__x86_64__)
TEST(View, TakesTheCompilersHalfFloats) {
  const std::vector<_Float16> halves{static_cast<_Float16>(1.5F), static_cast<_Float16>(-0.25F)};
  EXPECT_EQ(TensorView(halves).type, ElementType::coded(Format::fp16()));
  EXPECT_EQ(matmul(TensorView(halves), TensorView(halves)).values<float>()[0], 2.3125F);
}
#endif

}  // namespace
}  // namespace fewbits
