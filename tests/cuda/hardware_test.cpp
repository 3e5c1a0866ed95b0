// Our casts and device models against the GPU's own instructions.

#include <cmath>
#include <limits>

#include "cuda/instructions.hpp"
#include "cuda/support.hpp"
#include "fewbits/matmul.hpp"

namespace fewbits::test {
namespace {

TEST(CudaConversions, EncodeEveryFloatAsWeDo) {
  constexpr std::uint64_t kChunk = 1 << 26;
  const Tensor floats = new_on_gpu(kFloat, {kChunk});
  const Tensor codes = new_on_gpu(ElementType::of<std::uint8_t>(), {kChunk});
  // A tensor of scales rules the table out, so that both of our kernels are checked.
  const Tensor one = on_gpu(std::vector<float>{1});
  for (std::uint64_t first = 0; first <= UINT32_MAX; first += kChunk) {
    fill_with_bit_patterns(floats, static_cast<std::uint32_t>(first));
    for (const Format& format : {Format::e4m3fn(), Format::e5m2()}) {
      for (const Overflow overflow : {Overflow::saturate, Overflow::ieee}) {
        for (const Scale& scale : {Scale{1.0}, Scale{TensorView(one)}}) {
          cuda::encode({}, floats, codes, format, {.scale = scale, .overflow = overflow});
          ASSERT_EQ(count_unlike_cuda_fp8(floats, codes, format, overflow == Overflow::saturate), 0)
              << format.to_string() << " from bits 0x" << std::hex << first;
        }
      }
    }
  }
}

/// Gives every NaN the same bits, since the hardware's own differ from ours.
Tensor with_one_nan(Tensor floats) {
  for (float& value : floats.values<float>()) {
    if (std::isnan(value)) value = std::numeric_limits<float>::quiet_NaN();
  }
  return floats;
}

TEST(CudaConversions, DecodeEveryCodeAsWeDo) {
  std::vector<std::uint8_t> codes(256);
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<std::uint8_t>(i);
  for (const Format& format : {Format::e4m3fn(), Format::e5m2()}) {
    const Tensor ours = new_on_gpu(kFloat, {256});
    const Tensor theirs = new_on_gpu(kFloat, {256});
    cuda::decode({}, on_gpu(codes), ours, format);
    decode_as_cuda_fp8(format, theirs);
    EXPECT_TRUE(same_bits(on_gpu(with_one_nan(on_host(theirs))), with_one_nan(on_host(ours))));
  }
}

struct Unit {
  const char* name;
  Instruction instruction;
  Format a;
  Format b;
  Format partials{};
};

void PrintTo(const Unit& unit, std::ostream* out) { *out << unit.name; }

/// The model of an instruction on this GPU; empty if we have none, or the GPU lacks it.
std::string model_of(const Unit& unit) {
  const bool fp8 = unit.a.bits() == 8;
  const int capability = compute_capability();
  if (unit.instruction == Instruction::wgmma) return capability == 90 ? "h100" : "";
  switch (capability) {
    case 80: return fp8 ? "" : "a100";
    case 89: return "ada";
    case 90: return fp8 ? "h100-mma-sync" : "h100";
    case 100: return fp8 ? "b200-mma-sync" : "b200";
    default: return "";
  }
}

class TensorCores : public testing::TestWithParam<Unit> {
 protected:
  static constexpr std::size_t kTiles = 32;

  void SetUp() override {
    if (model_of(unit()).empty()) GTEST_SKIP() << "no model of this instruction on this GPU";
    const int needed = unit().partials == Format::fp16() ? FEWBITS_TOOLKIT_FOR_FP8_MMA_TO_HALF
                                                         : FEWBITS_TOOLKIT_FOR_FP8_MMA;
    if (unit().instruction == Instruction::mma_sync && unit().a.bits() == 8 &&
        toolkit_version() < needed) {
      GTEST_SKIP() << "this instruction needs CUDA " << needed / 100 << '.' << needed % 100;
    }
  }

  static const Unit& unit() { return GetParam(); }
  static std::size_t step() { return kStepBytes / unit().a.code_bytes(); }
  static Shape a_shape(std::size_t steps) { return {kTiles, kTileRows, steps * step()}; }
  static Shape b_shape(std::size_t steps) { return {kTiles, kTileColumns, steps * step()}; }
  static Shape c_shape() { return {kTiles, kTileRows, kTileColumns}; }
  static Tensor zeros() { return random_floats(c_shape(), 0, -400, -400); }

  static Tensor rounded(const Tensor& values, const Format& format) {
    quantize(values, values, format, {.overflow = Overflow::propagate});
    return values;
  }
  static Tensor as_operand(const Tensor& values, const Format& format) {
    return on_gpu(format == Format::tf32() ? values : stored_as(format, values));
  }

