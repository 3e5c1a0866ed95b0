#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "fewbits/number_type.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

struct QuantizedOptions {
  /// Elements that share a scale, along each of the last axes. Without it the scales broadcast.
  std::optional<Shape> block{};
  /// Scales in a narrower format than fp32 are given as codes.
  Format scale_format{};
  float tensor_scale = 1;
  /// Codes of the elements' integer format, one per scale, whose values are taken off before
  /// scaling.
  std::optional<Tensor> zero_points{};
  /// float32 values, one per scale, that are added after scaling.
  std::optional<Tensor> offsets{};
};

/// Codes with their scales, as a kernel or a checkpoint holds them: one code per element, and for
/// each level of a Scheme one number per block.
class Quantized {
 public:
  static constexpr std::size_t kMostLevels = 8;

  /// Shares the tensors. Throws Error if their types or shapes do not fit each other. A type such
  /// as "mxfp4" or "int4,group=128" brings its own block and scale format.
  Quantized(Tensor codes, const NumberType& type, std::optional<Tensor> scales = {},
            const QuantizedOptions& options = {});

  /// The general form. `levels` has a tensor for each of the scheme's levels: finite float32
  /// values, or codes of the level's format. `group_index` holds integers, for Grouping::index
  /// alone.
  Quantized(Scheme scheme, Tensor codes, std::vector<Tensor> levels,
            std::optional<Tensor> group_index = {});

  [[nodiscard]] const Scheme& scheme() const { return scheme_; }
  [[nodiscard]] const Tensor& codes() const { return codes_; }
  /// In the shapes that they were given.
  [[nodiscard]] const std::vector<Tensor>& levels() const { return levels_; }
  [[nodiscard]] const std::optional<Tensor>& group_index() const { return group_index_; }

  [[nodiscard]] const Shape& shape() const { return codes_.shape; }
  [[nodiscard]] const Format& format() const { return scheme_.format; }
  /// The block format that the scheme is, such as mxfp4, and otherwise `format`.
  [[nodiscard]] NumberType type() const;

  /// The first level: float32 values, or codes of `scale_format`.
  [[nodiscard]] const Tensor& scales() const { return levels_[0]; }
  [[nodiscard]] const Format& scale_format() const { return scheme_.levels[0].format; }
  /// Elements per scale along every axis. An axis that the scales broadcast over is one block.
  [[nodiscard]] const Shape& block() const { return scheme_.levels[0].block; }
  /// Whether the second level is one float32 scale for all elements, as in NVFP4.
  [[nodiscard]] bool has_tensor_scale() const;
  /// That scale, or 1.
  [[nodiscard]] float tensor_scale() const;
  /// The first level with this role, if there is one.
  [[nodiscard]] std::optional<Tensor> level(Level::Role role) const;

  /// The same tensor with Grouping::tiles. Other groupings get a copy of their levels, with numbers
  /// repeated.
  [[nodiscard]] Quantized as_tiles() const;
  /// `as_tiles`, with the last two axes exchanged. The codes are not copied.
  [[nodiscard]] Quantized transposed() const;

  /// Writes the real values, computed in float32 for a float32 `out` and otherwise in float64.
  void dequantize(const MutableView& out) const;
  /// The real values, as float32.
  [[nodiscard]] Tensor dequantize() const;

 private:
  /// Checks the numbers and their shape.
  void add_level(Level level, Tensor numbers);

  Scheme scheme_;
  Tensor codes_;
  std::vector<Tensor> levels_;
  std::optional<Tensor> group_index_;
};

struct BlockOptions {
  /// Blocks, groups and the runs of "@auto-row" lie along this axis.
  int axis = -1;
  /// These two replace those of the number type.
  std::optional<ScaleRule> scale_rule{};
  std::optional<Rounding> rounding{};
};

/// Casts to any number type, keeping its scales and zero points.
Quantized block_quantize(const TensorView& values, const NumberType& type,
                         const BlockOptions& options = {});

/// Real values that are still to be cast, or codes that are taken as they are.
using Operand = std::variant<TensorView, Quantized>;

}  // namespace fewbits
