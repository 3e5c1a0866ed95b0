#include <mpfr.h>

#include <bit>
#include <cmath>
#include <random>
#include <vector>

#include "fewbits/cast.hpp"
#include "fewbits/matmul.hpp"
#include "matmul/device/device_step.hpp"
#include "matmul/device/devices.hpp"
#include "support/runtime.hpp"

namespace fewbits {
namespace {

using test::error_of;
using testing::HasSubstr;
using Values = std::vector<float>;

/// Random values with exponents from `least` to `most`.
struct Mix {
  const char* name;
  int least;
  int most;
  double zeros = 0;
  double specials = 0;
  bool positive = false;
  /// Significands lie in [this, 2).
  float least_significand = 1;
};

constexpr std::array kMixes{
    Mix{"ordinary", -4, 1},
    Mix{"after ReLU", -4, 1, 0.5, 0, true},
    Mix{"sparse", -12, 4, 0.9},
    Mix{"wide", -26, 7},
    Mix{"subnormal", -18, -8, 0.2},
    Mix{"large", 4, 14},
    Mix{"carrying", 0, 0, 0, 0, true, 1.9F},
    Mix{"special", -4, 4, 0.1, 0.004},
    Mix{"near underflow", -75, -45, 0.5},
    Mix{"near overflow", 45, 63},
    Mix{"extreme", -140, 66, 0.3},
};

Values draw(std::mt19937& random, const Mix& mix, std::size_t count) {
  Values values(count);
  const auto uniform = [&] { return static_cast<float>(random() >> 8) * 0x1p-24F; };
  for (float& value : values) {
    const int exponent = mix.least + static_cast<int>(random() % (mix.most - mix.least + 1));
    value = std::ldexp(std::lerp(mix.least_significand, 2.0F, uniform()), exponent);
    if (uniform() < mix.zeros) value = 0;
    if (uniform() < mix.specials) value = random() % 4 == 0 ? NAN : INFINITY;
    if (!mix.positive && random() % 2 == 0) value = -value;
  }
  return values;
}

Values draw_stored(std::mt19937& random, Mix mix, std::size_t count, const Format& format) {
  if (!format.has_nan()) mix.specials = 0;
  Values values = draw(random, mix, count);
  NumberType type = format;
  type.overflow = Overflow::propagate;
  quantize(values, values, type);
  return values;
}

/// Zeros of different sign differ, and NaNs are alike.
testing::AssertionResult same_values(const Tensor& actual, const Values& expected) {
  const auto values = actual.values<float>();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(values[i]) && std::isnan(expected[i])) continue;
    if (std::bit_cast<std::uint32_t>(values[i]) != std::bit_cast<std::uint32_t>(expected[i])) {
      return testing::AssertionFailure()
             << std::hexfloat << "output " << i << " is " << values[i] << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

TEST(AccumulatorText, HasOneSpellingThatParsesBack) {
  for (const auto& [text, spelled] : std::vector<std::pair<std::string, std::string>>{
           {"Float32", "fp32"},
           {"exact", "exact"},
           {"half / 16", "fp16/16"},
           {"fp16,rounding=up/16", "fp16/16,rounding=up"},
           {"e6m9/8,bias=30,overflow=saturate", "e6m9/8,bias=30,overflow=saturate"},
           {"ipu,seed=7,rounding=stochastic", "ipu,rounding=stochastic,seed=7"},
           {"H100_mma_sync,partials=half", "h100-mma-sync,partials=fp16"},
           {"a100,partials=fp32,split_k=1", "a100"},
           {"h100,split-k=4,promote=128", "h100,promote=128,split_k=4"},
           {"rdna3,cut=contiguous,reduce=ascending", "rdna3"},
           {"ada,reduce=folded,cut=interleaved,tile=64,split_k=5",
            "ada,split_k=5,tile=64,cut=interleaved,reduce=folded"}}) {
    EXPECT_EQ(Accumulator(text).to_string(), spelled);
    EXPECT_EQ(Accumulator(spelled).to_string(), spelled);
  }
}

TEST(AccumulatorText, NamesTheCauseOfAnError) {
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"h101", "did you mean h100"},
           {"", "unknown accumulator"},
           {"fp16", "fp16/16"},
           {"fp16/0", "the N of FORMAT/N"},
           {"mxfp4/16", "without scales"},
           {"e8m0/16", "signed"},
           {"fp16/16,seed=1", "rounding=stochastic"},
           {"fp16/16,partials=fp16", "for a device"},
           {"ipu,bias=14", "fp16 partials"},
           {"h100,rounding=up", "does not apply to h100"},
           {"h100,partials=bf16", "fp32 or fp16"},
           {"mi300,partials=fp16", "use fp32"},
           {"rdna3,partials=fp16", "use fp32"},
           {"ada,cut=interleave", "interleaved"},
           {"exact,tile=64", "remove tile"},
           {"h100,promot=128", "promote"},
           {"fp32,split_k=0", "split_k must be"},
           {"exact,promote=128", "remove promote"}}) {
    const std::string& spelled = text;
    EXPECT_THAT(error_of([&] { Accumulator::parse(spelled); }), HasSubstr(cause)) << text;
  }
}

