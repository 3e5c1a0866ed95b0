// The back end's casts against the CPU library's, bit for bit.

#include <limits>

#include "cuda/platform.hpp"
#include "cuda/support.hpp"
#include "support/runtime.hpp"

namespace fewbits::test {
namespace {

using testing::HasSubstr;

constexpr ElementType kDouble = ElementType::of<double>();
constexpr ElementType kByte = ElementType::of<std::uint8_t>();
constexpr ElementType kHalf = ElementType::coded(Format::fp16());
constexpr ElementType kBrain = ElementType::coded(Format::bf16());
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInf = std::numeric_limits<float>::infinity();

/// Values of every size, specials and ties among them.
Tensor awkward_floats(const Shape& shape, bool with_nan = true) {
  Tensor tensor = random_floats(shape, 1, -12, 10);
  const Tensor any = random_bits(kFloat, shape, 2);
  const auto values = tensor.values<float>();
  const auto patterns = any.values<float>();
  const std::array specials{0.0F, -0.0F, kInf, -kInf, kNan, -kNan, 464.0F, 0x1p-149F, 0x1p-10F};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(values[i]);
    if (i % 5 == 1) values[i] = patterns[i];
    if (i % 5 == 2) values[i] = std::bit_cast<float>(bits & ~0x7FFFFU);
    if (i % 97 == 3) values[i] = specials[i / 97 % specials.size()];
    if (!with_nan && std::isnan(values[i])) values[i] = 1;
  }
  return tensor;
}

/// The same options, with their tensors copied to the GPU.
struct OptionsOnGpu {
  explicit OptionsOnGpu(const CastOptions& host) : options(host) {
    if (auto* scales = options.scale ? std::get_if<TensorView>(&*options.scale) : nullptr) {
      *scales = held.emplace_back(on_gpu(*scales));
    }
    auto* stochastic = options.rounding ? std::get_if<Stochastic>(&*options.rounding) : nullptr;
    if (stochastic != nullptr && stochastic->random) {
      stochastic->random = held.emplace_back(on_gpu(*stochastic->random));
    }
  }

