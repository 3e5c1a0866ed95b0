#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "core/isa.hpp"
#include "fewbits/matmul.hpp"
#include "measure/product.hpp"
#include "products.hpp"
#include "support/runtime.hpp"

namespace fewbits::test::products {
namespace {

void expect_definition(const std::vector<float>& a, const std::vector<float>& b, Size size,
                       const MatmulOptions& options) {
  SCOPED_TRACE(testing::Message() << size.m << 'x' << size.k << 'x' << size.n << ' '
                                  << options.operands.a.to_string() << ' '
                                  << options.operands.b.to_string() << ' '
                                  << options.accumulate.to_string());
  const auto product = [&] {
    return matmul(TensorView(a, {size.m, size.k}), TensorView(b, {size.k, size.n}), options);
  };
  const Bits expected = by_definition(product);
  for_each_isa([&] {
    if (detail::active_isa() != detail::Isa::scalar) {
      ASSERT_EQ(bits_of(product()), expected);
    }
  });
}

TEST(Chain, Fp32IsOneFmaPerProductOnEveryInstructionSetAndThreadCount) {
  for (const auto& [m, k, n] : {Size{1, 300, 130}, Size{775, 9, 3}, Size{14, 293, 590}}) {
    const std::vector<float> a = random_values(m * k, -8, 8, 1);
    const std::vector<float> b = random_values(k * n, -8, 8, 2);
    Bits expected;
    for (std::size_t i = 0; i < m * n; ++i) {
      const float* row = &a[i / n * k];
      const float* column = &b[i % n];
      float sum = 0;
      for (std::size_t step = 0; step < k; ++step) sum = fmaf(row[step], column[step * n], sum);
      expected.push_back(std::bit_cast<std::uint32_t>(sum));
    }
    const TensorView left(a, {m, k});
    const TensorView right(b, {k, n});
    for_each_isa(
        [&] { for_each_thread_count([&] { EXPECT_EQ(bits_of(matmul(left, right)), expected); }); });
  }
}

TEST(Chain, KernelsEqualTheDefinition) {
  const std::vector<OperandTypes> operands{"fp16",
                                           "bf16",
                                           "tf32",
                                           "e4m3fn",
                                           "e5m2",
                                           "f143@2^-2",
                                           "f152",
                                           "e2m1",
                                           "e3m4,subnormals=off",
                                           "e4m3fn@auto-row",
                                           "mxfp4",
                                           "mxint8",
                                           "nvfp4",
                                           {"fp32", "e4m3fn"},
                                           {"bf16", "e2m3"}};
  const std::vector<Accumulator> accumulators{"fp32",
                                              "fp16/32",
                                              "fp16/5",
                                              "fp32,promote=50,split_k=2",
                                              "bf16/6,rounding=toward-zero",
                                              "fp16/16,split_k=3",
                                              "fp16/8,rounding=stochastic,seed=4,split_k=2"};
  std::mt19937 random(3);
  for (const OperandTypes& types : operands) {
    for (const Accumulator& accumulator : accumulators) {
      for (const std::size_t m : {std::size_t{1}, std::size_t{2 + random() % 16}}) {
        const Size size{m, 1 + random() % (random() % 4 == 0 ? 700 : 90), 1 + random() % 140};
        expect_definition(random_values(m * size.k, -12, 5, random()),
                          random_values(size.k * size.n, -12, 5, random()), size,
                          {.operands = types, .accumulate = accumulator});
      }
    }
  }
}

// Shortcuts for narrow operands must step aside wherever float32's own range shows.
TEST(Chain, SubnormalsAndOverflowEqualTheDefinition) {
  for (const Size size : {Size{1, 35, 64}, Size{7, 35, 70}}) {
    for (const int a_exponent : {-128, -100, -62, 0, 126}) {
      for (const int b_exponent : {-128, -62, -4, 60}) {
        const auto a = random_values(size.m * size.k, a_exponent - 2, a_exponent + 1, 1);
        const auto b = random_values(size.k * size.n, b_exponent - 2, b_exponent + 1, 2);
        for (const char* type : {"bf16", "e4m3fn", "e4m3fn,bias=60"}) {
          expect_definition(a, b, size, {.operands = {"bf16", type}});
        }
      }
    }
    const std::vector<float> zeros(size.k * size.n, -0.0F);
    const auto a = random_values(size.m * size.k, -20, -20, 1);
    for (const float first : {0x1p-140F, -0.0F}) {
      const std::vector<float> c{first};
      expect_definition(a, zeros, size, {.c = c, .operands = "e4m3fn"});
    }
  }
}

TEST(Chain, InfinitiesAndNansEqualTheDefinition) {
  using Limits = std::numeric_limits<float>;
  for (const Size size : {Size{1, 21, 64}, Size{8, 21, 70}}) {
    auto a = random_values(size.m * size.k, 0, 9, 5);
    auto b = random_values(size.k * size.n, 0, 9, 6);
    b[3] = b[size.n + 9] = Limits::infinity();
    b[2 * size.n + 9] = -Limits::infinity();
    b[size.n + 20] = -Limits::quiet_NaN();
    if (size.m > 1) a[size.k + 20] = -Limits::infinity();
    for (const char* type : {"fp16", "bf16", "e5m2,overflow=ieee", "e4m3fn", "f143"}) {
      for (const char* accumulator : {"fp32", "fp16/4"}) {
        expect_definition(a, b, size, {.operands = type, .accumulate = accumulator});
      }
    }
  }
}

// Rows of an odd length begin within a counter's four draws, and some leave the normal range.
TEST(Chain, StochasticSumsEqualTheDefinition) {
  constexpr Size kSize{7, 40, 591};
  for (const int exponent : {-9, 0, 7}) {
    const auto a = random_values(kSize.m * kSize.k, exponent - 1, exponent, 1);
    const auto b = random_values(kSize.k * kSize.n, 6, 7, 2);
    for (const char* type : {"fp16", "e4m3fn@auto-row"}) {
      for (const std::string sums : {"fp16/16", "bf16/7", "e5m2/8"}) {
        expect_definition(
            a, b, kSize,
            {.operands = type, .accumulate = sums + ",rounding=stochastic,seed=12345678901234567"});
      }
    }
  }
}

// Enough rows for whole bands, and a k that takes several blocks and ends within a piece.
TEST(Chain, FoldedPiecesEqualTheDefinition) {
  const std::vector<OperandTypes> operands{"mxfp4",
                                           "nvfp4",
                                           {"nvfp4", "nvfp4,block=16x16"},
                                           {"mxfp4", "nvfp4"},
                                           {"e2m1", "int4,group=128"},
                                           "int4,group=48",
                                           {"e2m1,group=64", "uint4,group=32"},
                                           "mxfp8-e4m3",
                                           {"e4m3fn,group=128", "e4m3fn,block=128x128"},
                                           {"bf16", "int8,group=18"}};
  for (const OperandTypes& types : operands) {
    for (const Size size : {Size{17, 613, 70}, Size{1, 64, 130}, Size{13, 35, 590}}) {
      auto a = random_values(size.m * size.k, -3, 2, 1);
      auto b = random_values(size.k * size.n, -70, -64, 2);
      // The sums that are largest, and a piece of zeros.
      std::fill_n(a.begin(), size.k, -6.0F);
      std::fill_n(a.end() - 32, 32, -0.0F);
      for (std::size_t k = 0; k < size.k; ++k) b[k * size.n] = 0x1.8p-60F;
      expect_definition(a, b, size, {.operands = types});
    }
  }
}

TEST(Chain, IgnoresTheCallersFloatFlags) {
  const auto a = random_values(40, -70, -68, 7);
  const auto product = [&] { return bits_of(matmul(TensorView(a), TensorView(a))); };
  const Bits expected = product();
  ASSERT_EQ(std::fpclassify(std::bit_cast<float>(expected[0])), FP_SUBNORMAL);
  with_hostile_float_flags([&] { EXPECT_EQ(product(), expected); });
}

TEST(Product64, IsOneFmaPerProduct) {
  for (const auto& [m, k, n] : {Size{1, 1, 1}, Size{390, 5, 7}, Size{8, 263, 270}}) {
    const std::vector<float> narrow = random_values(m * k, -8, 8, 1);
    std::vector<double> wide;
    for (const float value : random_values(n * k, -8, 8, 2)) wide.push_back(value / 3.0);
    std::vector<double> expected(m * n);
    for (std::size_t i = 0; i < m * n; ++i) {
      const float* row = &narrow[i / n * k];
      const double* column = &wide[i % n * k];
      for (std::size_t step = 0; step < k; ++step) {
        expected[i] = fma(row[step], column[step], expected[i]);
      }
    }
    const detail::MatrixRef<float> a{narrow.data(), m, k};
    const auto b = detail::MatrixRef<double>{wide.data(), n, k}.transposed();
    std::vector<double> actual(m * n);
    for_each_isa([&] {
      detail::product64(a, b, actual.data());
      EXPECT_EQ(actual, expected);
    });
  }
}

}  // namespace
}  // namespace fewbits::test::products