TEST(Devices, ListWhatTheyHave) {
  const auto refusal = [](const char* accumulator, Format a, Format b) {
    return error_of([&] { detail::resolve(accumulator, a, b); });
  };
  EXPECT_EQ(refusal("a100", Format::e4m3fn(), Format::e4m3fn()),
            "a100 takes no e4m3fn operands; it has fp16, bf16, tf32");
  EXPECT_THAT(refusal("h100", Format::fp16(), Format::bf16()), HasSubstr("no fp16 x bf16"));
  EXPECT_THAT(refusal("h100,partials=fp16", Format::bf16(), Format::bf16()),
              HasSubstr("it has fp16, any pair of e4m3fn/e5m2"));
  EXPECT_THAT(refusal("mi300", Format::e5m2(), Format::e5m2()), HasSubstr("e5m2fnuz"));
  EXPECT_THAT(refusal("ipu", Format::fp32(), Format::fp32()), HasSubstr("FP8"));
  EXPECT_EQ(detail::resolve("ipu", Format::fp16(), Format::fp16()).step, 16);
  EXPECT_EQ(detail::resolve("ipu", Format::e4m3fnuz(), Format::e5m2fnuz()).step, 32);
}

struct Size {
  std::size_t m;
  std::size_t k;
  std::size_t n;
};

/// Compares every instruction set's product with the definition, on a sample of the outputs, and
/// with the first set's product on all of them.
void check_device(std::mt19937& random, const Accumulator& accumulator, const Format& a_format,
                  const Format& b_format, const Mix& mix, const Size& size) {
  const auto [m, k, n] = size;
  SCOPED_TRACE(accumulator.to_string() + " " + a_format.to_string() + " x " + b_format.to_string() +
               ", " + mix.name);
  const Values a = draw_stored(random, mix, m * k, a_format);
  const Values b = draw_stored(random, mix, k * n, b_format);
  const Values c =
      draw(random, {"", 2 * mix.least, 2 * mix.most + 1, 0.3, mix.specials * 10}, m * n);
  MatmulOptions options{
      .c = TensorView(c, {m, n}), .operands = {a_format, b_format}, .accumulate = accumulator};
  options.operands.a.overflow = options.operands.b.overflow = Overflow::propagate;
  const detail::DeviceRow row = detail::resolve(accumulator, a_format, b_format).row;
  Values expected;
  test::for_each_isa([&] {
    const Tensor result = matmul(TensorView(a, {m, k}), TensorView(b, {k, n}), options);
    if (expected.empty()) {
      expected.assign(result.values<float>().begin(), result.values<float>().end());
      for (std::size_t i = 0; i < m * n; i += 1 + m * n / 4) {
        expected[i] = detail::device_chain(row, {&a[i / n * k], 1, &b[i % n], n, k}, c[i]);
      }
    }
    EXPECT_TRUE(same_values(result, expected));
  });
}

