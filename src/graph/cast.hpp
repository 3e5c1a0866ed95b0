#pragma once

#include <cstdint>

#include "graph/value.hpp"

namespace fewbits::detail::diagnosis {

enum class Flush : std::uint8_t {
  never,
  before_rounding,
  after_rounding,
  after_normal_rounding,  ///< As a format without subnormals does.
};

/// A declared cast, with the ways in which a device may depart from it.
struct Cast {
  NumberType type{};
  int axis = -1;  ///< Along which blocks lie.
  Flush flush = Flush::never;
  double limit = kInfinity;  ///< Real values are clamped to this.
  bool misread = false;      ///< FP8 codes are read as fnuz if they are not, and the reverse.

  [[nodiscard]] const Format& format() const { return type.format; }
  [[nodiscard]] bool is_stochastic() const {
    return std::holds_alternative<Stochastic>(type.rounding);
  }
  [[nodiscard]] bool rounds(Round mode) const {
    return !is_stochastic() && std::get<Round>(type.rounding) == mode;
  }
  /// Whether the scales come from the data.
  [[nodiscard]] bool chooses_scales() const { return type.chooses_scales(); }
  /// Whether one of them depends on the whole tensor.
  [[nodiscard]] bool has_tensor_scale() const { return type.has_tensor_scale(); }
  /// The axes along which its other scales are shared, in a tensor of this rank.
  [[nodiscard]] Indices scaled_axes(std::size_t rank) const;
  /// Whether dividing by the scale is exact.
  [[nodiscard]] bool scales_exactly() const { return type.scales_exactly(); }
  /// Whether the spacing of its results follows from their size alone.
  [[nodiscard]] bool has_known_steps() const { return !chooses_scales() && format().is_floating(); }
  /// Whether it is just a rounding to a float format, which leaves that format's values alone.
  [[nodiscard]] bool is_plain() const;
  /// A cast to 8 bits or fewer, or with a scale, is part of a kernel's meaning. Any other is only a
  /// permission.
  [[nodiscard]] bool is_meaning() const;
  [[nodiscard]] Cast with_rounding(Round mode) const;
  /// Nothing if its scales follow that rule already, or cannot.
  [[nodiscard]] std::optional<Cast> with_scale_rule(ScaleRule rule) const;
  [[nodiscard]] std::string name() const;
};

/// The real values after a cast, as float32. A stochastic one gives their means.
Value cast_value(const Value& value, const Cast& cast);
/// One draw of a stochastic cast.
Value drawn_cast(const Value& value, const Cast& cast, std::uint64_t seed);

template <class T>
Floats cast_values(const Grid<T>& values, const Cast& cast) {
  return to_floats(cast_value(value_of(values), cast));
}

}  // namespace fewbits::detail::diagnosis
