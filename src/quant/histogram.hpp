#pragma once

#include <cstddef>
#include <cstdint>

#include "quant/cast_errors.hpp"
#include "tensor/memory.hpp"

namespace fewbits::detail {

/// Holds a number that is not known exactly.
struct Interval {
  double low = 0;
  double high = 0;
};

/// How many magnitudes, read as float32, lie in each of many narrow bins, and their sum. That
/// bounds how far they reach beyond any point, without another look at them.
///
/// A magnitude's `place` is like its code in a wide floating-point format: evenly spaced below a
/// knee, and with as many places in each binade above. The top bits of a place are its bin.
class MagnitudeHistogram {
 public:
  struct Layout {
    float knee;  ///< A power of two, within 2^30 of `largest`.
    float largest;
    std::size_t most_bins;
    bool two_sides;  ///< Whether negative values are kept apart, as side 1.

    /// A binade has 2^bits bins.
    [[nodiscard]] int bits() const;
  };

  MagnitudeHistogram(const ElementRange& range, const Layout& layout);

  struct Beyond {
    Interval excess;  ///< The sum of max(magnitude - point, 0).
    double nearby;    ///< How many lie in the point's bin and the two beside it.
  };
  [[nodiscard]] Beyond beyond(double point, std::size_t side) const;

  [[nodiscard]] std::size_t sides() const { return sides_; }
  /// What rounding may have changed in a sum of magnitudes, relative to it.
  [[nodiscard]] double rounding() const { return rounding_; }
  /// A magnitude that is less than 2^23 times this counts as up to this much smaller.
  [[nodiscard]] double least_step() const { return least_step_; }

 private:
  /// Of the magnitudes in a bin and all those above it.
  struct Totals {
    double count;
    double sum;
  };

  [[nodiscard]] double lower_edge(std::size_t bin) const;
  void tally(const ElementRange& range, std::uint64_t* tallies) const;
  void add(const std::uint64_t* tallies, bool is_first);

  double knee_;
  int bin_bits_;
  std::size_t sides_;
  std::size_t bins_;  ///< On each side, with two empty ones at the top.
  int place_bits_;    ///< A binade has 2^this places.
  double least_step_;
  double rounding_;
  Buffer<Totals> totals_;
};

}  // namespace fewbits::detail
