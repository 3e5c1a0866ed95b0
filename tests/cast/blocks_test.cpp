#include <bit>
#include <cmath>
#include <random>
#include <vector>

#include "cast/caster.hpp"
#include "cast/draws/philox.hpp"
#include "fewbits/cast.hpp"
#include "fewbits/choose_scale.hpp"
#include "fewbits/packing.hpp"
#include "quant/chosen_scales.hpp"
#include "quant/magnitudes.hpp"
#include "quant/quantized_runs.hpp"
#include "quant/scale_rules.hpp"
#include "support/runtime.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace {

using namespace detail;
using Bytes = std::vector<std::uint8_t>;

Bytes bytes_of(const TensorView& view) {
  Bytes bytes(byte_count(view.type, view.shape));
  gather(view, 0, view.size(), bytes.data());
  return bytes;
}

/// Stretches of similar magnitudes, from the subnormals up to 2^top, with ties and specials.
std::vector<float> awkward_values(std::size_t count, int top) {
  std::mt19937 random(static_cast<unsigned>(count));
  std::vector<float> values(count);
  for (std::size_t i = 0, field = 0; i < count; ++i) {
    if (i % 32 == 0) field = random() % 4 == 0 ? random() % 3 : top + 127 - random() % 24;
    auto bits =
        static_cast<std::uint32_t>(random()) & (random() % 2 == 0 ? 0x807FFFFF : 0x80780000);
    bits |= static_cast<std::uint32_t>(field - std::min<std::size_t>(field, random() % 8)) << 23;
    values[i] = std::bit_cast<float>(bits);
    if (random() % 1000 == 0) values[i] = random() % 2 == 0 ? NAN : -INFINITY;
  }
  return values;
}

struct Expected {
  Bytes codes;
  Bytes scales;
  std::vector<float> real;
};

/// A matrix by the scalar definitions, one block at a time.
Expected by_definition(const std::vector<float>& x, const Shape& shape, const NumberType& type,
                       const BlockOptions& options) {
  const Shape block = type.block_in(shape, options.axis);
  const Shape counts = block_counts(shape, block);
  const auto block_of = [&](std::size_t i) {
    return i / shape[1] / block[0] * counts[1] + i % shape[1] / block[1];
  };
  std::vector<float> largest(element_count(counts));
  float largest_finite = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const float magnitude = std::isnan(x[i]) ? INFINITY : std::abs(x[i]);
    largest[block_of(i)] = std::max(largest[block_of(i)], magnitude);
    if (std::isfinite(magnitude)) largest_finite = std::max(largest_finite, magnitude);
  }
  const BlockRule rule = make_block_rule(checked_type(type, options), largest_finite);
  const Decoding decoding{type.format, rule.tensor_scale};
  const CastPlan plan = Caster(type).plan();
  Expected expected{{}, Bytes(largest.size()), {}};
  for (std::size_t i = 0; i < x.size(); ++i) {
    const BlockScale<float> scale = block_scale(rule, largest[block_of(i)]);
    const std::uint32_t word = plan.random_bits == 0 ? 0 : draw(7, i);
    expected.scales[block_of(i)] = scale.code;
    expected.codes.push_back(
        scale.divisor == 0
            ? 0
            : encode_value(plan, block_quotient(rule.multiplies(), x[i], scale.divisor), word));
    expected.real.push_back(
        real_value(decoding, expected.codes.back(), decode_value(rule.format, scale.code)));
  }
  return expected;
}

void expect_definition(const Shape& shape, int top, const NumberType& type,
                       const BlockOptions& options) {
  SCOPED_TRACE(type.to_string() + " " + shape_text(shape) + " axis " +
               std::to_string(options.axis));
  const std::vector<float> x = awkward_values(element_count(shape), top);
  const Expected expected = by_definition(x, shape, type, options);
  test::for_each_isa([&] {
    test::with_hostile_float_flags([&] {
      const Quantized result = block_quantize({x, shape}, type, options);
      EXPECT_TRUE(bytes_of(result.codes()) == expected.codes);
      EXPECT_TRUE(bytes_of(result.scales()) == expected.scales);
      EXPECT_TRUE(bytes_of(result.dequantize()) == bytes_of(expected.real));
      std::vector<float> real = x;
      quantize_with_chosen_scales({real, shape}, {real, shape}, type, options);
      EXPECT_TRUE(bytes_of(real) == bytes_of(expected.real));
    });
  });
}

