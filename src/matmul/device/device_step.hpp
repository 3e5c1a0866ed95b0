#pragma once

// The definition of a device's step. Every intermediate value is exact in float64.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"
#include "matmul/device/device_row.hpp"

namespace fewbits::detail {

/// The products a[k * a_stride] x b[k * b_stride] of stored values, for k below `count`.
struct Products {
  const float* a;
  std::size_t a_stride;
  const float* b;
  std::size_t b_stride;
  std::size_t count;
  /// A power of two that multiplies each, or NaN.
  double scale = 1;

  /// At most `most` of them, from `first` on.
  [[nodiscard]] FEWBITS_PORTABLE Products part(std::size_t first, std::size_t most) const {
    const std::size_t left = count - first;
    return {a + first * a_stride, a_stride, b + first * b_stride, b_stride,
            left < most ? left : most};
  }
};

namespace step {

inline constexpr int kFloatMinExponent = -126;
inline constexpr int kHalfMinExponent = -14;
inline constexpr int kHalfMan = 10;
/// mi300 keeps this many bits of the products' sum below the larger label, and then one fewer below
/// the total's leading bit.
inline constexpr int kMi300SumBits = 32;
/// Its F, for every format.
inline constexpr int kMi300TermBits = 24;
/// Below c, rdna3 keeps this many bits more than below a product.
inline constexpr int kRdna3GuardBits = 2;

/// Sets of places in a step: bit k stands for product k.
inline constexpr std::uint32_t kAllPlaces = 0xFFFFFFFF;
inline constexpr std::uint32_t kEvenPlaces = 0x55555555;
inline constexpr std::uint32_t kEvenPairs = 0x33333333;

FEWBITS_PORTABLE int larger(int x, int y) { return x > y ? x : y; }

FEWBITS_PORTABLE double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

/// floor(log2 |x|), and at least `least`.
FEWBITS_PORTABLE int label(double x, int least) {
  return larger(static_cast<int>(std::bit_cast<std::uint64_t>(x) >> 52 & 0x7FF) - 1023, least);
}

/// x cut toward zero to a multiple of 2^exponent. The multiple must fit 63 bits.
FEWBITS_PORTABLE double cut(double x, int exponent) {
  return static_cast<double>(static_cast<std::int64_t>(x * power_of_two(-exponent))) *
         power_of_two(exponent);
}

FEWBITS_PORTABLE double floor_onto(double x, int exponent) {
  const double inward = cut(x, exponent);
  return inward > x ? inward - power_of_two(exponent) : inward;
}

/// To `man` fraction bits, with subnormals below 2^`min_exponent` and no upper limit.
FEWBITS_PORTABLE double round_nearest_even(double x, int man, int min_exponent) {
  const int exponent = label(x, min_exponent) - man;
  return std::rint(x * power_of_two(-exponent)) * power_of_two(exponent);
}

/// A rounded value as a float, which is infinite from `limit` on.
FEWBITS_PORTABLE float infinite_from(double limit, double x) {
  return static_cast<float>(std::fabs(x) >= limit ? x * HUGE_VAL : x);
}

/// The nearest fp16, ties to even. Zero is +0.
FEWBITS_PORTABLE float to_half(double x) {
  return infinite_from(0x1p16, round_nearest_even(x, kHalfMan, kHalfMinExponent) + 0.0);
}

FEWBITS_PORTABLE double product(const Products& products, std::size_t k) {
  return static_cast<double>(products.a[k * products.a_stride]) *
         products.b[k * products.b_stride] * products.scale;
}

/// A sum that is finite unless a NaN or an infinity decides the step, and is then the result.
FEWBITS_PORTABLE double plain_sum(const Products& products, std::uint32_t places, double c) {
  for (std::size_t k = 0; k < products.count; ++k) {
    if ((places >> k & 1) != 0) c += product(products, k);
  }
  return c;
}

/// The largest label of a nonzero product, and at least `least`.
FEWBITS_PORTABLE int largest_label(const DeviceRow& row, const Products& products,
                                   std::uint32_t places, int least) {
  for (std::size_t k = 0; k < products.count; ++k) {
    if ((places >> k & 1) == 0 || product(products, k) == 0) continue;
    least = larger(least, label(products.a[k * products.a_stride], row.a_min_exponent) +
                              label(products.b[k * products.b_stride], row.b_min_exponent) +
                              label(products.scale, kNoFloor));
  }
  return least;
}

FEWBITS_PORTABLE double sum_of_cuts(const Products& products, std::uint32_t places, int exponent) {
  double sum = 0;
  for (std::size_t k = 0; k < products.count; ++k) {
    if ((places >> k & 1) != 0) sum += cut(product(products, k), exponent);
  }
  return sum;
}

/// Toward zero, to `man` fraction bits and float32's range. Zero is +0.
FEWBITS_PORTABLE float truncated(double sum, int man) {
  return infinite_from(0x1p128, cut(sum, label(sum, kFloatMinExponent) - man));
}

FEWBITS_PORTABLE float nvidia(const DeviceRow& row, const Products& products, std::uint32_t places,
                              float c) {
  const double special = plain_sum(products, places, c);
  if (!std::isfinite(special)) return static_cast<float>(special);

  int top = largest_label(row, products, places, row.floor);
  if (c != 0) top = larger(top, label(c, row.half_partials ? kHalfMinExponent : kFloatMinExponent));
  const int grid = top - row.fraction_bits;
  const double sum = sum_of_cuts(products, places, grid) + cut(c, grid);
  return row.half_partials ? to_half(sum) : truncated(sum, row.result_bits);
}

FEWBITS_PORTABLE float mma_sync(const DeviceRow& row, const Products& products, float c) {
  const float sum = c + nvidia(row, products, ~kEvenPairs, nvidia(row, products, kEvenPairs, 0));
  // Rounding twice is harmless, since float32 has more than twice fp16's precision.
  return row.half_partials ? to_half(sum) : sum;
}

FEWBITS_PORTABLE float mi300(const DeviceRow& row, const Products& products, float c) {
  double special = c;
  for (std::size_t k = 0; k < products.count; ++k) {
    special += infinite_from(0x1p128, product(products, k));
  }
  if (!std::isfinite(special)) return static_cast<float>(special);

  const bool fp8 = row.unit == Unit::mi300_fp8;
  const int bits = row.fraction_bits;
  const int products_top = largest_label(row, products, kAllPlaces, kNoFloor + bits);
  const auto group_sum = [&](std::uint32_t places) {
    const int grid = largest_label(row, products, places, kNoFloor + bits) - bits;
    return floor_onto(sum_of_cuts(products, places, grid), products_top - bits);
  };
  const double sum = fp8 ? group_sum(kEvenPlaces) + group_sum(~kEvenPlaces) : group_sum(kAllPlaces);

  const int c_label = label(c, kFloatMinExponent);
  const int top = larger(products_top, c_label);
  const double kept_c = fp8 && c_label < top - bits - 1 ? 0 : floor_onto(c, top - bits);
  const double total = floor_onto(sum, top - kMi300SumBits) + kept_c;
  const double kept = floor_onto(total, label(total, kFloatMinExponent) - (kMi300SumBits - 1));
  return infinite_from(0x1p128, round_nearest_even(kept, row.result_bits, kFloatMinExponent));
}

/// Subnormal floats become zeros of their sign. An fp16's subnormals are normal floats.
FEWBITS_PORTABLE float flushed(float x) { return std::fabs(x) < 0x1p-126F ? x * 0 : x; }

FEWBITS_PORTABLE float rdna3(const DeviceRow& row, const Products& given, float c) {
  // A short step is padded with +0, which counts here like any other term.
  std::array<float, 2> a{};
  std::array<float, 2> b{};
  for (std::size_t k = 0; k < given.count; ++k) {
    a[k] = flushed(given.a[k * given.a_stride]);
    b[k] = flushed(given.b[k * given.b_stride]);
  }
  const Products products{a.data(), 1, b.data(), 1, 2};
  c = flushed(c);
  const double special = plain_sum(products, kAllPlaces, c);
  if (!std::isfinite(special)) return static_cast<float>(special);

  const int products_top = largest_label(row, products, kAllPlaces, kNoFloor);
  if (products_top == kNoFloor && c == 0) return 0;
  const int grid = larger(products_top, label(c, kNoFloor) - kRdna3GuardBits) - row.fraction_bits;
  double total = cut(std::fabs(c), grid);
  for (std::size_t k = 0; k < products.count; ++k) {
    const double term = product(products, k);
    const double kept = cut(std::fabs(term), grid);
    total += std::signbit(term) == std::signbit(c) ? kept : -kept - power_of_two(grid);
  }
  const double result = round_nearest_even(std::signbit(c) ? -total : total, row.result_bits, grid);
  return std::fabs(result) < 0x1p-126 ? 0 : infinite_from(0x1p128, result);
}

}  // namespace step

/// c plus at most `row.length` products. With fp16 partials, c must be an fp16 value. A NaN result
/// may be any NaN.
FEWBITS_PORTABLE float device_step(const DeviceRow& row, const Products& products, float c) {
  if (row.unit == Unit::nvidia) return step::nvidia(row, products, step::kAllPlaces, c);
  if (row.unit == Unit::mma_sync) return step::mma_sync(row, products, c);
  if (row.unit == Unit::rdna3) return step::rdna3(row, products, c);
  return step::mi300(row, products, c);
}

/// c, rounded to the partials' format, plus any number of products, a step at a time.
FEWBITS_PORTABLE float device_chain(const DeviceRow& row, const Products& products, float c) {
  const auto length = static_cast<std::size_t>(row.length);
  float sum = row.half_partials ? step::to_half(c) : c;
  for (std::size_t k = 0; k < products.count; k += length) {
    sum = device_step(row, products.part(k, length), sum);
  }
  return sum;
}

}  // namespace fewbits::detail
