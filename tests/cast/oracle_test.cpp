// Casts against MPFR, on every instruction set.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "fewbits/cast.hpp"
#include "format/names.hpp"
#include "support/mpfr_oracle.hpp"
#include "support/runtime.hpp"

namespace fewbits::test {
namespace {

using Random = std::mt19937_64;

int between(Random& random, int least, int most) {
  return least + static_cast<int>(random() % static_cast<unsigned>(most - least + 1));
}

/// Half of them have a bias that puts them near an end of float32's range.
Format random_format(Random& random) {
  for (;;) {
    const int exp = between(random, 0, 8);
    const int man = random() % 2 == 0 ? between(random, 0, 23) : between(random, 22, 27) % 24;
    const int biases[] = {detail::default_bias(exp), between(random, -20, 60),
                          between(random, 122, 150), (1 << exp) - between(random, 100, 130)};
    try {
      return {exp,
              man,
              {.bias = biases[random() % 4],
               .subnormals = random() % 4 != 0,
               .specials = static_cast<Specials>(random() % 5)}};
    } catch (const Error&) {
      continue;
    }
  }
}

Overflow random_policy(Random& random, const Format& format) {
  return static_cast<Overflow>(random() % (format.has_nan() ? 4 : 3));
}

/// A code's value and the tie above it, each with its two neighbours in T, and with both signs.
template <class T>
void add_around(std::vector<T>& values, const Format& format, std::int64_t code) {
  const double value = oracle_magnitude(format, code);
  for (const double point : {value, (value + oracle_magnitude(format, code + 1)) / 2}) {
    const auto near = static_cast<T>(point);
    for (const T x : {near, std::nextafter(near, T{0}), std::nextafter(near, T{INFINITY})}) {
      values.insert(values.end(), {x, -x});
    }
  }
}

template <class T>
std::vector<T> awkward_values(Random& random, const Format& format) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values{Limits::max(), Limits::lowest(), Limits::infinity(), -Limits::infinity(),
                        Limits::min()};
  if (format.has_nan()) values.insert(values.end(), {Limits::signaling_NaN(), -T{NAN}});
  const std::int64_t first_normal = std::int64_t{1} << format.man();
  const std::int64_t last = format.max_code();
  const auto any = static_cast<std::int64_t>(random() % (last + 1));
  for (const std::int64_t code : {std::int64_t{0}, first_normal - 1, any, last - 1, last}) {
    add_around(values, format, code);
  }
  // Without subnormals, this is the tie below the smallest normal.
  values.push_back(static_cast<T>(format.smallest_normal() * (1 - format.eps() / 4)));
  const int lowest = format.min_exponent() - format.man() - 36;
  for (int i = 0; i < 24; ++i) {
    const double significand =
        std::ldexp(static_cast<std::int64_t>(random()) >> random() % 56, -63);
    const int exponent =
        between(random, i % 2 == 0 ? lowest : format.min_exponent(), std::ilogb(format.max()) + 25);
    int unused = 0;
    values.push_back(static_cast<T>(std::ldexp(std::frexp(significand, &unused), exponent)));
  }
  return values;
}

/// `awkward_values`, behind those of them that are in range: a kernel has a loop for each kind.
template <class T>
std::vector<T> test_values(Random& random, const Format& format) {
  const std::vector<T> awkward = awkward_values<T>(random, format);
  std::vector<T> values;
  while (values.size() < 128) {
    std::ranges::copy_if(awkward, std::back_inserter(values),
                         [&](T value) { return std::fabs(value) <= format.max(); });
  }
  values.insert(values.end(), awkward.begin(), awkward.end());
  return values;
}

template <class T>
bool same_bits(T a, T b) {
  return std::bit_cast<std::uint64_t>(double{a}) == std::bit_cast<std::uint64_t>(double{b});
}

/// encode gives `codes`; quantize and decode give their values times `scales` (or the type's).
template <class T>
void expect_cast(const std::vector<T>& values, const std::vector<std::uint32_t>& codes,
                 const NumberType& type, const std::vector<T>& scales = {}) {
  std::vector<T> reals(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    reals[i] = static_cast<T>(oracle_decode(type.format, codes[i]));
    if (!std::isnan(reals[i])) reals[i] *= scales.empty() ? static_cast<T>(type.scale) : scales[i];
  }
  std::optional<Scale> scale;
  if (!scales.empty()) scale = TensorView(scales);
  for_each_isa([&] {
    const Tensor encoded(ElementType::codes_of(type.format), {values.size()});
    std::vector<T> quantized(values.size());
    std::vector<T> decoded(values.size());
    encode(values, encoded, type, {.scale = scale});
    quantize(values, quantized, type, {.scale = scale});
    decode(encoded, decoded, type, {.scale = scale});
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::uint32_t code = 0;
      std::memcpy(&code, encoded.data + i * encoded.type.bytes, encoded.type.bytes);
      if (code == codes[i] && same_bits(quantized[i], reals[i]) &&
          same_bits(decoded[i], reals[i])) {
        continue;
      }
      FAIL() << fmt::format("{:a} to {}: code {}, quantized {:a}, decoded {:a}; wanted {}, {:a}",
                            values[i], type.to_string(), code, quantized[i], decoded[i], codes[i],
                            reals[i]);
    }
  });
}

