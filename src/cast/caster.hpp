#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "cast/kernels.hpp"
#include "fewbits/number_type.hpp"

namespace fewbits::detail {

/// A prepared cast of plain runs of floats or doubles. Cheap to make and to copy, and safe to share
/// between threads. Call it under the default floating-point flags, as `parallel_for` sets them.
///
/// `first` is the C-order index of the run's first element, which picks the stochastic draws.
/// `scales`, if given, holds one positive finite scale per element and replaces the fixed one.
/// Codes are aligned integers of `format().code_bytes()` bytes. Values may be cast in place.
///
/// A cast returns false if it met a NaN and the format has none. That element then stays NaN among
/// values, and gets the code of a zero; see `fail_on_nan`.
class Caster {
 public:
  /// Checks the settings, and takes a fresh seed where one is missing.
  explicit Caster(const Format& format = {}, const Rounding& rounding = Round::nearest_even,
                  std::optional<Overflow> overflow = {}, double scale = 1);
  /// Uses `type.scale`, whatever the type's levels.
  explicit Caster(const NumberType& type);

  /// Checks the caller's own draws, if there are any, and broadcasts them to the data's shape.
  void fit_draws_to(const Shape& shape);

  [[nodiscard]] const Format& format() const { return plan_.format; }
  [[nodiscard]] const CastPlan& plan() const { return plan_; }
  [[nodiscard]] double scale() const { return scale_; }
  [[nodiscard]] bool is_stochastic() const { return plan_.random_bits != 0; }

  /// Stored values: value / scale, rounded.
  template <std::floating_point T>
  bool round(const T* values, std::size_t count, T* stored, std::size_t first = 0,
             const T* scales = nullptr) const {
    return cast<T>({values, count, CastOutput::stored_values, stored, scale_as<T>(), scales},
                   first);
  }

  /// Real values: stored value x scale.
  template <std::floating_point T>
  bool quantize(const T* values, std::size_t count, T* real, std::size_t first = 0,
                const T* scales = nullptr) const {
    return cast<T>({values, count, CastOutput::real_values, real, scale_as<T>(), scales}, first);
  }

  template <std::floating_point T>
  bool encode(const T* values, std::size_t count, void* codes, std::size_t first = 0,
              const T* scales = nullptr) const {
    return cast<T>({values, count, CastOutput::codes, codes, scale_as<T>(), scales}, first);
  }

  /// Real values. Bits above the format's are ignored.
  template <std::floating_point T>
  void decode(const void* codes, std::size_t count, T* real, const T* scales = nullptr) const {
    decode_run(format(), DecodeRun<T>{codes, count, real, scale_as<T>(), scales});
  }

  /// The fixed scale in the precision of T. Throws Error if T cannot hold it.
  template <std::floating_point T>
  [[nodiscard]] T scale_as() const {
    const auto scale = static_cast<T>(scale_);
    if (scale == 0 || std::isinf(scale)) fail_on_scale_range();
    return scale;
  }

 private:
  [[noreturn]] void fail_on_scale_range() const;

  template <class T>
  bool cast(const CastRun<T>& run, std::size_t first) const {
    return is_stochastic() ? cast_with_draws(run, first) : cast_run(plan_, run);
  }
  template <class T>
  bool cast_with_draws(const CastRun<T>& run, std::size_t first) const;
  void load_draws(std::size_t first, std::size_t count, std::uint32_t* words) const;

  CastPlan plan_;
  double scale_;
  std::uint64_t seed_ = 0;
  std::uint64_t offset_ = 0;
  std::optional<TensorView> own_draws_;
  std::shared_ptr<const ShapedNoise> noise_;
};

/// The stored values of a plain run of codes.
template <std::floating_point T>
void decode_codes(const Format& format, const void* codes, std::size_t count, T* stored) {
  decode_run(format, DecodeRun<T>{codes, count, stored, 1, nullptr});
}

/// Whether elements of `held` have `type` already, so that a device would cast nothing: the same
/// format, no scale, and no setting that is stated and would move a value.
bool already_has_type(const ElementType& held, const NumberType& type);

/// `type`, but where it is `already_has_type` its default policy leaves infinities as they are.
NumberType as_cast_of(const ElementType& held, NumberType type);

/// The cast of a finished result to the elements of an `out`, which keeps it infinite if it is.
Caster caster_for_results(const Format& format);

/// The same rounding, with a fresh seed if it is stochastic and has none.
Rounding with_seed(Rounding rounding);

/// Throws an Error that names the first NaN of `values`, if there is one and `format` has none.
void fail_on_nan(const TensorView& values, const Format& format);

/// Whether an infinity is an error: under a scale from the data it would pass for the largest
/// finite value, if the format has no code for it and saturation was not asked for.
bool refuses_infinity(const NumberType& type);
/// Throws an Error that names the first infinity of `values`, if there is one.
void fail_on_infinity(const TensorView& values, const NumberType& type);

}  // namespace fewbits::detail
