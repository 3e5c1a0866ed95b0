#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "fewbits/compare.hpp"
#include "trial/job.hpp"

namespace fewbits::detail {

struct TrialOptions {
  /// The largest absolute error that passes. Without it, any finite output does.
  std::optional<double> tolerance{};
  /// Without it, the layer runs again while the runs so far have been quick.
  std::optional<std::size_t> repeat{};
};

/// A timed run of a layer, with every output checked against the float64 reference.
class MlpTrial {
 public:
  /// Throws Error if a tensor has no elements.
  MlpTrial(const MlpJob& job, const TrialOptions& options);

  [[nodiscard]] const Tensor& output() const { return output_; }
  [[nodiscard]] bool passed() const;
  [[nodiscard]] std::string to_text() const;
  [[nodiscard]] std::string to_json() const;

 private:
  void time_runs(const std::optional<std::size_t>& repeat);
  [[nodiscard]] std::size_t non_finite() const { return errors_.nan_count + errors_.inf_count; }
  [[nodiscard]] double gflops() const;
  [[nodiscard]] std::string precision() const;
  [[nodiscard]] std::string verdict() const;

  const MlpJob& job_;
  std::optional<double> tolerance_;
  MlpSize size_;
  std::size_t outputs_ = 0;
  Tensor output_;
  std::size_t runs_ = 0;
  /// Of the fastest run.
  double seconds_ = 0;
  std::optional<std::uint64_t> cycles_;
  ErrorFigures errors_;
};

}  // namespace fewbits::detail
