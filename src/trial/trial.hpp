#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "fewbits/compare.hpp"
#include "trial/job.hpp"

namespace fewbits::detail {

struct TrialOptions {
  /// The largest absolute error that passes. Without it, only an error that ruins the output fails.
  std::optional<double> tolerance{};
  /// Without it, the layer runs again while the runs so far have been quick.
  std::optional<std::size_t> repeat{};
};

/// A timed run of a layer, with every output checked against the float64 reference.
struct MlpTrial {
  MlpSize size{};
  std::size_t output_width = 0;
  Tensor output{};
  std::size_t runs = 0;
  /// Of the fastest run.
  double seconds = 0;
  double gflops = 0;
  std::optional<std::uint64_t> cycles{};
  std::optional<double> tolerance{};
  ErrorFigures errors{};
  /// Why the run failed, if it did.
  std::optional<std::string> failure{};

  [[nodiscard]] std::size_t non_finite() const { return errors.nan_count + errors.inf_count; }
};

/// Throws Error if a tensor has no elements.
MlpTrial run_trial(const MlpJob& job, const TrialOptions& options);

}  // namespace fewbits::detail