TEST(Devices, KernelsFollowTheDefinitionOnEveryRow) {
  std::mt19937 random(1);
  const std::vector<Format> formats = Format::presets();
  int rows = 0;
  for (const auto& [name, device] : detail::kDeviceNames) {
    for (const char* partials : {"fp32", "fp16"}) {
      for (const Format& a : formats) {
        std::vector<Format> partners;
        std::ranges::copy_if(formats, std::back_inserter(partners), [&, unit = device](Format b) {
          return detail::find_device_row(unit, Format::parse(partials), a, b).has_value();
        });
        if (partners.empty()) continue;
        ++rows;
        const Accumulator accumulator = std::string(name) + ",partials=" + partials;
        for (const Mix& mix : kMixes) {
          check_device(random, accumulator, a, partners[random() % partners.size()], mix,
                       {13, 1 + random() % 150, 1 + random() % 40});
        }
      }
    }
  }
  EXPECT_EQ(rows, 51);
}

TEST(Devices, KernelsFollowTheDefinitionOnLongSumsAndAcrossTiles) {
  std::mt19937 random(2);
  for (const auto& [name, type] :
       std::vector<std::pair<const char*, const char*>>{{"v100", "fp16"},
                                                        {"a100,partials=fp16", "fp16"},
                                                        {"h100", "bf16"},
                                                        {"h100", "e4m3fn"},
                                                        {"b200", "e5m2"},
                                                        {"b200-mma-sync", "e4m3fn"},
                                                        {"mi300", "fp16"},
                                                        {"rdna3", "bf16"},
                                                        {"mi300", "e5m2fnuz"}}) {
    const Format format = Format::parse(type);
    check_device(random, name, format, format, kMixes[1], {7, 4099, 5});
    check_device(random, name, format, format, kMixes[3], {2, 3001, 17});
    check_device(random, name, format, format, kMixes[0], {197, 33, 3});
    check_device(random, name, format, format, kMixes[0], {2, 33, 531});
    check_device(random, name, format, format, kMixes[7], {18, 70, 67});
  }
}

// It drops the products' lowest bits before it rounds, which shows only next to a tie. So one
// product is half of c's last place, and another is a little more or less.
TEST(Devices, Mi300FollowsTheDefinitionNextToATie) {
  constexpr std::size_t kColumns = 2 * 2 * 16;
  Values b(2 * kColumns);
  for (std::size_t j = 0; j < kColumns; ++j) {
    b[j] = j % 2 == 0 ? 1 : -1;
    b[kColumns + j] = std::ldexp(j / 2 % 2 == 0 ? 1.0F : -1.0F, -static_cast<int>(j / 4));
  }
  Values c;
  for (const float size : {0x1p23F, 0x1.fffffep23F, 0x1p24F, 0x1.000002p24F, 0x1.8p24F,
                           0x1.fffffep24F, 0x1p25F, 0x1p40F, 40.0F}) {
    c.insert(c.end(), {size, -size});
  }
  const Values a(2 * c.size(), 1);
  for (const Format& format : {Format::fp16(), Format::e5m2fnuz()}) {
    const detail::DeviceRow row = detail::resolve("mi300", format, format).row;
    Values expected;
    for (std::size_t i = 0; i < c.size() * kColumns; ++i) {
      expected.push_back(
          detail::device_chain(row, {a.data(), 1, &b[i % kColumns], kColumns, 2}, c[i / kColumns]));
    }
    test::for_each_isa([&] {
      EXPECT_TRUE(same_values(
          matmul(TensorView(a, {c.size(), 2}), TensorView(b, {2, kColumns}),
                 {.c = TensorView(c, {c.size(), 1}), .operands = format, .accumulate = "mi300"}),
          expected));
    });
  }
}

