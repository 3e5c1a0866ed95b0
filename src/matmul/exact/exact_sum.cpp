#include "matmul/exact/exact_sum.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fewbits::detail {
namespace {

constexpr int kFractionBits = 52;
constexpr std::uint64_t kHiddenBit = std::uint64_t{1} << kFractionBits;
constexpr std::int64_t kDigitMask = 0xFFFFFFFF;
// An addition changes a digit by less than 2^52.
constexpr std::uint32_t kAdditionsPerCarry = 1024;

}  // namespace

void ExactSum::add(double x) {
  if (x == 0) return;
  if (!std::isfinite(x)) {
    specials_ += x;
    return;
  }
  const auto bits = std::bit_cast<std::uint64_t>(std::fabs(x));
  const std::uint64_t place = std::max<std::uint64_t>(bits >> kFractionBits, 1) - 1;
  const auto magnitude = static_cast<std::int64_t>(bits - (place << kFractionBits));
  const std::int64_t sign = x < 0 ? -1 : 1;
  const std::uint64_t shift = place % kDigitBits;
  digits_[place / kDigitBits] += sign * ((magnitude << shift) & kDigitMask);
  digits_[place / kDigitBits + 1] += sign * (magnitude >> (kDigitBits - shift));
  if (++additions_ == kAdditionsPerCarry) carry();
}

void ExactSum::add_product(double x, double y) {
  const double product = x * y;
  add(product);
  if (std::isfinite(product)) add(std::fma(x, y, -product));
}

void ExactSum::add_scaled(ExactSum other, double factor) {
  add(other.specials_ * factor);
  const double sign = other.take_sign();
  for (std::size_t i = 0; i < kDigits; ++i) {
    if (other.digits_[i] == 0) continue;
    const int exponent = static_cast<int>(i) * kDigitBits + kLeastExponent;
    add_product(std::ldexp(sign * static_cast<double>(other.digits_[i]), exponent), factor);
  }
}

double ExactSum::rounded_to_odd() const {
  if (!std::isfinite(specials_)) return specials_;
  ExactSum magnitude = *this;
  const double sign = magnitude.take_sign();
  std::uint64_t kept = 0;
  int exponent = static_cast<int>(kDigits) * kDigitBits + kLeastExponent;
  bool lost = false;
  for (std::size_t i = kDigits; i-- > 0;) {
    const auto digit = static_cast<std::uint64_t>(magnitude.digits_[i]);
    const int taken = std::min(kDigitBits, std::countl_zero(kept) - std::countl_zero(kHiddenBit));
    const std::uint64_t high = digit >> (kDigitBits - taken);
    kept = kept << taken | high;
    exponent -= taken;
    lost = lost || high << (kDigitBits - taken) != digit;
  }
  return std::ldexp(sign * static_cast<double>(kept | (lost ? 1 : 0)), exponent);
}

void ExactSum::carry() {
  for (std::size_t i = 0; i + 1 < kDigits; ++i) {
    digits_[i + 1] += digits_[i] >> kDigitBits;
    digits_[i] &= kDigitMask;
  }
  additions_ = 0;
}

double ExactSum::take_sign() {
  carry();
  if (digits_.back() >= 0) return 1;
  for (std::int64_t& digit : digits_) digit = -digit;
  carry();
  return -1;
}

double round_to_odd(double x, int precision) {
  const std::uint64_t lost = (std::uint64_t{1} << (kFractionBits + 1 - precision)) - 1;
  const auto bits = std::bit_cast<std::uint64_t>(x);
  return std::bit_cast<double>((bits | ((bits & lost) + lost)) & ~lost);
}

}  // namespace fewbits::detail
