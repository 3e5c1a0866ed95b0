#include <Random123/philox.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "cast/draws/noise_definition.hpp"
#include "cast/draws/philox.hpp"
#include "cast/draws/stochastic_names.hpp"
#include "cast/kernels.hpp"
#include "fewbits/cast.hpp"
#include "support/runtime.hpp"

namespace fewbits::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<float> wave(std::size_t count) {
  std::vector<float> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i)) * 3;
  return values;
}

std::vector<std::uint8_t> codes_of(const TensorView& values, const NumberType& type,
                                   const CastOptions& options = {}) {
  std::vector<std::uint8_t> codes(values.size());
  encode(values, MutableView(codes, values.shape), type, options);
  return codes;
}

TEST(Philox, EqualsRandom123) {
  constexpr std::uint64_t kSeed = 0x0123456789ABCDEF;
  // Unaligned, across the counter's low word, and across the end of the stream.
  for (const std::uint64_t first : {0ULL, 3ULL, (4ULL << 32) - 70, UINT64_MAX - 70ULL}) {
    std::vector<std::uint32_t> expected(333);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const std::uint64_t counter = (first + i) / 4;
      const philox4x32_ctr_t words =
          philox4x32_R(10, {{std::uint32_t(counter), std::uint32_t(counter >> 32), 0, 0}},
                       {{0x89ABCDEF, 0x01234567}});
      expected[i] = words.v[(first + i) % 4];
    }
    for_each_isa([&] {
      std::vector<std::uint32_t> words(expected.size());
      detail::fill_draws(kSeed, first, words.size(), words.data());
      EXPECT_EQ(words, expected);
    });
  }
}

TEST(Stochastic, SameBitsOnEveryInstructionSetAndInShards) {
  std::vector<float> values = wave(1700);
  std::ranges::copy(std::array{0.0F, 448.0F, 460.0F, -1e9F, INFINITY, NAN, 1e-40F}, values.begin());
  for (const auto& [name, density] : detail::kDensityNames) {
    SCOPED_TRACE(name);
    const NumberType type = "e4m3fn,overflow=ieee";
    Stochastic rounding{.seed = 5, .offset = 1, .bits = 20, .density = density, .loc = 0.1};
    const auto whole = codes_of(values, type, {.rounding = rounding});
    std::vector<float> expected(values.size());
    decode(whole, expected, type);
    for_each_isa([&] {
      for (const std::size_t first : {0, 7, 801}) {
        rounding.offset = 1 + first;
        const std::vector<double> shard(values.data() + first, values.data() + values.size());
        std::vector<float> real(shard.size());
        quantize(std::span(values).subspan(first), real, type, {.rounding = rounding});
        EXPECT_TRUE(std::ranges::equal(codes_of(shard, type, {.rounding = rounding}),
                                       std::span(whole).subspan(first)));
        EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(real)),
                                       std::as_bytes(std::span(expected).subspan(first))));
      }
    });
  }
}

TEST(Noise, TablesGiveTheChoicesOfTheFormula) {
  // Steep, flat and cut-off chances, with draws right at the chance and values that are exact.
  const std::vector<Stochastic> noises{
      {.density = Density::normal, .spread = 1e-3},
      {.bits = 3, .density = Density::laplace, .loc = -0.2, .spread = 0.1},
      {.density = Density::truncated_logistic, .loc = -3, .spread = 0.2, .low = -0.3, .high = 0.4},
      {.density = Density::logit_normal, .spread = 9},
      {.low = 0.25, .high = 0.25},
      {.density = Density::bernoulli, .p_down = 0.3}};
  std::vector<float> values = wave(2000);
  for (std::size_t i = 0; i < values.size(); i += 3) values[i] = std::round(values[i] * 16) / 16;
  const std::vector<double> doubles(values.begin(), values.end());
  for (const Stochastic& settings : noises) {
    const detail::ShapedNoise noise = *detail::noise_of(settings);
    const detail::CastPlan plan = detail::make_stochastic_plan(
        Format::e4m3fn(), settings.bits, Variant::truncate, Overflow::saturate);
    std::vector<std::uint32_t> draws;
    std::vector<std::uint8_t> expected;
    for (const double value : doubles) {
      const double fraction = detail::position_of(plan.format, std::fabs(value)).fraction;
      const double chance = detail::shaped::chance_toward_zero(noise, fraction, fraction > 0);
      const std::uint32_t word = detail::draw(1, draws.size());
      const std::int32_t distance = static_cast<std::int32_t>(word) / (1 << word % 31);
      const double near = chance * 0x1p32 + distance;
      draws.push_back(static_cast<std::uint32_t>(std::clamp(near, 0.0, 0x1p32 - 1)));
      expected.push_back(detail::encode_shaped(plan, noise, value, draws.back()));
    }
    const auto expect_same = [&]<class T>(const std::vector<T>& from) {
      std::vector<std::uint8_t> codes(from.size());
      detail::cast_run(plan, detail::CastRun<T>{from.data(), from.size(), detail::CastOutput::codes,
                                                codes.data(), 1, nullptr, draws.data(), &noise});
      EXPECT_TRUE(codes == expected);
    };
    for_each_isa([&] {
      expect_same(values);
      expect_same(doubles);
    });
  }
}

