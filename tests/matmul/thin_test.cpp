// Products with few rows or few columns, which take their own ways to the same bits.

#include <cmath>
#include <limits>
#include <vector>

#include "fewbits/cast.hpp"
#include "fewbits/matmul.hpp"
#include "products.hpp"
#include "support/runtime.hpp"
#include "tensor/layout.hpp"

namespace fewbits::test::products {
namespace {

// The definition casts a plain copy of b first.
void expect_as_if_cast_first(const TensorView& a, const TensorView& b,
                             const MatmulOptions& options) {
  SCOPED_TRACE(testing::Message() << a.shape[0] << " rows, " << b.type.to_string() << " as "
                                  << options.operands.b.to_string() << ", "
                                  << options.accumulate.to_string());
  const Bits expected =
      by_definition([&] { return matmul(a, TensorView(Tensor::copy_of(b)), options); });
  for_each_isa([&] {
    if (detail::active_isa() == detail::Isa::scalar) return;
    ASSERT_EQ(bits_of(matmul(a, b, options)), expected);
  });
}

Tensor held_as(const Format& format, const std::vector<float>& values, const Shape& shape) {
  Tensor held(ElementType::coded(format), shape);
  quantize(TensorView(values, shape), held, NumberType(format));
  return held;
}

TEST(Thin, EachLayoutSourceAndTypeEqualsACastFirst) {
  constexpr std::size_t kDepth = 75;
  constexpr std::size_t kWidth = 83;
  const auto values = random_values(kDepth * kWidth, -14, 2, 1);
  const auto rows = random_values(13 * kDepth, -4, 2, 2);
  for (const Format& source : {Format::fp32(), Format::bf16(), Format::fp16()}) {
    const Tensor by_rows = held_as(source, values, {kDepth, kWidth});
    const Tensor by_columns = held_as(source, values, {kWidth, kDepth}).transposed();
    for (const char* type : {"fp32", "bf16", "fp16", "tf32", "e4m3fn", "e5m2@0.3", "e4m3fnuz@auto",
                             "e2m1@auto-row", "e4m3fn@auto-row,scale_rule=rceil", "int8@auto",
                             "int4@auto-row", "e2m1@0.25", "mxfp8-e4m3", "bf16,rounding=up"}) {
      for (const std::size_t m : {1, 5}) {
        for (const Tensor& b : {by_rows, by_columns}) {
          expect_as_if_cast_first(TensorView(rows.data(), ElementType::of<float>(), {m, kDepth}), b,
                                  {.operands = type});
        }
      }
    }
  }
}

TEST(Thin, EveryAccumulatorEqualsACastFirst) {
  const auto values = random_values(300 * 40, -14, 2, 1);
  const auto rows = random_values(2 * 290, -4, 2, 2);
  // Part of a larger matrix.
  const TensorView b = detail::slice(TensorView(values, {40, 300}), 1, 3, 293).transposed();
  for (const std::size_t m : {1, 2}) {
    const TensorView a(rows.data(), ElementType::of<float>(), {m, 290});
    for (const char* sums : {"h100", "mi300", "rdna3", "fp16/16", "fp32,promote=50,split_k=3"}) {
      expect_as_if_cast_first(a, b, {.operands = "fp16", .accumulate = sums});
    }
    for (const char* sums : {"h100,promote=128", "ipu", "exact"}) {
      expect_as_if_cast_first(a, b, {.operands = "e4m3fn@auto-row", .accumulate = sums});
    }
    expect_as_if_cast_first(a, b, {.operands = {"mxfp4", "e4m3fn@auto"}});
  }
}

// One value in each column, so that the result is the cast itself, with the sign of a zero.
TEST(Thin, RoundsEveryTieAndItsNeighbours) {
  std::vector<float> values;
  for (int exponent = -28; exponent < 2; ++exponent) {
    for (int bit = 0; bit < 12; ++bit) {
      for (const float odd : {1.0F, 3.0F, -1.0F, -3.0F}) {
        const float tie =
            std::ldexp(std::copysign(1.0F, odd) + std::ldexp(odd, -bit - 2), exponent);
        values.insert(values.end(), {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, 2 * tie)});
      }
    }
  }
  const std::size_t count = values.size();
  values.resize(8 * count, -0.0F);
  const std::vector<float> ones(8, 1);
  const std::vector<float> start{-0.0F};
  for (const char* type : {"bf16", "fp16", "e5m2", "e4m3fn", "e4m3fnuz", "e2m1", "int8@2^-4"}) {
    MatmulOptions options{.operands = {"fp32", type}};
    if (options.operands.b.is_unscaled()) options.c = start;
    expect_as_if_cast_first(TensorView(ones, {1, 8}), TensorView(values, {8, count}), options);
  }
}

TEST(Thin, ColumnsAPowerOfTwoApartEqualACastFirst) {
  const auto values = random_values(33 * 2048, -6, 2, 1);
  const auto row = random_values(2 * 1400, -4, 2, 2);
  for (const Format& source : {Format::fp32(), Format::bf16()}) {
    const Tensor whole = held_as(source, values, {33, 2048});
    for (const std::size_t m : {1, 2}) {
      expect_as_if_cast_first(TensorView(row.data(), ElementType::of<float>(), {m, 1400}),
                              detail::slice(TensorView(whole), 1, 0, 1400).transposed(),
                              {.operands = "e4m3fn@auto"});
    }
  }
}

TEST(Thin, ThreadsShareNoColumn) {
  const auto values = random_values(64 * 2000, -6, 2, 1);
  const auto rows = random_values(32 * 2000, -4, 2, 2);
  for_each_thread_count([&] {
    expect_as_if_cast_first(TensorView(rows, {32, 2000}),
                            TensorView(values, {64, 2000}).transposed(),
                            {.operands = "e4m3fn@auto-row"});
  });
}

TEST(Thin, AChangedWeightNeverMeetsAnOldScale) {
  using Limits = std::numeric_limits<float>;
  const auto row = random_values(64, -2, 2, 2);
  for (const char* type : {"e4m3fn@auto", "e5m2@auto-row", "e4m3fn", "fp16", "bf16"}) {
    auto values = random_values(48 * 64, -6, 0, 1);
    for (const float changed : {1.0F, 1.0F, 3.0F, 3.0F, 3.0F, 0.1F, 470.0F, 470.0F, 65520.0F, 1e38F,
                                Limits::infinity(), Limits::quiet_NaN(), 2.0F}) {
      values[777] = changed;
      expect_as_if_cast_first(TensorView(row, {1, 64}), TensorView(values, {48, 64}).transposed(),
                              {.operands = type});
    }
  }
}

TEST(Thin, FewColumnsEqualThoseOfAWideProduct) {
  constexpr std::size_t kHeight = 70;
  constexpr std::size_t kDepth = 100;
  constexpr std::size_t kWide = 40;
  const auto left = random_values(kHeight * kDepth, -6, 2, 1);
  const auto right = random_values(kDepth * kWide, -6, 2, 2);
  const auto bias = random_values(kHeight, -2, 2, 3);
  const TensorView a(left, {kHeight, kDepth});
  const TensorView b(right, {kDepth, kWide});
  for (MatmulOptions options : std::vector<MatmulOptions>{
           {.operands = {"bf16", "e5m2"}, .output = "fp16"},
           {.operands = {"e4m3fn@auto-row", "e5m2@0.3"}, .accumulate = "h100,promote=64"},
           {.operands = {"e5m2fnuz", "e4m3fnuz"}, .accumulate = "mi300"},
           {.operands = {"mxfp8-e5m2", "mxfp4"}, .accumulate = "b200"},
           {.operands = {"nvfp4", "mxfp4"}},
           {.operands = {"nvfp4", "mxfp4"}, .accumulate = "exact"},
           {.operands = {"int4,block=16x32", "bf16"}},
           {.operands = "fp16", .accumulate = "fp16/16,split_k=2"}}) {
    options.bias = TensorView(bias, {kHeight, 1});
    const Tensor wide = matmul(a, b, options);
    for_each_isa([&] {
      for (const std::size_t n : {1, 3, 15}) {
        EXPECT_EQ(bits_of(matmul(a, detail::slice(b, 1, 0, n), options)),
                  bits_of(Tensor::copy_of(detail::slice(wide, 1, 0, n))));
      }
    });
  }
}

TEST(Thin, TransposedCodesOfEachWidthAreLaidOut) {
  constexpr std::size_t kLong = 530;
  constexpr std::size_t kShort = 101;
  const auto values = random_values(kLong * kShort, -6, 2, 1);
  const auto other = random_values(33 * kLong, -6, 2, 2);
  for (const char* type : {"e4m3fn", "bf16", "fp32"}) {
    expect_as_if_cast_first(TensorView(other, {33, kLong}),
                            TensorView(values, {kShort, kLong}).transposed(), {.operands = type});
    expect_as_if_cast_first(TensorView(values, {kLong, kShort}).transposed(),
                            TensorView(other, {kLong, 33}), {.operands = type});
  }
}

}  // namespace
}  // namespace fewbits::test::products
