#pragma once

// The loops behind Caster, each on the active instruction set. T is float or double.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cast/definition.hpp"

namespace fewbits::detail {

struct ShapedNoise;

enum class CastOutput : std::uint8_t { stored_values, real_values, codes };

template <class T>
struct CastRun {
  const T* values;
  std::size_t count;
  CastOutput output;
  void* out;  ///< T, or the format's codes. It may be `values` itself.
  T scale;
  const T* scales;                       ///< If not null, one per element, in place of `scale`.
  const std::uint32_t* draws = nullptr;  ///< One per element for a stochastic plan.
  const ShapedNoise* noise = nullptr;    ///< If not null, it decides in place of the plain rule.
};

template <class T>
struct DecodeRun {
  const void* codes;
  std::size_t count;
  T* out;
  T scale;
  const T* scales;
};

/// False if a value was NaN and the format has none.
bool cast_run(const CastPlan& plan, const CastRun<float>& run);
bool cast_run(const CastPlan& plan, const CastRun<double>& run);

/// The same for elements [begin, end), by the scalar definition.
template <class T>
bool cast_by_definition(const CastPlan& plan, const CastRun<T>& run, std::size_t begin,
                        std::size_t end);

void decode_run(const Format& format, const DecodeRun<float>& run);
void decode_run(const Format& format, const DecodeRun<double>& run);

// What the functions above do for integers and tables. `decode_integers` leaves a tail to the
// definition, and returns where that begins.
template <class T>
bool cast_to_integers(const CastPlan& plan, const CastRun<T>& run);
std::size_t decode_integers(const Format& format, const DecodeRun<float>& run);
std::size_t decode_integers(const Format& format, const DecodeRun<double>& run);

/// The fixed-point format with the step of these integers, which holds the difference of any two.
Format signed_grid_of(const Format& integers);

template <class T>
std::size_t output_bytes(const Format& format, const CastRun<T>& run) {
  return run.output == CastOutput::codes ? format.code_bytes() : sizeof(T);
}

/// At most `most` elements of a run, from `first` on.
template <class T>
CastRun<T> part_of(const Format& format, CastRun<T> run, std::size_t first, std::size_t most) {
  run.values += first;
  run.count = std::min(most, run.count - first);
  run.out = static_cast<std::byte*>(run.out) + first * output_bytes(format, run);
  if (run.scales != nullptr) run.scales += first;
  if (run.draws != nullptr) run.draws += first;
  return run;
}

/// Calls `visit` with a zero of the unsigned type that holds the format's codes.
template <class Visit>
auto with_code_type(const Format& format, const Visit& visit) {
  if (format.code_bytes() == 1) return visit(std::uint8_t{});
  return format.code_bytes() == 2 ? visit(std::uint16_t{}) : visit(std::uint32_t{});
}

}  // namespace fewbits::detail