TEST(Devices, KernelsFollowTheDefinitionWithBlockScales) {
  std::mt19937 random(8);
  for (const auto& [a_type, b_type] :
       std::vector<std::pair<const char*, const char*>>{{"mxfp8-e5m2", "mxfp8-e4m3"},
                                                        {"mxfp6-e2m3", "mxfp4"},
                                                        {"mxfp4", "mxfp4"},
                                                        {"nvfp4", "nvfp4"}}) {
    const auto check = [&, types = OperandTypes(a_type, b_type)](const Mix& mix, const Size& size) {
      const auto [m, k, n] = size;
      const Values a = draw(random, mix, m * k);
      const Values b = draw(random, mix, k * n);
      Values first;
      test::for_each_isa([&, shape = size] {
        const Tensor result =
            matmul(TensorView(a, {shape.m, shape.k}), TensorView(b, {shape.k, shape.n}),
                   {.operands = types, .accumulate = "b200"});
        if (first.empty())
          first.assign(result.values<float>().begin(), result.values<float>().end());
        EXPECT_TRUE(same_values(result, first)) << types.a.to_string() << ", " << mix.name;
      });
    };
    for (const Mix& mix : kMixes) check(mix, {13, 1 + random() % 600, 1 + random() % 40});
    check(kMixes[3], {197, 70, 3});
    check(kMixes[3], {2, 70, 531});
  }
}

TEST(Devices, ATensorDivisorLeavesTheBlockScalesInTheStep) {
  std::mt19937 random(9);
  const Values values = draw(random, kMixes[3], std::size_t{8} * 256);
  const Quantized cast = block_quantize(TensorView(values, {8, 256}), "nvfp4");
  const auto gram = [&](Level::Role role, float number) {
    Scheme scheme = cast.scheme();
    scheme.levels[1].role = role;
    const Values one{number};
    const Quantized a(scheme, cast.codes(), {cast.scales(), Tensor::copy_of(TensorView(one, {}))});
    return matmul(a, a.transposed(), {.accumulate = "b200"});
  };
  const Tensor scaled = gram(Level::Role::scale, 1 / 3.0F);
  EXPECT_TRUE(same_values(gram(Level::Role::divisor, 3),
                          {scaled.values<float>().begin(), scaled.values<float>().end()}));
}

TEST(Devices, ASumThatUnderflowsIsPositiveZero) {
  const Values a{-0x1p-100F};
  const Values b{0x1p-55F};
  test::for_each_isa([&] {
    const Tensor y =
        matmul(TensorView(a), TensorView(b), {.operands = "bf16", .accumulate = "h100"});
    EXPECT_EQ(std::bit_cast<std::uint32_t>(y.values<float>()[0]), 0U);
  });
}

// Kernels count labels from the largest of a line. Here that one meets a zero, and the only product
// is of values far below it.
TEST(Devices, FindTheLabelOfValuesFarBelowTheirNeighbours) {
  for (const char* name : {"h100", "mi300"}) {
    for (int gap = 124; gap <= 131; ++gap) {
      const Values a{0x1p44F, 0, std::ldexp(1.75F, 44 - gap)};
      const Values b{0, 0x1p44F, std::ldexp(1.25F, 88 - gap)};
      const Values far{0, 0x1p44F, std::ldexp(1.25F, 44 - gap)};
      const detail::DeviceRow row = detail::resolve(name, Format::bf16(), Format::bf16()).row;
      for (const Values* right : {&b, &far}) {
        const float expected = detail::device_chain(row, {a.data(), 1, right->data(), 1, 3}, 0);
        test::for_each_isa([&] {
          EXPECT_TRUE(same_values(matmul(TensorView(a, {1, 3}), TensorView(*right, {3, 1}),
                                         {.operands = "bf16", .accumulate = name}),
                                  {expected}));
        });
      }
    }
  }
}

TEST(Devices, SumsBeyond32BitsAreRight) {
  // 32 x 1.875^2 = 112.5 is 112.5 x 2^25 units.
  const Values values(32, 1.875F);
  const Values c{1.5F};
  test::for_each_isa([&] {
    EXPECT_TRUE(same_values(matmul(TensorView(values, {1, 32}), TensorView(values, {32, 1}),
                                   {.c = c, .operands = "e4m3fn", .accumulate = "b200"}),
                            {114}));
  });
}