NumberType type_of(const Format& format, const Rounding& rounding, Overflow overflow) {
  NumberType type = format;
  type.rounding = rounding;
  type.overflow = overflow;
  return type;
}

template <class T>
void expect_as_mpfr(const std::vector<T>& values, const Format& format, Round mode,
                    Overflow overflow) {
  std::vector<std::uint32_t> codes(values.size());
  std::ranges::transform(values, codes.begin(),
                         [&](T value) { return oracle_encode(format, value, mode, overflow); });
  expect_cast(values, codes, type_of(format, mode, overflow));
}

/// The presets, then seeded random formats.
void for_many_formats(int count, const std::function<void(Random&, const Format&)>& body) {
  Random random(count);
  for (const Format& format : Format::presets()) body(random, format);
  for (int i = 0; i < count && !testing::Test::HasFailure(); ++i) {
    body(random, random_format(random));
  }
}

TEST(CastOracle, NeighboursOfEveryTie) {
  for (const Format& format : Format::presets()) {
    if (format.bits() > 16) continue;
    std::vector<float> floats;
    std::vector<double> doubles;
    for (std::int64_t code = 0; code <= format.max_code() + 1; ++code) {
      add_around(floats, format, code);
      if (format.bits() <= 8) add_around(doubles, format, code);
    }
    for (const auto& [name, mode] : detail::kRoundNames) {
      if (format.bits() > 8 && mode != Round::nearest_even) continue;
      expect_as_mpfr(floats, format, mode, Overflow::ieee);
      expect_as_mpfr(doubles, format, mode, Overflow::propagate);
    }
  }
}

TEST(CastOracle, RandomFormatsInEveryMode) {
  for_many_formats(400, [](Random& random, const Format& format) {
    for (const auto& [name, mode] : detail::kRoundNames) {
      expect_as_mpfr(test_values<float>(random, format), format, mode,
                     random_policy(random, format));
      expect_as_mpfr(test_values<double>(random, format), format, mode,
                     random_policy(random, format));
    }
  });
}