TEST(Blocks, KernelsGiveTheBitsOfTheDefinition) {
  for (const char* name :
       {"mxfp8-e4m3", "mxfp8-e5m2", "mxfp6-e3m2", "mxfp6-e2m3", "mxfp4", "mxint8"}) {
    for (const ScaleRule rule :
         {ScaleRule::floor, ScaleRule::ceil, ScaleRule::even, ScaleRule::rceil}) {
      expect_definition({40, 64}, 127, name, {.axis = 1, .scale_rule = rule});
    }
    expect_definition({2, 2100}, 0, name, {.axis = 1});
    expect_definition({70, 21}, -104, name, {.axis = 0});
  }
  for (const int top : {-104, 0, 127}) {
    for (const int axis : {0, 1}) {
      for (const char* type :
           {"nvfp4", "nvfp4,scale_rule=transformer-engine", "nvfp4,block=16x16"}) {
        expect_definition({17, 530}, top, type, {.axis = axis});
      }
    }
  }
  for (const char* type :
       {"mxfp4,group=16", "mxint8,group=48", "nvfp4,group=32", "mxfp4,group=7"}) {
    expect_definition({5, 2100}, 0, type, {.axis = 1});
  }
}

TEST(Blocks, RaggedRowsGiveTheBitsOfTheDefinition) {
  for (const Shape& shape : {Shape{300, 1}, {290, 7}, {70, 40}, {5, 1003}, {3, 2049}}) {
    for (const char* type : {"mxfp4", "nvfp4", "mxint8,group=48", "mxfp8-e4m3,group=20",
                             "mxfp4,rounding=stochastic,seed=7"}) {
      expect_definition(shape, 0, type, {.axis = 1});
    }
  }
}

TEST(Blocks, RaggedRowsStayWithinTheirThread) {
  const Shape shape{3400, 41};
  const std::vector<float> x = awkward_values(element_count(shape), 0);
  const Expected expected = by_definition(x, shape, "mxfp4", {.axis = 1});
  test::for_each_thread_count([&] {
    EXPECT_TRUE(bytes_of(block_quantize({x, shape}, "mxfp4").codes()) == expected.codes);
  });
}

TEST(Magnitudes, OfHalvesAreThoseOfTheirValues) {
  using Side = Counted::Side;
  for (const Format format : {Format::fp16(), Format::bf16()}) {
    test::for_each_isa([&] {
      std::vector<std::uint16_t> codes(100, 0x8001);
      codes[3] = 0x4200;
      codes[50] = 0xC400;
      codes[60] = format.max_code() + 1;
      const TensorView view(codes.data(), ElementType::coded(format), {codes.size()});
      EXPECT_EQ(largest_magnitude(view, {}), INFINITY);
      EXPECT_EQ(largest_magnitude(view, kFiniteValues), decode_value(format, 0x4400));
      EXPECT_EQ(largest_magnitude(view, {true, Side::above_zero}), decode_value(format, 0x4200));
      EXPECT_EQ(largest_magnitude(view, {false, Side::below_zero}), decode_value(format, 0x4400));
      codes[99] = 0x4500;
      EXPECT_EQ(largest_magnitude(view, kFiniteValues), decode_value(format, 0x4500));
      codes[7] = 0xFFFF;
      EXPECT_TRUE(std::isnan(largest_magnitude(view, {})));
    });
  }
}

template <class T>
void expect_magnitudes_count_as_asked() {
  using Side = Counted::Side;
  const std::vector<T> specials{-INFINITY, NAN, -2, -0.0, 3, -NAN, INFINITY};
  const BlockRows rows{3, 70, 48};
  for (const Side side : {Side::both, Side::below_zero, Side::above_zero}) {
    for (const bool finite_only : {false, true}) {
      for (const T special : specials) {
        std::vector<T> values(rows.size() + BlockRows::kOverreach, 0);
        values[rows.length + 1] = special;
        const bool counts = (std::isfinite(special) || !finite_only) &&
                            side != (std::signbit(special) ? Side::above_zero : Side::below_zero);
        std::vector<T> expected(rows.blocks(), 0);
        expected[2] = counts ? std::abs(special) : 0;
        test::for_each_isa([&] {
          std::vector<T> maxima(values.size(), 0);
          fold_magnitudes(values.data(), rows.size(), {finite_only, side}, maxima.data());
          const std::vector found{largest_in_run(values.data(), rows.size(), {finite_only, side}),
                                  maxima[rows.length + 1]};
          EXPECT_EQ(bytes_of(found), bytes_of(std::vector(2, expected[2])));
          block_magnitudes(values.data(), rows, {finite_only, side}, maxima.data());
          maxima.resize(rows.blocks());
          EXPECT_EQ(bytes_of(maxima), bytes_of(expected));
        });
      }
    }
  }
}

TEST(Magnitudes, CountAsAsked) {
  expect_magnitudes_count_as_asked<float>();
  expect_magnitudes_count_as_asked<double>();
}

TEST(Blocks, GgmlRowsHaveTheSameBitsOnEveryInstructionSet) {
  for (const Shape& shape : {Shape{9, 40}, {9, 225}, {5, 1003}, {2, 2300}, {3, 256}}) {
    const std::vector<float> x = awkward_values(element_count(shape), 5);
    for (const char* type : {"q8_0", "q4_0"}) {
      std::vector<Bytes> first;
      test::for_each_isa([&] {
        const Quantized cast = block_quantize({x, shape}, type);
        const std::vector parts{bytes_of(cast.codes()), bytes_of(cast.scales())};
        if (first.empty()) first = parts;
        EXPECT_TRUE(parts == first) << type << shape_text(shape);
      });
    }
  }
}