  CastOptions options;
  std::vector<Tensor> held;
};

/// Compares `encode`, and `quantize` and `decode` to each of the types.
void expect_same_casts(const TensorView& values, const NumberType& type,
                       const CastOptions& options = {},
                       const std::vector<ElementType>& real_types = {kFloat}) {
  SCOPED_TRACE(values.type.to_string() + " to " + type.to_string());
  const Tensor gpu_values = on_gpu(values);
  const OptionsOnGpu gpu(options);
  const Tensor codes(ElementType::codes_of(type.format), values.shape);
  const Tensor gpu_codes = new_on_gpu(codes.type, codes.shape);
  encode(values, codes, type, options);
  cuda::encode({}, gpu_values, gpu_codes, type, gpu.options);
  EXPECT_TRUE(same_bits(gpu_codes, codes));
  for (const ElementType& real_type : real_types) {
    const Tensor real(real_type, values.shape);
    const Tensor gpu_real = new_on_gpu(real_type, values.shape);
    quantize(values, real, type, options);
    cuda::quantize({}, gpu_values, gpu_real, type, gpu.options);
    EXPECT_TRUE(same_bits(gpu_real, real)) << "quantize";
    decode(codes, real, type, {options.scale});
    cuda::decode({}, gpu_codes, gpu_real, type, {gpu.options.scale});
    EXPECT_TRUE(same_bits(gpu_real, real)) << "decode";
  }
}

TEST(GpuCast, FormatsModesAndPolicies) {
  std::vector<Format> formats = Format::presets();
  for (const char* text : {"binary8p4se", "e0m7", "e6m9,bias=31,specials=none,subnormals=off"}) {
    formats.push_back(Format::parse(text));
  }
  const std::array inputs{awkward_floats({1003}, false), awkward_floats({1003}, true)};
  for (const Format& format : formats) {
    for (const Round mode : {Round::nearest_even, Round::nearest_away, Round::toward_zero,
                             Round::up, Round::down, Round::odd}) {
      for (const Overflow overflow : {Overflow::ieee, Overflow::saturate, Overflow::propagate}) {
        expect_same_casts(inputs[format.has_nan()], format,
                          {.rounding = mode, .overflow = overflow});
      }
    }
  }
}

TEST(GpuCast, ElementTypesAndScales) {
  const Tensor per_row = Tensor::copy_of({std::vector{0.5, 0.1, 3.0, 1e-20}, {4, 1}});
  const Tensor per_column = stored_as(Format::bf16(), std::vector<float>(251, 0.3F));
  for (const ElementType& type :
       {kFloat, kDouble, kHalf, kBrain, ElementType::coded(Format::e5m2()),
        ElementType::coded(Format::e4m3fnuz()), kByte, ElementType::of<std::int16_t>(),
        ElementType::of<std::int32_t>(), ElementType::of<std::int64_t>(),
        ElementType::of<std::uint64_t>()}) {
    const Tensor values = random_bits(type, {4, 251}, 3);
    for (const Scale& scale : {Scale{1.0}, Scale{0x1p-7}, Scale{0.0123}, Scale{TensorView(per_row)},
                               Scale{TensorView(per_column)}}) {
      for (const char* format : {"e4m3fn", "bf16", "fp32"}) {
        expect_same_casts(values, format, {.scale = scale}, {kFloat, kDouble, kHalf});
      }
    }
  }
}

TEST(GpuCast, StochasticRounding) {
  const Tensor values = awkward_floats({7, 143});
  std::vector<Stochastic> settings;
  for (const std::uint64_t offset : {0UL, 1UL, 2UL, 3UL, (1UL << 34) - 501, UINT64_MAX - 500}) {
    settings.push_back({.seed = 0x123456789ABCDEF, .offset = offset});
  }
  for (const Variant variant : {Variant::truncate, Variant::half_up, Variant::half_even}) {
    settings.push_back({.seed = 1, .bits = 3, .variant = variant});
  }
  for (int density = 0; density <= static_cast<int>(Density::bernoulli); ++density) {
    settings.push_back({.seed = 2,
                        .bits = 12,
                        .density = static_cast<Density>(density),
                        .loc = 0.1,
                        .spread = 0.4,
                        .high = 0.45});
  }
  const Tensor draws = random_bits(kByte, {143}, 4);
  settings.push_back({.bits = 8, .random = draws});
  for (const Stochastic& stochastic : settings) {
    expect_same_casts(values, "e4m3fn@0.3", {.rounding = stochastic});
    expect_same_casts(values, "bf16", {.rounding = stochastic});
  }
}

TEST(GpuCast, EachCallWithoutASeedDrawsAfresh) {
  const Tensor values = on_gpu(std::vector<float>(1000, 1.0625F));
  const std::array codes{new_on_gpu(kByte, {1000}), new_on_gpu(kByte, {1000})};
  for (const Tensor& out : codes) cuda::encode({}, values, out, "e4m3fn,rounding=stochastic");
  EXPECT_FALSE(same_bits(codes[0], on_host(codes[1])));
}

TEST(GpuCast, EveryTailAndAlignmentLeavesItsNeighboursAlone) {
  const Tensor values = awkward_floats({40});
  const Tensor gpu_values = on_gpu(values);
  for (std::size_t begin = 0; begin < 18; ++begin) {
    for (std::size_t end = begin; end < begin + 10; ++end) {
      const Tensor codes = random_bits(kByte, {40}, 5);
      const Tensor gpu_codes = on_gpu(codes);
      const auto part = [&](const MutableView& view) { return detail::slice(view, 0, begin, end); };
      encode(part(values), part(codes), "e5m2");
      cuda::encode({}, part(gpu_values), part(gpu_codes), "e5m2");
      EXPECT_TRUE(same_bits(gpu_codes, codes)) << begin << " to " << end;
    }
  }
  expect_same_casts(awkward_floats({}), "e5m2");
  expect_same_casts(awkward_floats({3, 0}), "e5m2");
}

TEST(GpuCast, StridesAndOverlaps) {
  using Pick = std::function<MutableView(const MutableView&)>;
  const Pick whole = [](const MutableView& view) { return view; };
  const Pick turned = [](const MutableView& view) { return view.transposed(); };
  const Pick front = [](const MutableView& view) { return detail::slice(view, 2, 0, 8); };
  const Pick back = [](const MutableView& view) { return detail::slice(view, 2, 1, 9); };
  const Pick reversed = [](const MutableView& view) {
    MutableView result = detail::slice(view, 1, 8, 9);
    result.shape[1] = 9;
    result.strides[1] *= -1;
    return result;
  };
  const CastOptions options{.rounding = Stochastic{.seed = 6}};
  for (const auto& [from, to] : {std::pair{whole, whole},
                                 {turned, whole},
                                 {whole, turned},
                                 {front, back},
                                 {back, front},
                                 {reversed, turned}}) {
    const Tensor values = awkward_floats({3, 9, 9});
    const Tensor gpu_values = on_gpu(values);
    quantize(from(values), to(values), "e4m3fn", options);
    cuda::quantize({}, from(gpu_values), to(gpu_values), "e4m3fn", options);
    EXPECT_TRUE(same_bits(gpu_values, values));
  }
}

// These are long enough for a table, and the scales lie on both sides of where one is valid.
TEST(GpuCast, LongArrays) {
  const Tensor values = awkward_floats({(1 << 18) + 13});
  for (const char* type : {"e4m3fn", "e5m2,overflow=ieee", "f143@2^-3,rounding=up",
                           "e4m3fn@2^-120,rounding=odd", "e4m3fn@2^-123", "e4m3fn@0.3", "e8m0",
                           "e4m3fn@2^-119,subnormals=off", "e4m3fn@2^-120,subnormals=off"}) {
    expect_same_casts(values, type);
  }
  expect_same_casts(values, "e5m2", {}, {kBrain});
  expect_same_casts(random_bits(kBrain, {(1 << 19) + 5}, 7), "e4m3fn@0.3", {}, {kFloat, kBrain});
  expect_same_casts(random_bits(kHalf, {(1 << 19) + 5}, 8), "e5m6");
  expect_same_casts(random_bits(kFloat, {(1 << 21) + 1}, 9), "bf16", {}, {});
}

TEST(GpuCast, IndicesBeyond32Bits) {
  constexpr std::size_t kSize = (std::size_t{1} << 32) + 1003;
  constexpr std::size_t kLast = 1500;
  const Tensor values = random_bits(ElementType::coded(Format::e5m2()), {kLast}, 10);
  const Tensor gpu_values = new_on_gpu(values.type, {kSize});
  const Tensor gpu_codes = new_on_gpu(kByte, {kSize});
  const auto end_of = [](const MutableView& view) {
    return detail::slice(view, 0, kSize - kLast, kSize);
  };
  detail::gpu::copy_to_device(nullptr, end_of(gpu_values).data, values.data, kLast);
  const Tensor codes(kByte, {kLast});

  cuda::encode({}, gpu_values, gpu_codes, "e4m3fn");
  encode(values, codes, "e4m3fn");
  EXPECT_TRUE(same_bits(end_of(gpu_codes), codes));

  cuda::encode({}, gpu_values, gpu_codes, "e5m1", {.rounding = Stochastic{.seed = 1}});
  encode(values, codes, "e5m1", {.rounding = Stochastic{.seed = 1, .offset = kSize - kLast}});
  EXPECT_TRUE(same_bits(end_of(gpu_codes), codes));

  // From here on, each element's address is worked out by itself.
  const auto unaligned = [](const MutableView& view) { return detail::slice(view, 0, 1, kSize); };
  cuda::encode({}, unaligned(gpu_values), unaligned(gpu_codes), "e4m3fnuz");
  encode(values, codes, "e4m3fnuz");
  EXPECT_TRUE(same_bits(end_of(gpu_codes), codes));
}

TEST(GpuCast, IgnoresTheCallersFloatFlags) {
  const Tensor values = random_floats({1000}, 11, -149, -120);
  with_hostile_float_flags([&] { expect_same_casts(values, "e4m3fn@2^-140"); });
}

void expect_same_blocks(const Tensor& values, const NumberType& type, const BlockOptions& options) {
  SCOPED_TRACE(type.to_string() + " along " + std::to_string(options.axis) + " of " +
               values.type.to_string() + detail::shape_text(values.shape));
  const Quantized cpu = block_quantize(values, type, options);
  const cuda::Quantized gpu = cuda::block_quantize({}, on_gpu(values), type, options);
  EXPECT_TRUE(same_bits(gpu.codes, cpu.codes()));
  EXPECT_TRUE(same_bits(gpu.scales, cpu.scales()));
  EXPECT_EQ(gpu.block, cpu.block());
  EXPECT_EQ(gpu.tensor_scale, cpu.tensor_scale());
  for (const ElementType& real_type : {kFloat, kDouble, kBrain}) {
    const Tensor real(real_type, values.shape);
    const Tensor gpu_real = new_on_gpu(real_type, values.shape);
    cpu.dequantize(real);
    cuda::dequantize({}, gpu, gpu_real);
    EXPECT_TRUE(same_bits(gpu_real, real));
  }
}

TEST(GpuBlocks, EveryKindOfScaleAxisAndRaggedEnd) {
  const Tensor doubles(kDouble, {2, 64});
  quantize(random_floats(doubles.shape, 12), doubles, "fp32@1.1");
  const std::array inputs{awkward_floats({3, 70, 5}),
                          random_floats({2, 128}, 13, -4, 4),
                          random_floats({33, 3}, 14, -149, -125),
                          random_floats({2, 35}, 15, -400, -400),
                          stored_as(Format::bf16(), random_floats({4, 36}, 16)),
                          doubles,
                          random_floats({}, 17),
                          random_floats({0, 40}, 18)};
  for (const char* type :
       {"mxfp8-e4m3", "mxfp8-e5m2", "mxfp6-e3m2", "mxfp6-e2m3", "mxfp4", "mxint8", "nvfp4",
        "e4m3fn@auto", "e5m2@auto-row", "fp16@auto-row,rounding=up", "e4m3fn@0.3",
        "e5m2,group=24,scale_rule=rceil", "nvfp4,scale_rule=transformer-engine"}) {
    for (const Tensor& values : inputs) {
      for (int axis = 0; axis < std::max<int>(static_cast<int>(values.rank()), 1); ++axis) {
        expect_same_blocks(values, type, {.axis = axis});
      }
    }
    expect_same_blocks(inputs[0], type,
                       {.axis = 1, .rounding = Stochastic{.seed = 3, .offset = 1}});

    const Tensor real = awkward_floats({3, 70});
    const Tensor gpu_real = on_gpu(real);
    quantize(real.transposed(), real.transposed(), type);
    cuda::quantize({}, gpu_real.transposed(), gpu_real.transposed(), type);
    EXPECT_TRUE(same_bits(gpu_real, real)) << type;
  }
  for (const ScaleRule rule : {ScaleRule::ceil, ScaleRule::even, ScaleRule::rceil}) {
    expect_same_blocks(random_floats({40, 32}, 19), "mxfp4", {.scale_rule = rule});
  }
}

TEST(GpuBlocks, IntegersAndTiles) {
  const Tensor values = random_floats({2, 37, 70}, 20, -4, 4);
  for (const char* type :
       {"int8@auto-row", "int4,group=32", "uint4@0.5,zero=8", "int8@auto,rounding=down",
        "e4m3fn,block=16x32", "nvfp4,block=16x16", "int12,block=5x1"}) {
    for (const int axis : {-1, -2}) expect_same_blocks(values, type, {.axis = axis});
  }
  for (const char* type : {"nf4", "nf4,group=64", "uint4,group=32"}) {
    EXPECT_THAT(error_of([&] { cuda::block_quantize({}, on_gpu(values), type); }),
                testing::HasSubstr(std::string("use ") + type + " on the CPU"));
  }
}

TEST(GpuErrors, AreThoseOfTheCpu) {
  const Tensor values = Tensor::copy_of({std::vector{1.0F, 2.0F, kNan, 4.0F}, {2, 2}});
  const Tensor gpu_values = on_gpu(values);
  const auto expect_same_error = [&](const NumberType& type, const CastOptions& options) {
    const OptionsOnGpu gpu(options);
    EXPECT_EQ(error_of([&] { cuda::quantize({}, gpu_values, gpu_values, type, gpu.options); }),
              error_of([&] { quantize(values, values, type, options); }));
    EXPECT_TRUE(same_bits(gpu_values, values));
  };
  const std::vector<double> scales{1, 1e-60};
  const std::vector<double> too_many{1, 1, 1};
  const std::vector<std::int8_t> draws{3, -1};
  expect_same_error("e2m1", {});
  expect_same_error("e2m1@auto", {});
  expect_same_error("e2m1", {.overflow = Overflow::nan});
  expect_same_error("e5m2", {.scale = -1.0});
  expect_same_error("e5m2", {.scale = 1e-60});
  expect_same_error("e5m2", {.scale = TensorView(scales)});
  expect_same_error("e5m2", {.scale = TensorView(too_many)});
  expect_same_error("e5m2@2", {.scale = TensorView(scales)});
  expect_same_error("mxfp4", {.scale = 2.0});
  expect_same_error("e5m2", {.rounding = Stochastic{.random = draws}});
  expect_same_error("e5m2", {.rounding = Stochastic{.random = scales}});
  expect_same_error("e5m2", {.rounding = Stochastic{.bits = 33}});

  const Tensor wide = Tensor::copy_of({std::vector<std::uint8_t>{1, 2, 3, 16}, {2, 2}});
  for (const Tensor& codes : {wide, values}) {
    EXPECT_EQ(error_of([&] { cuda::decode({}, on_gpu(codes), gpu_values, "e2m1"); }),
              error_of([&] { decode(codes, values, "e2m1"); }));
  }
}

TEST(GpuErrors, NameWhatAKernelCannotReach) {
  const Tensor gpu = on_gpu(awkward_floats({512}));
  const Tensor host = awkward_floats({512});
  EXPECT_THAT(error_of([&] { cuda::quantize({}, host, gpu, "e5m2"); }), HasSubstr("x is not in"));
  EXPECT_THAT(error_of([&] { cuda::quantize({}, gpu, host, "e5m2"); }), HasSubstr("out is not in"));

  const MutableView misaligned(gpu.data + 1, kFloat, {2});
  EXPECT_THAT(error_of([&] { cuda::quantize({}, misaligned, misaligned, "e5m2"); }),
              HasSubstr("aligned"));
  MutableView scrambled(gpu.data, kFloat, Shape(9, 2));
  for (int axis = 0; axis < 9; ++axis) scrambled.strides.push_back(4 << axis);
  EXPECT_THAT(error_of([&] { cuda::quantize({}, scrambled, scrambled, "e5m2"); }),
              HasSubstr("at most 8 axes"));

  cuda::Quantized blocks = cuda::block_quantize({}, gpu, "mxfp4");
  blocks.block = {16};
  EXPECT_THAT(error_of([&] { cuda::dequantize({}, blocks, gpu); }), HasSubstr("scales"));
  blocks.block = {0};
  EXPECT_THAT(error_of([&] { cuda::dequantize({}, blocks, gpu); }), HasSubstr("positive length"));
}

}  // namespace
}  // namespace fewbits::test
