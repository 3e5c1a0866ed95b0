#include "fewbits/format.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/fail.hpp"
#include "format/names.hpp"

namespace fewbits {
namespace {

using detail::fail;

constexpr int kFloatMaxExponent = 127;
constexpr int kFloatLowestBit = -149;

// In the order of Format::Table. The values are those of bitsandbytes and of ggml.
constexpr std::array<std::array<float, Format::kTableSize>, 2> kTables{{
    {-1.0F, -0.6961928009986877F, -0.5250730514526367F, -0.39491748809814453F,
     -0.28444138169288635F, -0.18477343022823334F, -0.09105003625154495F, 0.0F,
     0.07958029955625534F, 0.16093020141124725F, 0.24611230194568634F, 0.33791524171829224F,
     0.44070982933044434F, 0.5626170039176941F, 0.7229568362236023F, 1.0F},
    {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
}};

/// Several times as fast as std::ldexp, which shows in a short cast.
double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// The largest value is significand x 2^(exponent - bias).
struct Largest {
  std::uint32_t significand;
  int exponent;
};

Largest largest_of(const Format& format) {
  const std::uint32_t hidden_bit = std::uint32_t{1} << format.man();
  const auto field = static_cast<int>(format.max_code() >> format.man());
  const std::uint32_t fraction = format.max_code() & (hidden_bit - 1);
  return {field == 0 ? fraction : hidden_bit | fraction, std::max(field, 1) - format.man()};
}

}  // namespace

Format::Format(int exp, int man, const FormatOptions& options)
    : exp_(exp), man_(man), specials_(options.specials), subnormals_(options.subnormals) {
  if (exp < 0 || exp > 8) fail("a format needs 0 to 8 exponent bits, not {}", exp);
  if (man < 0 || man > 23) fail("a format needs 0 to 23 fraction bits, not {}", man);
  bias_ = options.bias.value_or(detail::default_bias(exp));
  if (exp == 0) {
    if (specials_ != Specials::ieee && specials_ != Specials::none) {
      fail("a format without exponent bits is fixed point and has no specials; use specials=none");
    }
    specials_ = Specials::none;
  }
  if (man == 0 && specials_ == Specials::ieee) {
    fail("with no fraction bits, ieee specials leave NaN no code; use fn, fnuz, p3109 or none");
  }

  const Largest largest = largest_of(*this);
  if (largest.significand == 0) fail("e{}m{} holds no value but zero; give it more bits", exp, man);
  if (!subnormals_ && (max_code() >> man) == 0) {
    fail("every value of e{}m{} is subnormal; turn subnormals on or add exponent bits", exp, man);
  }
  const int top_bit = static_cast<int>(std::bit_width(largest.significand)) - 1 + largest.exponent;
  const int least_bias = top_bit - kFloatMaxExponent;
  const int most_bias = 1 - man - kFloatLowestBit;
  if (least_bias > most_bias) {
    fail("e{}m{} with these specials spans more than float32; use specials=ieee or fewer bits", exp,
         man);
  }
  if (bias_ < least_bias || bias_ > most_bias) {
    fail("e{}m{} with bias {} has values that float32 cannot hold; use a bias from {} to {}", exp,
         man, bias_, least_bias, most_bias);
  }
}

Format Format::integers(int bits, bool is_signed, int zero) {
  if (bits < 2 || bits > 16) fail("an integer type needs 2 to 16 bits, not {}", bits);
  const int least = is_signed ? -(1 << (bits - 1)) : 0;
  const int most = least + (1 << bits) - 1;
  if (zero < least || zero > most) {
    fail("the zero of {}int{} must be from {} to {}, not {}", is_signed ? "" : "u", bits, least,
         most, zero);
  }
  Format format{0, bits - 1, 2 - bits, Specials::none};
  format.signed_ = is_signed;
  format.encoding_ = is_signed ? Encoding::twos_complement : Encoding::unsigned_integer;
  format.zero_ = zero;
  return format;
}

std::span<const float, Format::kTableSize> Format::table() const {
  return kTables.at(static_cast<std::size_t>(table_));
}

double Format::lowest() const {
  if (is_table()) return table().front();
  if (is_integer()) return max() - ((1 << bits()) - 1) * smallest_subnormal();
  return signed_ ? -max() : smallest_normal();
}

double Format::reach() const { return lowest() < 0 ? std::min(max(), -lowest()) : max(); }

double Format::max() const {
  if (is_table()) return table().back();
  if (is_integer()) return (static_cast<int>(max_code()) - zero_) * smallest_subnormal();
  const Largest largest = largest_of(*this);
  return largest.significand * power_of_two(largest.exponent - bias_);
}

double Format::smallest_normal() const { return power_of_two(min_exponent()); }

double Format::smallest_subnormal() const {
  if (is_table()) return *std::ranges::upper_bound(table(), 0.0F);
  return power_of_two(min_exponent() - (subnormals_ ? man_ : 0));
}

double Format::eps() const { return power_of_two(-man_); }

}  // namespace fewbits
