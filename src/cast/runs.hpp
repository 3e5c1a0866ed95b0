#pragma once

// Elements [first, first + count) of any view, counted in C order, as plain arrays. Call these
// under the default floating-point flags, as `parallel_for` sets them.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <optional>

#include "core/float_flags.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// Elements per working buffer: a few such buffers stay in the first-level cache.
inline constexpr std::size_t kRunLength = 1024;
/// The fewest elements that are worth a thread.
inline constexpr std::size_t kTaskElements = 64 * kRunLength;

/// Whether `load_floats` loses nothing: every format, and integers of at most 16 bits.
constexpr bool exact_in_float32(const ElementType& type) {
  return type.kind == ElementType::Kind::coded || (type.is_integer() && type.bytes <= 2);
}

/// Types that are not exact in float32 are rounded once, to nearest-even.
void load_floats(const TensorView& view, std::size_t first, std::size_t count, float* out);

/// Exact, but for integers beyond 2^53. Those are rounded to odd, so that a later rounding to any
/// format is the one that the integer itself would get.
void load_doubles(const TensorView& view, std::size_t first, std::size_t count, double* out);

/// `load_floats` or `load_doubles` into `buffer`, unless the view is a plain array of T already.
/// Returns where the run is.
template <std::floating_point T>
const T* read_run(const TensorView& view, std::size_t first, std::size_t count, T* buffer);

/// The low `bytes` bytes (1, 2 or 4) of each integer or code, as unsigned integers.
void load_low_bits(const TensorView& view, std::size_t first, std::size_t count, std::size_t bytes,
                   void* out);

/// Rounds once, as `caster_for_results` does. Throws Error for a view of integers.
void store_floats(const float* values, std::size_t first, std::size_t count,
                  const MutableView& view);
void store_doubles(const double* values, std::size_t first, std::size_t count,
                   const MutableView& view);

struct Found {
  std::size_t position;  ///< In C order.
  double value;
};

/// The first element whose value satisfies `matches`.
template <class Matches>
std::optional<Found> find_first(const TensorView& view, const Matches& matches) {
  const DefaultFloatFlags flags;
  std::array<double, kRunLength> buffer;
  const std::size_t size = view.size();
  for (std::size_t first = 0; first < size; first += kRunLength) {
    const std::size_t count = std::min(kRunLength, size - first);
    const double* values = read_run(view, first, count, buffer.data());
    const double* found = std::find_if(values, values + count, matches);
    if (found != values + count) return Found{first + (found - values), *found};
  }
  return std::nullopt;
}

/// The first integer or code that is negative or needs more than `bits` bits (at most 32).
std::optional<Found> find_wider_than(const TensorView& view, int bits);

}  // namespace fewbits::detail
