// The back end's product against the CPU library's, bit for bit.

#include <limits>

#include "cuda/support.hpp"
#include "support/runtime.hpp"

namespace fewbits::test {
namespace {

using testing::HasSubstr;

void expect_same_product(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  SCOPED_TRACE(options.operands.a.to_string() + " by " + options.operands.b.to_string() + " on " +
               options.accumulate.to_string() + " to " + options.output.to_string());
  MatmulOptions gpu = options;
  std::vector<Tensor> held;
  if (gpu.c) gpu.c = held.emplace_back(on_gpu(*gpu.c));
  if (gpu.bias) gpu.bias = held.emplace_back(on_gpu(*gpu.bias));
  EXPECT_TRUE(same_bits(cuda::matmul({}, on_gpu(a), on_gpu(b), gpu), matmul(a, b, options)));
}

TEST(GpuMatmul, EveryDeviceAndWayToCutK) {
  const Tensor a = random_floats({5, 203}, 1, -8, 2);
  const Tensor b = random_floats({203, 7}, 2, -8, 2);
  a.values<float>()[3] = std::numeric_limits<float>::infinity();
  b.values<float>()[8] = -std::numeric_limits<float>::quiet_NaN();
  const Tensor c = random_floats({5, 7}, 3, -4, 4);
  const Tensor bias = stored_as(Format::bf16(), random_floats({7}, 4));
  for (const auto& [device, operands] :
       std::vector<std::pair<std::string, const char*>>{{"fp32", "fp32"},
                                                        {"v100", "fp16"},
                                                        {"a100", "tf32"},
                                                        {"a100,partials=fp16", "fp16"},
                                                        {"ada", "e5m2"},
                                                        {"h100", "bf16"},
                                                        {"h100", "e4m3fn"},
                                                        {"h100-mma-sync", "e4m3fn"},
                                                        {"b200-mma-sync,partials=fp16", "e5m2"},
                                                        {"b200", "e4m3fn"},
                                                        {"mi300", "fp16"},
                                                        {"rdna3", "bf16"},
                                                        {"mi300", "f143"}}) {
    for (const char* cuts : {"", ",promote=64", ",split_k=3", ",promote=32,split_k=2",
                             ",split_k=5,tile=32,reduce=folded",
                             ",promote=64,split_k=4,tile=32,cut=interleaved,reduce=folded"}) {
      expect_same_product(a, b, {.operands = operands, .accumulate = device + cuts});
      expect_same_product(
          a, b, {.c = c, .bias = bias, .operands = operands, .accumulate = device + cuts});
    }
  }
}

TEST(GpuMatmul, ScalesAndOutputs) {
  const Tensor a = random_floats({2, 5, 100}, 5, -6, 6);
  const Tensor b = random_floats({100, 35}, 6, -6, 6);
  const Tensor bias = random_floats({35}, 7);
  for (const OperandTypes& operands :
       std::vector<OperandTypes>{{"e4m3fn@0.3", "e5m2@2^-3"},
                                 "e4m3fn@auto",
                                 "e4m3fn@auto-row",
                                 "mxfp4",
                                 {"mxfp8-e5m2", "mxfp4"},
                                 "nvfp4",
                                 {"nvfp4", "mxfp8-e4m3"},
                                 {"mxfp6-e2m3", "e4m3fn@0.7"},
                                 {"e4m3fn@auto-row", "mxfp4"},
                                 "e4m3fn,rounding=stochastic,seed=1"}) {
    for (const char* accumulate : {"fp32", "b200", "b200,split_k=2,promote=64",
                                   "b200,split_k=3,cut=interleaved", "b200,promote=48"}) {
      expect_same_product(a, b, {.bias = bias, .operands = operands, .accumulate = accumulate});
    }
  }
  expect_same_product(a, b, {.c = bias, .operands = "mxfp4", .accumulate = "b200"});
  for (const char* operands : {"mxint8", "int8@auto-row", "int4,group=32", "nvfp4,block=16x16"}) {
    expect_same_product(a, b, {.operands = operands});
  }
  a.values<float>()[0] = std::numeric_limits<float>::quiet_NaN();
  for (const char* output : {"fp16", "e4m3fn,overflow=ieee", "e5m2@100", "e4m3fn@auto", "mxfp4",
                             "bf16,rounding=stochastic,seed=2"}) {
    expect_same_product(a, b, {.operands = "fp16", .accumulate = "h100", .output = output});
  }
  EXPECT_THAT(error_of([&] { cuda::matmul({}, on_gpu(a), on_gpu(b), {.output = "e2m1"}); }),
              HasSubstr("is NaN"));
}

TEST(GpuMatmul, KeepsInfinitiesAndSeparatesDrawsAsTheCpuDoes) {
  const Tensor a = stored_as(Format::e5m2(), random_floats({3, 40}, 20));
  const Tensor b = random_floats({40, 3}, 21);
  a.data[5] = std::byte{0x7C};  // Inf
  for (const char* type : {"e5m2", "e5m2@auto", "e5m2,rounding=stochastic,seed=1"}) {
    expect_same_product(a, b, {.operands = type, .output = type});
    expect_same_product(a, b, {.operands = type});
  }
  EXPECT_THAT(error_of([&] { cuda::matmul({}, on_gpu(a), on_gpu(b), {.operands = "e2m1@auto"}); }),
              HasSubstr("[0, 5] is inf"));
}

TEST(GpuMatmul, ShapesOfNumpy) {
  for (const auto& [a, b] : std::vector<std::pair<Shape, Shape>>{{{70}, {70}},
                                                                 {{70}, {2, 70, 3}},
                                                                 {{2, 3, 70}, {70}},
                                                                 {{2, 1, 3, 70}, {4, 70, 2}},
                                                                 {{3, 1}, {1, 4}},
                                                                 {{3, 0}, {0, 4}},
                                                                 {{0, 5}, {5, 4}}}) {
    SCOPED_TRACE(detail::shape_text(a) + detail::shape_text(b));
    const Tensor addend = random_floats({}, 8);
    const Tensor left = random_floats(a, 9);
    const Tensor right = random_floats(b, 10);
    expect_same_product(left, right, {.c = addend, .operands = "fp16", .accumulate = "h100"});
    for (const char* operands : {"mxfp4", "nvfp4", "e4m3fn@auto-row", "e4m3fn@auto"}) {
      expect_same_product(left, right,
                          {.bias = addend, .operands = operands, .accumulate = "b200"});
    }
  }
}

TEST(GpuMatmul, TakesCodesAsTheyAre) {
  const auto tiled = [](const Shape& shape, const Shape& scales, const Shape& block) {
    const Tensor codes = stored_as(Format::e4m3fn(), random_floats(shape, 11));
    const Tensor factors = random_floats(scales, 12);
    for (float& factor : factors.values<float>()) factor = std::fabs(factor);
    return std::pair{
        Quantized(codes, "e4m3fn", factors, {.block = block}),
        cuda::Quantized{
            .codes = on_gpu(codes), .type = "e4m3fn", .scales = on_gpu(factors), .block = block}};
  };
  const auto [a, gpu_a] = tiled({3, 300}, {3, 3}, {1, 128});
  const auto [b, gpu_b] = tiled({300, 130}, {3, 2}, {128, 128});
  const MatmulOptions options{.accumulate = "h100"};
  EXPECT_TRUE(same_bits(cuda::matmul({}, gpu_a, gpu_b, options), matmul(a, b, options)));
}

TEST(GpuMatmul, RefusesWhatItLacks) {
  const Tensor a = on_gpu(random_floats({4, 4}, 13));
  const auto error = [&](const MatmulOptions& options) {
    return error_of([&] { cuda::matmul({}, a, a, options); });
  };
  for (const char* accumulate : {"exact", "fp16/16", "ipu"}) {
    EXPECT_THAT(error({.operands = "fp16", .accumulate = accumulate}), HasSubstr("on the CPU"));
  }
  EXPECT_THAT(error({.accumulate = "h100"}), HasSubstr("h100 takes no fp32 operands"));
  EXPECT_THAT(error({.c = a, .operands = "fp16@2"}), HasSubstr("scales are all 1"));
  EXPECT_THAT(error({.bias = random_floats({4}, 14)}), HasSubstr("the bias is not in"));
}

}  // namespace
}  // namespace fewbits::test
