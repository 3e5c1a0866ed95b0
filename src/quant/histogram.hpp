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
class MagnitudeHistogram {
 public:
  /// Bins run from `least`, below which there is only one, to `largest`. Both are normal floats. A
  /// binade has 2^`bits` bins. With `two_sides`, negative values are kept apart, as side 1.
  struct Layout {
    float least;
    float largest;
    int bits;
    bool two_sides;
  };

  MagnitudeHistogram(const ElementRange& range, const Layout& layout);

  struct Beyond {
    Interval excess;  ///< The sum of max(magnitude - point, 0).
    double nearby;    ///< How many lie in the point's bin and the two beside it.
  };
  [[nodiscard]] Beyond beyond(double point, std::size_t side) const;

  [[nodiscard]] std::size_t sides() const { return sides_; }
  /// What rounding may have added to a sum of magnitudes, relative to it.
  [[nodiscard]] double rounding() const { return rounding_; }

 private:
  /// Of the magnitudes in a bin and all those above it.
  struct Totals {
    double count;
    double sum;
  };

  [[nodiscard]] double lower_edge(std::size_t bin) const;
  void tally(const ElementRange& range, std::uint64_t* tallies) const;
  void add(const std::uint64_t* tallies, bool is_first);

  int shift_;
  std::uint32_t first_bits_;
  std::size_t bins_;  ///< On each side, with two empty ones at the top.
  std::size_t sides_;
  double rounding_;
  Buffer<Totals> totals_;
};

}  // namespace fewbits::detail