TEST(Stochastic, SameBitsOnEveryThreadCount) {
  const std::vector<float> values = wave(200'003);
  const auto expected = codes_of(values, "e5m2,rounding=stochastic,seed=9");
  for_each_thread_count(
      [&] { EXPECT_TRUE(codes_of(values, "e5m2,rounding=stochastic,seed=9") == expected); });
}

TEST(Noise, OwnFunctionsAgreeWithTheSystems) {
  const auto normal = [](double z) { return std::erfc(-z / std::sqrt(2.0)) / 2; };
  for (const double spread : {0.016, 0.2, 5.0}) {
    for (int step = 1; step < 512; ++step) {
      const double fraction = step / 512.0;
      const double z = (0.5 - fraction - 0.05) / spread;
      const auto expect = [&](Density density, double wanted) {
        const auto noise = detail::noise_of({.density = density, .loc = 0.05, .spread = spread});
        // An error of 2^-53 in z, which is at most 35, becomes z^2 times that in a normal tail.
        EXPECT_NEAR(detail::shaped::chance_toward_zero(*noise, fraction, true), wanted,
                    wanted * 1e-12 + 1e-300);
      };
      expect(Density::normal, normal(z));
      expect(Density::laplace, z < 0 ? std::exp(z) / 2 : 1 - std::exp(-z) / 2);
      expect(Density::logistic, 1 / (1 + std::exp(-z)));
      expect(Density::logit_normal, normal((std::log((1 - fraction) / fraction) - 0.05) / spread));
    }
  }
}

TEST(Cast, EveryLengthStaysInsideItsOutput) {
  const std::vector<float> values = wave(70);
  const auto all = codes_of(values, "e2m3@0.3");
  for_each_isa([&] {
    for (std::size_t count = 0; count < values.size(); ++count) {
      const std::vector<float> part(values.data(), values.data() + count);
      std::vector<std::uint8_t> codes(count + 64, 0xEE);
      encode(part, std::span(codes).first(count), "e2m3@0.3");
      EXPECT_TRUE(std::ranges::equal(std::span(codes).first(count), std::span(all).first(count)));
      EXPECT_EQ(std::ranges::count(codes, 0xEE), 64);
    }
  });
}

constexpr std::array kByteFormats{"e4m3fn", "e5m2",         "e4m3fnuz", "e5m2fnuz",
                                  "e3m2",   "e2m1",         "e0m7",     "e3m4,specials=p3109",
                                  "e6m1",   "e2m3,bias=-90"};

/// Every value and tie of a format with both neighbours in T, and then what lies beyond its range.
template <class T>
std::vector<T> ties_of(const Format& format) {
  std::vector<T> values;
  T below = 0;
  for (std::uint32_t code = 1; code <= format.max_code(); ++code) {
    const T above = detail::decode_value(format, code);
    for (const T point : {below, (below + above) / 2}) {
      for (const T x : {point, std::nextafter(point, T{0}), std::nextafter(point, above)}) {
        values.insert(values.end(), {x, -x});
      }
    }
    below = above;
  }
  for (const T beyond : {below, below * T{1.01}, below * 2, T{3e38}, T{INFINITY}, T{NAN}}) {
    if (std::isnan(beyond) && !format.has_nan()) continue;
    values.insert(values.end(), 70, 0);
    values.insert(values.end(), {beyond, -beyond});
  }
  values.insert(values.end(), 70, 0);
  return values;
}

template <class T>
void expect_bytes_of_the_definition(const Format& format) {
  for (const double scale : {1.0, 0.3}) {
    std::vector<T> values = ties_of<T>(format);
    for (T& value : values) value *= static_cast<T>(scale);
    for (const Overflow policy : {Overflow::saturate, Overflow::ieee, Overflow::propagate}) {
      const detail::CastPlan plan = detail::make_plan(format, Round::nearest_even, policy);
      std::vector<std::uint8_t> expected;
      expected.reserve(values.size());
      for (const T value : values) {
        expected.push_back(
            detail::encode_value(plan, detail::scaled_down(value, static_cast<T>(scale))));
      }
      for_each_isa([&] {
        EXPECT_TRUE(codes_of(values, format, {.scale = scale, .overflow = policy}) == expected);
      });
    }
  }
}

TEST(Cast, BytesAreThoseOfTheDefinition) {
  for (const char* name : kByteFormats) {
    SCOPED_TRACE(name);
    expect_bytes_of_the_definition<float>(Format::parse(name));
    expect_bytes_of_the_definition<double>(Format::parse(name));
  }
}

TEST(Cast, ALoneSpecialIsFoundInEveryLane) {
  for (const char* name : {"e4m3fn", "e5m2,overflow=propagate", "e4m3fnuz,overflow=nan"}) {
    const NumberType type = name;
    const detail::CastPlan plan =
        detail::make_plan(type.format, Round::nearest_even, type.overflow_policy());
    for (const std::uint32_t bits : {0x7F80FF00U, 0xFFC08000U, 0xFF800000U, 0x44000000U}) {
      for (std::size_t at = 0; at < 200; at += 3) {
        std::vector<float> values = wave(200);
        values[at] = std::bit_cast<float>(bits);
        std::vector<std::uint8_t> expected(values.size());
        std::ranges::transform(values, expected.begin(),
                               [&](float x) { return detail::encode_value(plan, x); });
        for_each_isa([&] { EXPECT_TRUE(codes_of(values, type) == expected) << name << at; });
      }
    }
  }
}

TEST(Cast, HalvesAreThoseOfTheDefinition) {
  // Specials stand alone, so that each meets the loop for ordinary values.
  std::vector<float> values = wave(6000);
  std::size_t at = 0;
  for (const std::uint32_t bits : {0x3F808000U, 0x3F818000U, 0xBF801000U, 0x7F7FFFFFU, 0xFF800000U,
                                   0x80008000U, 0x7F800001U, 0xFFFFFFFFU}) {
    values[at += 701] = std::bit_cast<float>(bits);
  }
  for (const Format format : {Format::bf16(), Format::fp16()}) {
    for (const Overflow policy : {Overflow::ieee, Overflow::saturate, Overflow::nan}) {
      const detail::CastPlan plan = detail::make_plan(format, Round::nearest_even, policy);
      std::vector<std::uint16_t> expected(values.size());
      std::ranges::transform(values, expected.begin(),
                             [&](float x) { return detail::encode_value(plan, x); });
      std::vector<float> expected_real(values.size());
      decode(expected, expected_real, format);
      for_each_isa([&] {
        std::vector<std::uint16_t> codes(values.size());
        std::vector<float> real(values.size());
        encode(values, codes, format, {.overflow = policy});
        quantize(values, real, format, {.overflow = policy});
        EXPECT_TRUE(codes == expected);
        EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(real)),
                                       std::as_bytes(std::span(expected_real))));
      });
    }
  }
}