/// MPFR's value of bias + a x b, rounded to odd in float64.
std::vector<double> oracle(const Tensor& a, const Tensor& b, const Values& addend) {
  const std::size_t k = a.shape[1];
  const std::size_t n = b.shape[1];
  const double* left = a.values<double>().data();
  const double* right = b.values<double>().data();
  std::vector<double> results(a.shape[0] * n);
  MPFR_DECL_INIT(sum, 1200);
  MPFR_DECL_INIT(product, 106);
  for (std::size_t i = 0; i < results.size(); ++i) {
    mpfr_set_d(sum, addend[i] + 0.0, MPFR_RNDN);
    int inexact = 0;
    for (std::size_t p = 0; p < k; ++p) {
      mpfr_set_d(product, left[i / n * k + p], MPFR_RNDN);
      inexact |= mpfr_mul_d(product, product, right[p * n + i % n], MPFR_RNDN);
      inexact |= mpfr_add(sum, sum, product, MPFR_RNDN);
    }
    EXPECT_EQ(inexact, 0);
    results[i] = mpfr_get_d(sum, MPFR_RNDZ);
    if (mpfr_number_p(sum) != 0 && mpfr_cmp_d(sum, results[i]) != 0) {
      results[i] = std::bit_cast<double>(std::bit_cast<std::uint64_t>(results[i]) | 1);
    }
  }
  return results;
}

Tensor real_values(const Quantized& operand) {
  Tensor values(ElementType::of<double>(), operand.shape());
  operand.dequantize(values);
  return values;
}

void check_exact(const Quantized& a, const Quantized& b, const Values& bias,
                 std::span<const char* const> outputs) {
  const std::vector<double> exact = oracle(real_values(a), real_values(b), bias);
  const Shape shape{a.shape()[0], b.shape()[1]};
  for (const char* output : outputs) {
    SCOPED_TRACE(output);
    std::vector<double> rounded(exact.size());
    NumberType type(output);
    type.scale = static_cast<float>(type.scale);
    quantize(exact, rounded, type);
    const Values expected(rounded.begin(), rounded.end());
    test::for_each_isa([&] {
      EXPECT_TRUE(same_values(
          matmul(a, b, {.bias = TensorView(bias, shape), .accumulate = "exact", .output = output}),
          expected));
    });
  }
}

constexpr std::array kOutputs{"fp32",
                              "fp32,rounding=up",
                              "fp32,rounding=odd",
                              "fp16,rounding=nearest-away",
                              "bf16,rounding=toward-zero",
                              "e4m3fnuz@2^-3,rounding=down,overflow=ieee",
                              "fp16@0.3",
                              "fp32,rounding=stochastic,seed=3"};

void check_exact(std::mt19937& random, const char* a_type, const char* b_type, Mix mix,
                 const Size& size) {
  const auto [m, k, n] = size;
  SCOPED_TRACE(std::string(a_type) + " x " + b_type + ", " + mix.name);
  if (!NumberType(a_type).scales_exactly() && NumberType(a_type).chooses_scales()) {
    mix.specials = 0;
  }
  const Values a = draw(random, mix, m * k);
  const Values b = draw(random, mix, k * n);
  const Values bias = draw(random, {"", 2 * mix.least, 2 * mix.most, 0.7, mix.specials}, m * n);
  check_exact(block_quantize(TensorView(a, {m, k}), a_type),
              block_quantize(TensorView(b, {k, n}), b_type, {.axis = 0}), bias,
              std::array{kOutputs[1], kOutputs[random() % kOutputs.size()]});
}

TEST(Exact, EqualsMpfr) {
  std::mt19937 random(3);
  for (const auto& [a, b] :
       std::vector<std::pair<const char*, const char*>>{{"fp32", "fp32"},
                                                        {"bf16", "fp16"},
                                                        {"fp16", "fp16@2^-3"},
                                                        {"e4m3fn", "e5m2"},
                                                        {"e4m3fn@0.013", "e4m3fn@0.7"},
                                                        {"e4m3fn@auto-row", "e5m2@auto-row"},
                                                        {"mxfp8-e4m3", "fp16"},
                                                        {"mxfp4", "mxfp4"},
                                                        {"mxfp6-e2m3", "mxfp4"},
                                                        {"mxint8", "mxint8"},
                                                        {"nvfp4", "nvfp4"},
                                                        {"e2m1@auto-row", "mxfp4"}}) {
    for (const Mix& mix : kMixes) {
      check_exact(random, a, b, mix, {13, 1 + random() % 300, 1 + random() % 40});
    }
  }
}

