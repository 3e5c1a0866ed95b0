#include "trial/trial.hpp"

#include <chrono>

#include "convert/ruin.hpp"
#include "core/fail.hpp"
#include "measure/error_figures.hpp"
#include "tensor/layout.hpp"
#include "trial/cycle_counter.hpp"

namespace fewbits::detail {
namespace {

// Enough to get past cold caches and first page faults, and too short to wait for.
constexpr std::size_t kMostRuns = 20;
constexpr double kSecondsForRuns = 0.4;

void time_runs(const MlpJob& job, const std::optional<std::size_t>& repeat, MlpTrial& trial) {
  using Clock = std::chrono::steady_clock;
  const CycleCounter counter;
  for (double spent = 0;
       repeat ? trial.runs < *repeat : trial.runs < kMostRuns && spent < kSecondsForRuns;
       ++trial.runs) {
    const auto cycles_before = counter.read();
    const auto start = Clock::now();
    trial.output = job.mlp()(job.tensors().x);
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    const auto cycles_after = counter.read();
    spent += seconds;
    if (trial.runs > 0 && seconds >= trial.seconds) continue;
    trial.seconds = seconds;
    // Some virtual machines open a counter that never moves.
    if (cycles_before && cycles_after && *cycles_after > *cycles_before) {
      trial.cycles = *cycles_after - *cycles_before;
    }
  }
}

/// The reference starts from the rounded operands, so it shares whatever their cast destroys.
std::optional<std::string> ruined_operand(const MlpJob& job) {
  std::optional<std::string> found;
  const auto check = [&](const char* name, const Tensor& values, const NumberType& type, int axis) {
    if (found) return;
    const CastDamage damage = CastDamage::of(values, block_quantize(values, type, {.axis = axis}));
    if (const auto ruin = ruin_of(ValueStatistics::of(values), damage)) {
      found = fmt::format("{} destroys {}: {}; give it a scale, as in {}@auto", type.to_string(),
                          name, *ruin, type.format.to_string());
    }
  };
  const MlpTensors& tensors = job.tensors();
  const OperandTypes& types = job.options().operands;
  check("the input", tensors.x, types.a, -1);
  check("the up matrix", tensors.w_up, types.b, -2);
  if (tensors.w_gate) check("the gate matrix", *tensors.w_gate, types.b, -2);
  check("the down matrix", tensors.w_down, types.b, -2);
  return found;
}

std::optional<std::string> failure_of(const MlpJob& job, const MlpTrial& trial,
                                      double reference_rms) {
  const ErrorFigures& errors = trial.errors;
  const std::size_t count = trial.output.size();
  if (trial.non_finite() > 0) {
    return fmt::format("{} of {} outputs are not finite ({} NaN, {} infinite)", trial.non_finite(),
                       count, errors.nan_count, errors.inf_count);
  }
  if (auto ruin = ruined_operand(job)) return ruin;
  if (trial.tolerance && errors.outside_tolerance > 0) {
    return fmt::format("{} of {} outputs are further than {} from the reference",
                       errors.outside_tolerance, count, *trial.tolerance);
  }
  if (!trial.tolerance && errors.rms > kRuinousError * reference_rms) {
    return fmt::format(
        "the rms error is {:.3g}, in outputs whose rms is {:.3g}; a stage may "
        "underflow to zero, or saturate",
        errors.rms, reference_rms);
  }
  return {};
}

}  // namespace

MlpTrial run_trial(const MlpJob& job, const TrialOptions& options) {
  const MlpTensors& tensors = job.tensors();
  for (const Tensor* tensor : {&tensors.x, &tensors.w_up, &tensors.w_down}) {
    if (tensor->size() == 0) {
      fail("a tensor of shape {} has no values to time or check", shape_text(tensor->shape));
    }
  }
  MlpTrial trial{.output_width = tensors.w_down.shape[1], .tolerance = options.tolerance};
  time_runs(job, options.repeat, trial);
  trial.size = {trial.output.size() / trial.output_width, tensors.w_up.shape[0],
                tensors.w_up.shape[1]};
  const std::size_t per_hidden = (tensors.w_gate ? 2 : 1) * trial.size.width + trial.output_width;
  trial.gflops = 2e-9 * static_cast<double>(trial.size.rows * trial.size.hidden) *
                 static_cast<double>(per_hidden) / trial.seconds;

  const std::vector<double> reference = job.reference();
  trial.errors = error_figures(trial.output.values<const float>(), reference, trial.output_width,
                               {.absolute = options.tolerance.value_or(0), .relative = 0});
  trial.failure = failure_of(job, trial, ValueStatistics::of(reference).rms());
  return trial;
}

}  // namespace fewbits::detail