TEST(Blocks, IntegersAndTablesHaveTheSameBitsOnEveryInstructionSet) {
  const Shape shape{19, 300};
  std::vector<float> floats = awkward_values(element_count(shape), 5);
  std::ranges::replace_if(floats, [](float x) { return !std::isfinite(x); }, 2.5F);
  const std::vector<double> doubles(floats.begin(), floats.end());
  for (const std::string element : {"int8", "uint4", "int11", "nf4", "iq4-nl"}) {
    for (const char* scales : {"", "@0.3", "@auto", ",group=32", ",block=8x40", "@2,rounding=up",
                               ",group=64,rounding=stochastic,seed=1,scale_rule=rceil"}) {
      for (const TensorView& x : {TensorView(floats, shape), TensorView(doubles, shape)}) {
        std::vector<Bytes> first;
        test::for_each_isa([&] {
          const Quantized cast = block_quantize(x, element + scales);
          const Tensor real(x.type, shape);
          quantize(x, real, element + scales);
          const std::vector parts{bytes_of(cast.codes()), bytes_of(cast.dequantize()),
                                  bytes_of(real)};
          if (first.empty()) first = parts;
          EXPECT_TRUE(parts == first) << element << scales;
        });
      }
    }
  }
}

TEST(Blocks, DrawsGoByPositionOnAnyNumberOfThreads) {
  const NumberType type = "mxfp4,rounding=stochastic,seed=7";
  test::for_each_thread_count([&] {
    for (const int axis : {0, 1}) expect_definition({130, 530}, 0, type, {.axis = axis});
  });
}

TEST(Blocks, PartsWithTheWholeMagnitudeGiveTheWholeResult) {
  const std::vector<float> x = awkward_values(4096, 3);
  const TensorView whole(x, {64, 64});
  for (const char* type : {"nvfp4", "e4m3fn@auto"}) {
    const Tensor expected = block_quantize(whole, type).dequantize();
    const Quantized row =
        encode_with_chosen_scales(slice(whole, 0, 5, 6), type, {}, reach_of(whole, type));
    EXPECT_EQ(bytes_of(row.dequantize()), bytes_of(slice(expected, 0, 5, 6)));
  }
}

TEST(Blocks, OnlyTheNamedElementsAreTaken) {
  NumberType type = "mxfp4";
  type.format = Format::fp16();
  EXPECT_THAT(test::error_of([&] { block_quantize(std::vector{1.0F}, type); }),
              testing::HasSubstr("no cast chooses such levels for fp16"));
}

TEST(Quantized, PartsComeOutAsFloats) {
  const std::vector x{-1.5F, 0.25F, 12.0F, -4.0F};
  const Quantized tensor = block_quantize({x, {2, 2}}, "mxint8").transposed();
  std::vector<float> stored(4);
  load_stored(tensor, 0, 4, stored.data());
  EXPECT_THAT(stored, testing::ElementsAre(-1.5, 1.5, 0.25, -0.5));
  const Tensor grid = level_grid(tensor);
  EXPECT_EQ(grid.shape, (Shape{1, 2}));
  EXPECT_EQ(bytes_of(grid), bytes_of(std::vector{1.0F, 8.0F}));
}

TEST(ChooseScale, IsTheSameOnEveryInstructionSetAndThreadCount) {
  const std::vector<float> x = awkward_values(17000, 0);
  for (const ScaleOptions& options : {ScaleOptions{.axes = {{0}}},
                                      {.axes = {{1}}},
                                      {.method = ScaleMethod::mse, .power_of_two = true}}) {
    const Bytes first = bytes_of(choose_scale({x, {170, 100}}, "e2m1", options));
    test::for_each_isa([&] {
      test::for_each_thread_count(
          [&] { EXPECT_EQ(bytes_of(choose_scale({x, {170, 100}}, "e2m1", options)), first); });
    });
  }
}

TEST(Packing, EveryInstructionSetWritesTheBitStream) {
  std::mt19937 random(1);
  for (const Format format : {Format::e2m1(), Format::e3m2(), Format(2, 2)}) {
    const auto bits = static_cast<std::size_t>(format.bits());
    Bytes codes(4096 + 777);
    Bytes stream(ceil_div(codes.size() * bits, 8));
    for (std::size_t i = 0; i < codes.size() * bits; ++i) {
      const unsigned bit = random() % 2;
      codes[i / bits] |= bit << i % bits;
      stream[i / 8] |= bit << i % 8;
    }
    test::for_each_isa([&] {
      EXPECT_TRUE(bytes_of(pack(codes, format)) == stream);
      EXPECT_TRUE(bytes_of(unpack(stream, format, codes.size())) == codes);
    });
  }
}

}  // namespace
}  // namespace fewbits
