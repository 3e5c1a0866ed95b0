#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "convert/progress.hpp"
#include "fewbits/compare.hpp"

namespace fewbits::detail {

/// Over the elements that are finite on both sides, but for the counts.
struct Difference {
  double squared_error = 0;
  double squared_reference = 0;
  double max_abs = 0;
  std::size_t outside_tolerance = 0;
  /// Elements that are NaN or infinite on a side, and not the same on the other.
  std::size_t not_finite = 0;

  void add(const Difference& other);
  /// Infinite if nothing differs, and minus infinity if `not_finite` counts any.
  [[nodiscard]] double snr_db() const;
};

struct ComparedTensor {
  std::string name;
  Shape shape;
  std::string actual_type;
  std::string reference_type;
  Difference difference{};
};

struct UnmatchedTensor {
  std::string name;
  std::string cause;
};

struct ModelComparison {
  Tolerance tolerance;
  /// The lowest signal-to-noise ratio first.
  std::vector<ComparedTensor> tensors{};
  std::vector<UnmatchedTensor> unmatched{};
  Difference overall{};
};

/// Streams the tensors of the same name and shape. Throws Error if there are none.
ModelComparison compare_models(const TensorFile& actual, const TensorFile& reference,
                               const Tolerance& tolerance, const Progress& progress);

}  // namespace fewbits::detail
