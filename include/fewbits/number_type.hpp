#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "fewbits/format.hpp"
#include "fewbits/rounding.hpp"
#include "fewbits/scheme.hpp"

namespace fewbits {

/// How a scale follows from the largest magnitude of the elements that share it.
enum class ScaleRule : std::uint8_t {
  max,  ///< It maps to the format's largest value.
  // Powers of two, as docs/scales.md defines them.
  floor,
  ceil,
  even,
  rceil,
  transformer_engine,  ///< NVFP4's `max`, computed with reciprocals.
};

/// Everything that decides a cast. Its levels are chosen from the data; without any, real value =
/// stored value x `scale`.
struct NumberType : Scheme {
  double scale = 1;
  /// Without one, `floor` for MX and otherwise `max`.
  std::optional<ScaleRule> scale_rule;
  Rounding rounding = Round::nearest_even;
  /// Without one, formats of at most 8 bits saturate and wider ones follow `ieee`. Under float32
  /// scales from the data the former `propagate`, since an infinity would pass for the largest
  /// value.
  std::optional<Overflow> overflow;
  /// 0, or `kHadamardOrder` to rotate runs of values before the cast, as the function `hadamard`
  /// does. Only `quantize` and the operands of `matmul` take that.
  std::size_t hadamard = 0;

  static constexpr std::size_t kHadamardOrder = 16;

  /// Unscaled fp32.
  NumberType() = default;
  // NOLINTBEGIN(google-explicit-constructor): any argument of this type takes a format or a text.
  NumberType(Format element) : Scheme{element} {}
  NumberType(const char* text) : NumberType(parse(text)) {}
  NumberType(const std::string& text) : NumberType(parse(text)) {}
  // NOLINTEND(google-explicit-constructor)

  /// NAME[@SCALE][,key=value...]: "f143@2^-2", "bf16,rounding=up", "mxfp4", "int4,group=128".
  static NumberType parse(std::string_view text);

  /// Whether scales come from the data, so that an element's result depends on its neighbours.
  [[nodiscard]] bool chooses_scales() const { return !levels.empty(); }
  /// Whether one of them depends on all of a tensor, as with "@auto" and NVFP4.
  [[nodiscard]] bool has_tensor_scale() const {
    return std::ranges::any_of(levels, [](const Level& level) { return level.block.empty(); });
  }
  /// Whether one scale serves all of a tensor: a fixed one, or "@auto".
  [[nodiscard]] bool has_one_scale() const { return levels.empty() || levels[0].block.empty(); }
  /// Whether each row has one, as with "@auto-row".
  [[nodiscard]] bool has_row_scales() const {
    return chooses_scales() && levels[0].block == Shape{Level::kWholeAxis};
  }
  /// Whether blocks have scales in a narrow format, as with MX and NVFP4. Such a scale is NaN where
  /// its block holds a NaN or an infinity.
  [[nodiscard]] bool has_coded_scales() const {
    return chooses_scales() && levels[0].format != Format::fp32();
  }
  /// Whether every scale is a power of two, so that dividing by it is exact.
  [[nodiscard]] bool scales_exactly() const;
  /// Whether there is no scale at all.
  [[nodiscard]] bool is_unscaled() const { return levels.empty() && scale == 1; }
  [[nodiscard]] bool is_plain_float() const {
    return is_unscaled() && format.is_floating() && hadamard == 0;
  }

  /// Elements that share the first scale along each axis of a tensor. Runs, and the last extent of
  /// a tile, lie along `axis`. Throws Error for a tile along any but the last two axes.
  [[nodiscard]] Shape block_in(const Shape& shape, std::size_t axis) const;

  [[nodiscard]] ScaleRule rule_for_scales() const;
  [[nodiscard]] Overflow overflow_policy() const;

  /// The spelling that `parse` reads. Of a stochastic rounding, only the seed has one.
  [[nodiscard]] std::string to_string() const;

  /// Scheme's would overlook the scale and the rounding.
  bool operator==(const NumberType&) const = delete;
};

}  // namespace fewbits
