#pragma once

// The definition of the steps that take block scales. Every intermediate value is exact in float64.

#include "matmul/device/device_step.hpp"

namespace fewbits::detail {

/// The scales of one row of a, or of one column of b.
struct LineScales {
  const float* values;
  std::size_t stride;
  std::size_t block;

  [[nodiscard]] FEWBITS_PORTABLE float at(std::size_t k) const {
    return values[k / block * stride];
  }
};

/// Products whose first lies at `k` among their scales.
struct ScaledProducts {
  Products products;
  LineScales a;
  LineScales b;
  std::size_t k = 0;

  [[nodiscard]] FEWBITS_PORTABLE ScaledProducts part(std::size_t first, std::size_t most) const {
    return {products.part(first, most), a, b, k + first};
  }
  /// That of the first product.
  [[nodiscard]] FEWBITS_PORTABLE double scale() const {
    return static_cast<double>(a.at(k)) * b.at(k);
  }
};

namespace step {

FEWBITS_PORTABLE float mx(const DeviceRow& row, const ScaledProducts& scaled, float c) {
  Products products = scaled.products;
  products.scale = scaled.scale();
  return nvidia(row, products, kAllPlaces, c);
}

FEWBITS_PORTABLE float fp4_groups(const DeviceRow& row, const ScaledProducts& scaled, float c) {
  std::array<double, kGroupsInStep> terms{};
  double special = c;
  int top = c != 0 ? label(c, kFloatMinExponent) : row.floor;
  for (std::size_t g = 0; g * kGroupLength < scaled.products.count; ++g) {
    const ScaledProducts group = scaled.part(g * kGroupLength, kGroupLength);
    terms[g] = plain_sum(group.products, kAllPlaces, 0) * group.scale();
    special += terms[g];
    // A group that cancels to zero keeps its label.
    if (group.scale() != 0 && largest_label(row, group.products, kAllPlaces, kNoFloor) > kNoFloor) {
      top = larger(top, label(group.a.at(group.k), row.scale_min_exponent) +
                            label(group.b.at(group.k), row.scale_min_exponent));
    }
  }
  if (!std::isfinite(special)) return static_cast<float>(special);

  const int grid = top - row.fraction_bits;
  double sum = cut(c, grid);
  for (const double term : terms) sum += cut(term, grid);
  return truncated(sum, row.result_bits);
}

}  // namespace step

/// c plus any number of products, a step at a time, for a row that `takes_scales`.
FEWBITS_PORTABLE float scaled_chain(const DeviceRow& row, const ScaledProducts& scaled, float c) {
  const auto length = static_cast<std::size_t>(row.length);
  for (std::size_t k = 0; k < scaled.products.count; k += length) {
    const ScaledProducts part = scaled.part(k, length);
    c = row.unit == Unit::mx ? step::mx(row, part, c) : step::fp4_groups(row, part, c);
  }
  return c;
}

}  // namespace fewbits::detail
