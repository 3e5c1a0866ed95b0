#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fewbits {

/// Which codes stand for infinity, NaN and negative zero.
enum class Specials : std::uint8_t {
  ieee,   ///< The top exponent holds Inf and the NaNs.
  fn,     ///< No Inf; all ones is NaN, with either sign.
  fnuz,   ///< No Inf and no -0; the code of -0 is NaN.
  p3109,  ///< All ones is Inf, with either sign; the code of -0 is NaN.
  none,   ///< Every code is a finite number.
};

/// How a code stands for its value.
enum class Encoding : std::uint8_t {
  floating,          ///< Sign, exponent and fraction.
  twos_complement,   ///< A signed integer, less the format's `zero`.
  unsigned_integer,  ///< The same, unsigned.
  table,             ///< An index into 16 ascending values.
};

struct FormatOptions {
  std::optional<int> bias{};  ///< Default: 2^(exp-1) - 1, and 0 for `exp` 0.
  bool subnormals = true;
  Specials specials = Specials::ieee;
};

/// The values that one element can have, each of them a float32: a binary floating-point format,
/// integers or a table. Plain data, cheap to copy.
///
/// `exp`, `man` and `bias` of integers and tables describe a floating-point grid that holds all of
/// their values. They have no NaN, no Inf and no -0.
class Format {
 public:
  static constexpr int kTableBits = 4;
  static constexpr std::size_t kTableSize = 1 << kTableBits;

  /// IEEE binary32.
  constexpr Format() = default;

  /// `exp` 0 is sign-magnitude fixed point, which has no specials. Throws Error if the format
  /// cannot exist.
  Format(int exp, int man, const FormatOptions& options = {});

  /// Integers of 2 to 16 bits, of which `zero` stands for 0. Throws Error if they cannot exist.
  static Format integers(int bits, bool is_signed, int zero = 0);

  /// A name with optional overrides: "e4m3fn", "e6m9,bias=31,specials=none", "uint4,zero=8".
  static Format parse(std::string_view text);

  /// The floating-point formats that have a name of their own, widest first.
  static std::vector<Format> presets();

  static constexpr Format fp32() { return {}; }
  static constexpr Format tf32() { return {8, 10, 127, Specials::ieee}; }
  static constexpr Format bf16() { return {8, 7, 127, Specials::ieee}; }
  static constexpr Format fp16() { return {5, 10, 15, Specials::ieee}; }
  static constexpr Format e4m3fn() { return {4, 3, 7, Specials::fn}; }
  static constexpr Format e5m2() { return {5, 2, 15, Specials::ieee}; }
  static constexpr Format e4m3fnuz() { return {4, 3, 8, Specials::fnuz}; }
  static constexpr Format e5m2fnuz() { return {5, 2, 16, Specials::fnuz}; }
  static constexpr Format e3m2() { return {3, 2, 3, Specials::none}; }
  static constexpr Format e2m3() { return {2, 3, 1, Specials::none}; }
  static constexpr Format e2m1() { return {2, 1, 1, Specials::none}; }
  /// OCP's scale format: no sign and no zero; code n is 2^(n-127), and 255 is NaN.
  static constexpr Format e8m0() {
    Format format{8, 0, 127, Specials::fn};
    format.signed_ = false;
    format.subnormals_ = false;
    return format;
  }

  /// The element of mxint8: two's complement times 2^-6. A cast never gives the code of -2.
  static constexpr Format ocp_int8() {
    Format format{0, 7, 0, Specials::none};
    format.encoding_ = Encoding::twos_complement;
    return format;
  }
  /// QLoRA's quantiles of the normal distribution, from -1 to 1.
  static constexpr Format nf4() { return Format(Table::nf4); }
  /// The table of GGUF's IQ4_NL and IQ4_XS, from -127 to 113.
  static constexpr Format iq4_nl() { return Format(Table::iq4_nl); }