TEST(Decode, BytesHaveTheValuesOfTheDefinition) {
  for (const char* name : kByteFormats) {
    const Format format = Format::parse(name);
    // Each byte at its own place in a run, which ends in a part of a group.
    std::vector<std::uint8_t> codes(141, 1);
    std::vector<float> floats(codes.size());
    std::vector<double> doubles(codes.size());
    for_each_isa([&] {
      for (unsigned byte = 0; byte < 256; ++byte) {
        const std::size_t at = byte * 7 % codes.size();
        codes[at] = byte;
        detail::decode_run(format, detail::DecodeRun<float>{codes.data(), codes.size(),
                                                            floats.data(), 3.0F, nullptr});
        detail::decode_run(format, detail::DecodeRun<double>{codes.data(), codes.size(),
                                                             doubles.data(), 1.0, nullptr});
        codes[at] = 1;
        const float value = detail::decode_value(format, byte);
        EXPECT_EQ(std::bit_cast<std::uint32_t>(floats[at]),
                  std::bit_cast<std::uint32_t>(detail::scaled_up(value, 3.0F)))
            << name << " " << byte;
        EXPECT_EQ(std::bit_cast<std::uint64_t>(doubles[at]),
                  std::bit_cast<std::uint64_t>(double{value}))
            << name << " " << byte;
      }
    });
  }
}

