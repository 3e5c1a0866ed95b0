#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "fewbits/format.hpp"
#include "fewbits/rounding.hpp"

namespace fewbits {

/// Where a tensor's scales come from. Always, real value = stored value x scale.
enum class Scaling : std::uint8_t {
  fixed,       ///< `NumberType::scale`.
  per_tensor,  ///< "@auto": the largest magnitude maps to the format's largest value.
  per_row,     ///< "@auto-row": the same for each run along the last axis, or along k in a product.
  mx,          ///< One e8m0 scale for 32 elements.
  mxint8,      ///< As `mx`, with two's complement codes worth 2^-6 each.
  nvfp4,       ///< One e4m3fn scale for 16 elements, and one float32 for the tensor.
};

/// A format with everything else that decides a cast: scaling, rounding and overflow policy.
struct NumberType {
  Format format;  ///< Of one element.
  Scaling scaling = Scaling::fixed;
  double scale = 1;
  Rounding rounding = Round::nearest_even;
  /// Without one, formats of at most 8 bits saturate and wider ones follow `ieee`. Under "@auto"
  /// and "@auto-row" the former `propagate`, since an infinity would pass for the largest value.
  std::optional<Overflow> overflow;

  /// Unscaled fp32.
  NumberType() = default;
  // NOLINTBEGIN(google-explicit-constructor): any argument of this type takes a format or a text.
  NumberType(Format element) : format(element) {}
  NumberType(const char* text) : NumberType(parse(text)) {}
  NumberType(const std::string& text) : NumberType(parse(text)) {}
  // NOLINTEND(google-explicit-constructor)

  /// NAME[@SCALE][,key=value...]: "f143@2^-2", "bf16,rounding=stochastic,seed=7", "mxfp4".
  static NumberType parse(std::string_view text);

  [[nodiscard]] bool is_block() const {
    return scaling == Scaling::mx || scaling == Scaling::mxint8 || scaling == Scaling::nvfp4;
  }
  [[nodiscard]] Overflow overflow_policy() const {
    if (overflow || format.bits() > 8) return overflow.value_or(Overflow::ieee);
    return scaling == Scaling::fixed || is_block() ? Overflow::saturate : Overflow::propagate;
  }

  /// The spelling that `parse` reads. Of a stochastic rounding, only the seed has one.
  [[nodiscard]] std::string to_string() const;
};

}  // namespace fewbits
