#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace fewbits::detail {

/// A sum of float64 values that loses nothing: a fixed-point number as wide as their whole range.
/// Products of up to six float32 values, and their sums, stay inside that range.
class ExactSum {
 public:
  void add(double x);
  void add_product(double x, double y);
  /// Adds `other` x `factor`.
  void add_scaled(ExactSum other, double factor);

  /// The sum, rounded to odd. Zero is +0. NaNs and infinities combine as in IEEE addition.
  [[nodiscard]] double rounded_to_odd() const;

 private:
  static constexpr int kDigitBits = 32;
  static constexpr int kLeastExponent = -1074;
  static constexpr std::size_t kDigits = 68;

  /// Brings every digit but the last, which keeps the sign, into [0, 2^32).
  void carry();
  /// Leaves the magnitude in the digits, and returns the sign as 1 or -1.
  double take_sign();

  /// Digit i is worth 2^(32 i - 1074). Its spare bits put carries off.
  std::array<std::int64_t, kDigits> digits_{};
  std::uint32_t additions_ = 0;
  double specials_ = 0;
};

/// x cut to `precision` significant bits, the last of which is set if anything was lost. Any later
/// rounding to at least two bits fewer gives what it would have given for x.
double round_to_odd(double x, int precision);

}  // namespace fewbits::detail