template <class T>
void expect_stochastic_as_mpfr(Random& random, const Format& format) {
  const std::vector<T> values = test_values<T>(random, format);
  const int bits = random() % 3 == 0 ? 32 : between(random, 1, 31);
  const auto variant = static_cast<Variant>(random() % 3);
  const Overflow overflow = random_policy(random, format);
  std::vector<std::uint32_t> draws;
  std::vector<std::uint32_t> codes;
  for (const T value : values) {
    // The draws next to a decision, for a value next to a code or a tie.
    const std::uint32_t all = UINT32_MAX >> (32 - bits);
    const std::uint32_t choices[] = {0, all, all / 2, all / 2 + 1, all & std::uint32_t(random())};
    draws.push_back(choices[random() % 5]);
    codes.push_back(oracle_encode(format, value, bits, variant, draws.back(), overflow));
  }
  const Stochastic rounding{.bits = bits, .variant = variant, .random = TensorView(draws)};
  expect_cast(values, codes, type_of(format, rounding, overflow));
}

TEST(CastOracle, StochasticWithGivenDraws) {
  for_many_formats(600, [](Random& random, const Format& format) {
    expect_stochastic_as_mpfr<float>(random, format);
    expect_stochastic_as_mpfr<double>(random, format);
  });
}

TEST(CastOracle, ScalesDivideExactlyOrOnce) {
  for_many_formats(500, [](Random& random, const Format& format) {
    const auto random_scale = [&] {
      const int exponent = random() % 3 == 0 ? between(random, -149, 126) : between(random, -4, 4);
      return std::ldexp(random() % 2 == 0 ? 1.0F : 1.3F, exponent);
    };
    const auto mode = random() % 2 == 0 ? Round::nearest_even : static_cast<Round>(random() % 6);
    NumberType type = type_of(format, mode, random_policy(random, format));
    const bool per_element = random() % 2 == 0;
    if (!per_element) type.scale = random_scale();

    std::vector<float> values = test_values<float>(random, format);
    std::vector<float> scales;
    std::vector<std::uint32_t> codes;
    for (float& value : values) {
      const float scale = per_element ? random_scale() : static_cast<float>(type.scale);
      if (per_element) scales.push_back(scale);
      if (random() % 2 == 0) value *= scale;
      int unused = 0;
      double quotient = std::frexp(scale, &unused) == 0.5F ? double{value} / scale : value / scale;
      if (std::isinf(quotient) && !std::isinf(value)) quotient = std::copysign(DBL_MAX, quotient);
      codes.push_back(oracle_encode(format, quotient, mode, *type.overflow));
    }
    expect_cast(values, codes, type, scales);
  });
}

TEST(CastOracle, EveryCodeDecodes) {
  for_many_formats(200, [](Random& random, const Format& format) {
    const bool every = format.bits() <= 10 || format == Format::fp16() || format == Format::bf16();
    std::vector<std::uint32_t> codes(every ? 1U << format.bits() : 256);
    std::vector<float> expected(codes.size());
    for (std::uint32_t i = 0; i < codes.size(); ++i) {
      codes[i] = every ? i : static_cast<std::uint32_t>(random() >> (64 - format.bits()));
      expected[i] = static_cast<float>(oracle_decode(format, codes[i]));
    }
    for_each_isa([&] {
      std::vector<float> values(codes.size());
      decode(codes, values, format);
      EXPECT_TRUE(std::ranges::equal(values, expected, same_bits<float>)) << format.to_string();
    });
  });
}

TEST(CastProperties, MonotoneAndIdempotent) {
  for_many_formats(150, [](Random& random, const Format& format) {
    std::vector<double> values = awkward_values<double>(random, format);
    std::erase_if(values,
                  [&](double x) { return std::isnan(x) || (x < 0 && !format.is_signed()); });
    std::ranges::sort(values);
    const NumberType type = type_of(format, static_cast<Round>(random() % 6), Overflow::saturate);
    std::vector<float> once(values.size());
    std::vector<float> twice(values.size());
    quantize(values, once, type);
    quantize(once, twice, type);
    EXPECT_TRUE(std::ranges::is_sorted(once)) << type.to_string();
    EXPECT_TRUE(std::ranges::equal(once, twice, same_bits<float>)) << type.to_string();
  });
}

}  // namespace
}  // namespace fewbits::test