  [[nodiscard]] constexpr Encoding encoding() const { return encoding_; }
  [[nodiscard]] constexpr bool is_floating() const { return encoding_ == Encoding::floating; }
  [[nodiscard]] constexpr bool is_table() const { return encoding_ == Encoding::table; }
  [[nodiscard]] constexpr bool is_integer() const { return !is_floating() && !is_table(); }
  /// The integer that stands for 0.
  [[nodiscard]] constexpr int zero() const { return zero_; }
  /// The value of each code of a table.
  [[nodiscard]] std::span<const float, kTableSize> table() const;

  [[nodiscard]] constexpr int exp() const { return exp_; }
  [[nodiscard]] constexpr int man() const { return man_; }
  [[nodiscard]] constexpr int bias() const { return bias_; }
  [[nodiscard]] constexpr bool subnormals() const { return subnormals_; }
  [[nodiscard]] constexpr Specials specials() const { return specials_; }
  /// False for e8m0 and unsigned integers.
  [[nodiscard]] constexpr bool is_signed() const { return signed_; }

  [[nodiscard]] constexpr int bits() const {
    if (is_table()) return kTableBits;
    return (signed_ || is_integer() ? 1 : 0) + exp_ + man_;
  }
  /// Bytes of the unsigned integer that holds one code in its low bits: 1, 2 or 4.
  [[nodiscard]] constexpr int code_bytes() const {
    if (bits() <= 8) return 1;
    return bits() <= 16 ? 2 : 4;
  }

  [[nodiscard]] constexpr bool has_inf() const {
    return specials_ == Specials::ieee || specials_ == Specials::p3109;
  }
  [[nodiscard]] constexpr bool has_nan() const { return specials_ != Specials::none; }
  [[nodiscard]] constexpr bool has_negative_zero() const {
    return is_floating() && signed_ && specials_ != Specials::fnuz && specials_ != Specials::p3109;
  }

  /// log2 of the smallest normal.
  [[nodiscard]] constexpr int min_exponent() const {
    return signed_ || is_integer() ? 1 - bias_ : -bias_;
  }
  /// The code of the largest finite value.
  [[nodiscard]] constexpr std::uint32_t max_code() const {
    if (is_table() || encoding_ == Encoding::unsigned_integer) return (1U << bits()) - 1;
    const std::uint32_t all_ones = (std::uint32_t{1} << (exp_ + man_)) - 1;
    if (specials_ == Specials::ieee) return all_ones - (std::uint32_t{1} << man_);
    return specials_ == Specials::fn || specials_ == Specials::p3109 ? all_ones - 1 : all_ones;
  }

  [[nodiscard]] double max() const;
  /// The least finite value.
  [[nodiscard]] double lowest() const;
  /// What a chosen scale maps the largest magnitude to: `max`, unless the negative side is shorter.
  [[nodiscard]] double reach() const;
  [[nodiscard]] double smallest_normal() const;
  /// The smallest positive value: the smallest normal where there are no subnormals.
  [[nodiscard]] double smallest_subnormal() const;
  /// 2^-man, the spacing of normal values just above a power of two, relative to it.
  [[nodiscard]] double eps() const;

  /// The spelling that `parse` turns back into this format.
  [[nodiscard]] std::string to_string() const;

  constexpr bool operator==(const Format&) const = default;

 private:
  enum class Table : std::uint8_t { nf4, iq4_nl };

  constexpr explicit Format(Table table)
      : specials_(Specials::none), encoding_(Encoding::table), table_(table) {}
  constexpr Format(int exp, int man, int bias, Specials specials)
      : exp_(exp), man_(man), bias_(bias), specials_(specials) {}

  int exp_ = 8;
  int man_ = 23;
  int bias_ = 127;
  Specials specials_ = Specials::ieee;
  bool subnormals_ = true;
  bool signed_ = true;
  Encoding encoding_ = Encoding::floating;
  Table table_ = Table::nf4;
  int zero_ = 0;
};

}  // namespace fewbits