TEST(Exact, EqualsMpfrOnLongSumsAndAcrossTiles) {
  std::mt19937 random(4);
  for (const char* type : {"fp16", "mxfp4", "mxint8"}) {
    check_exact(random, type, type, kMixes[1], {7, 2501, 3});
    check_exact(random, type, type, kMixes[6], {1, 5000, 2});
    check_exact(random, type, type, kMixes[0], {391, 35, 2});
    check_exact(random, type, type, kMixes[0], {2, 35, 531});
  }
}

// As the blocks' scales draw apart, the sums outgrow float32, and then 16-bit integers.
TEST(Exact, EqualsMpfrForEachSpreadOfMxfp4Scales) {
  constexpr std::size_t kDepth = 1024;
  constexpr std::size_t kSide = 5;
  std::mt19937 random(10);
  for (int spread = 0; spread <= 9; ++spread) {
    Values a(kSide * kDepth, std::ldexp(6.0F, spread));
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (i % kDepth < 32) a[i] = i % kDepth == 0 ? 6 : 0.5F * static_cast<float>(random() % 5);
    }
    const Quantized left = block_quantize(TensorView(a, {kSide, kDepth}), "mxfp4");
    check_exact(left, left.transposed(), Values(kSide * kSide, 0), std::array{kOutputs[1]});
  }
}

TEST(Exact, EqualsMpfrWhereFewProductsMeet) {
  std::mt19937 random(6);
  for (const char* type : {"fp32", "bf16"}) {
    check_exact(random, type, type, {"sparse and wide", -40, 40, 0.9}, {25, 200, 70});
  }
}

TEST(Accumulators, IgnoreThreadsAndTheCallersFloatFlags) {
  std::mt19937 random(7);
  const Shape square{130, 130};
  // Tiny values meet flushing, but only ordinary ones reach a device's kernel.
  const Values tiny = draw(random, {"tiny", -75, -40, 0.5}, element_count(square));
  const Values ordinary = draw(random, {"ordinary", -4, 4, 0}, element_count(square));
  for (const auto& [a, operands, name] : {std::tuple{&tiny, "bf16", "exact"},
                                          {&tiny, "bf16", "h100"},
                                          {&tiny, "bf16", "mi300"},
                                          {&ordinary, "bf16", "h100"},
                                          {&ordinary, "e4m3fn", "h100,promote=64"},
                                          {&ordinary, "e4m3fn", "h100-mma-sync"},
                                          {&ordinary, "bf16", "mi300"}}) {
    const auto product = [&] {
      return matmul(TensorView(*a, square), TensorView(*a, square),
                    {.operands = operands, .accumulate = name});
    };
    const Tensor plain = product();
    const Values expected(plain.values<float>().begin(), plain.values<float>().end());
    Tensor result;
    test::for_each_thread_count([&] {
      test::with_hostile_float_flags([&] { result = product(); });
      EXPECT_TRUE(same_values(result, expected)) << name;
    });
  }
}

TEST(Exact, FindsWhatCancellationLeaves) {
  // The second half of each sum cancels the first, and the middle term is all that remains.
  std::mt19937 random(5);
  const std::size_t half = 140;
  const std::size_t k = 2 * half + 1;
  const std::size_t side = 9;
  Values a = draw(random, kMixes[3], side * k);
  Values b = draw(random, kMixes[3], side * k);
  for (std::size_t line = 0; line < side; ++line) {
    a[line * k + half] *= line % 2 == 0 ? 0x1p-60F : 0;
    for (std::size_t p = line * k; p < line * k + half; ++p) {
      a[p + half + 1] = -a[p];
      b[p + half + 1] = b[p];
    }
  }
  const Quantized left = block_quantize(TensorView(a, {side, k}), "fp32");
  const Quantized right = block_quantize(TensorView(b, {side, k}), "fp32").transposed();
  // The last bias is a tie in fp16, which the remainder must break.
  for (const float bias : {0.0F, 1.0F, 1 + 0x1p-11F}) {
    check_exact(left, right, Values(side * side, bias), kOutputs);
  }
}

}  // namespace
}  // namespace fewbits