  /// Rounds the values in place, and compares the instruction's c + a x b' with the model's.
  static void expect_model(const Tensor& a, const Tensor& b, const Tensor& c) {
    const Unit& its = unit();
    const Tensor sums = on_gpu(rounded(c, its.partials));
    run_on_tensor_cores({its.instruction, its.a, its.b, its.partials,
                         as_operand(rounded(a, its.a), its.a), as_operand(rounded(b, its.b), its.b),
                         sums});
    MatmulOptions options{.c = c, .operands = {its.a, its.b}};
    options.operands.a.overflow = options.operands.b.overflow = Overflow::ieee;
    options.accumulate = model_of(its) + ",partials=" + its.partials.to_string();
    EXPECT_TRUE(same_bits(on_gpu(with_one_nan(on_host(sums))), matmul(a, b.transposed(), options)));
  }
};

TEST_P(TensorCores, OneStepFromZero) {
  expect_model(random_floats(a_shape(1), 1, -4, 2), random_floats(b_shape(1), 2, -4, 2), zeros());
}

TEST_P(TensorCores, NonzeroC) {
  expect_model(random_floats(a_shape(1), 3, -4, 2), random_floats(b_shape(1), 4, -4, 2),
               random_floats(c_shape(), 5, -20, 20));
}

TEST_P(TensorCores, SubnormalOperands) {
  const int least = unit().a.min_exponent();
  expect_model(random_floats(a_shape(1), 6, least - unit().a.man(), least),
               random_floats(b_shape(1), 7, -4, 4), zeros());
}

// Products near the partials' subnormals, or as small as the formats allow, reach the least E.
TEST_P(TensorCores, TinyProductsAndSubnormalSums) {
  const int least = unit().partials.min_exponent();
  const int smallest = least - unit().partials.man();
  for (int product = smallest - 8; product <= least; product += 4) {
    SCOPED_TRACE(product);
    const int a = std::max(product / 2, unit().a.min_exponent() - 1);
    const int b = std::max(product / 2, unit().b.min_exponent() - 1);
    for (const Tensor& c : {zeros(), random_floats(c_shape(), 8, smallest, least)}) {
      expect_model(random_floats(a_shape(1), 9, a - 2, a), random_floats(b_shape(1), 10, b - 2, b),
                   c);
    }
  }
  // A subnormal c beside nothing but zeros.
  expect_model(random_floats(a_shape(1), 9, -400, -400), random_floats(b_shape(1), 10),
               random_floats(c_shape(), 8, smallest, least));
}

TEST_P(TensorCores, SumsNearOverflow) {
  const int top = std::ilogb(unit().partials.max());
  const int a = std::min(top / 2, std::ilogb(unit().a.max()));
  const int b = std::min(top / 2, std::ilogb(unit().b.max()));
  expect_model(random_floats(a_shape(2), 11, a - 3, a), random_floats(b_shape(2), 12, b - 3, b),
               random_floats(c_shape(), 13, top - 3, top));
}

TEST_P(TensorCores, SpecialValues) {
  using Limits = std::numeric_limits<float>;
  const std::array specials{0.0F, -0.0F, Limits::infinity(), -Limits::infinity(),
                            Limits::quiet_NaN()};
  std::mt19937_64 random(14);
  const auto sprinkled = [&](const Tensor& values, std::size_t rarity) {
    for (float& value : values.values<float>()) {
      if (random() % rarity == 0) value = specials[random() % specials.size()];
    }
    return values;
  };
  const Tensor a = sprinkled(random_floats(a_shape(2), 15), 2 * step());
  const Tensor b = sprinkled(random_floats(b_shape(2), 16), 2 * step());
  expect_model(a, b, sprinkled(random_floats(c_shape(), 17), 4));
  // Nothing but zeros of both signs.
  expect_model(random_floats(a_shape(1), 18, -400, -400), random_floats(b_shape(1), 19), zeros());
}

TEST_P(TensorCores, LongChains) {
  const Tensor a = random_floats(a_shape(256), 20, -3, 0);
  const Tensor b = random_floats(b_shape(256), 21, -3, 0);
  expect_model(a, b, random_floats(c_shape(), 22));
  // With one sign the sum grows, and more and more of each product is cut.
  for (const Tensor& values : {a, b}) {
    for (float& value : values.values<float>()) value = std::fabs(value);
  }
  expect_model(a, b, zeros());
}

constexpr Format kHalf = Format::fp16();
constexpr Format kE4m3 = Format::e4m3fn();
constexpr Format kE5m2 = Format::e5m2();

std::vector<Unit> units_of(Instruction instruction) {
  return {{"fp16", instruction, kHalf, kHalf},
          {"bf16", instruction, Format::bf16(), Format::bf16()},
          {"tf32", instruction, Format::tf32(), Format::tf32()},
          {"e4m3fn", instruction, kE4m3, kE4m3},
          {"e5m2", instruction, kE5m2, kE5m2},
          {"e4m3fn_by_e5m2", instruction, kE4m3, kE5m2},
          {"fp16_with_fp16_partials", instruction, kHalf, kHalf, kHalf},
          {"e4m3fn_with_fp16_partials", instruction, kE4m3, kE4m3, kHalf}};
}

INSTANTIATE_TEST_SUITE_P(MmaSync, TensorCores, testing::ValuesIn(units_of(Instruction::mma_sync)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Wgmma, TensorCores, testing::ValuesIn(units_of(Instruction::wgmma)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace fewbits::test