TEST(Cast, IgnoresTheCallersFloatFlags) {
  const std::vector<float> tiny(37, 0x1p-130F);
  const std::vector<float> nearly_one(37, 1.001F);
  const std::vector<std::uint8_t> zeros(37);
  for_each_isa([&] {
    std::vector<std::uint16_t> bf16(37);
    std::vector<std::uint32_t> scale_bits(37);
    std::vector<float> rounded(37);
    with_hostile_float_flags([&] {
      encode(tiny, bf16, "bf16");
      decode(zeros, {scale_bits.data(), ElementType::of<float>(), {37}}, "e8m0");
      quantize(nearly_one, rounded, "e4m3fn");
      EXPECT_THAT(codes_of(tiny, "e4m3fn", {.scale = 0x1p-130}), Each(0x38));
      EXPECT_THAT(codes_of(tiny, "e4m3fn", {.scale = TensorView(tiny)}), Each(0x38));
    });
    EXPECT_THAT(bf16, Each(0x0008));
    EXPECT_THAT(scale_bits, Each(0x00400000));
    EXPECT_THAT(rounded, Each(1));
  });
}

TEST(Cast, QuotientsOutsideFloat64KeepTheirSide) {
  for_each_isa([] {
    EXPECT_THAT(codes_of(std::vector(19, 1e-300), "e4m3fn@2^900,rounding=up"), Each(1));
    EXPECT_THAT(codes_of(std::vector(19, 1e300), "e5m2@2^-900,overflow=propagate"), Each(0x7B));
  });
}

TEST(Cast, NamesTheFirstNanOfAFormatWithoutOne) {
  for_each_isa([] {
    for (const std::size_t at : {0, 17, 40, 44}) {
      std::vector<float> values(45, 1);
      values[at] = NAN;
      const std::string index = "[" + std::to_string(at / 9) + ", " + std::to_string(at % 9) + "]";
      EXPECT_THAT(error_of([&] { codes_of({values, {5, 9}}, "e2m1"); }), HasSubstr(index));
    }
  });
}

TEST(Cast, ShiftedOverlapGivesTheResultOfACopy) {
  std::vector<float> values = wave(5000);
  std::vector<float> expected(4999);
  quantize(std::span(values).first(4999), expected, "e3m2");
  quantize(std::span(values).first(4999), std::span(values).last(4999), "e3m2");
  EXPECT_TRUE(std::ranges::equal(std::span(values).last(4999), expected));
}

TEST(Cast, ScalesBroadcastAlongEitherAxis) {
  const std::vector<float> values{1, 2, 3, 4, 6, 8};
  const std::vector<double> rows{1, 2};
  const std::vector<std::int32_t> columns{1, 2, 4};
  EXPECT_THAT(codes_of({values, {2, 3}}, "e2m1", {.scale = TensorView(rows, {2, 1})}),
              ElementsAre(2, 4, 5, 4, 5, 6));
  EXPECT_THAT(codes_of({values, {2, 3}}, "e2m1", {.scale = TensorView(columns)}),
              ElementsAre(2, 2, 2, 6, 5, 4));
}

}  // namespace
}  // namespace fewbits::test
