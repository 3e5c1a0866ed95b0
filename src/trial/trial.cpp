#include "trial/trial.hpp"

#include <chrono>

#include "core/fail.hpp"
#include "core/json.hpp"
#include "fewbits/runtime.hpp"
#include "measure/error_figures.hpp"
#include "tensor/layout.hpp"
#include "trial/cycle_counter.hpp"

namespace fewbits::detail {
namespace {

constexpr int kJsonVersion = 1;
// Enough to get past cold caches and first page faults, and too short to wait for.
constexpr std::size_t kMostRuns = 20;
constexpr double kSecondsForRuns = 0.4;

}  // namespace

MlpTrial::MlpTrial(const MlpJob& job, const TrialOptions& options)
    : job_(job), tolerance_(options.tolerance) {
  const MlpTensors& tensors = job.tensors();
  for (const Tensor* tensor : {&tensors.x, &tensors.w_up, &tensors.w_down}) {
    if (tensor->size() == 0) {
      fail("a tensor of shape {} has no values to time or check", shape_text(tensor->shape));
    }
  }
  time_runs(options.repeat);
  outputs_ = tensors.w_down.shape[1];
  size_ = {output_.size() / outputs_, tensors.w_up.shape[0], tensors.w_up.shape[1]};
  const std::vector<double> reference = job.reference();
  errors_ = error_figures(output_.values<const float>(), reference, outputs_,
                          {.absolute = tolerance_.value_or(0), .relative = 0});
}

void MlpTrial::time_runs(const std::optional<std::size_t>& repeat) {
  using Clock = std::chrono::steady_clock;
  const CycleCounter counter;
  for (double spent = 0; repeat ? runs_ < *repeat : runs_ < kMostRuns && spent < kSecondsForRuns;
       ++runs_) {
    const auto cycles_before = counter.read();
    const auto start = Clock::now();
    output_ = job_.mlp()(job_.tensors().x);
    const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
    const auto cycles_after = counter.read();
    spent += seconds;
    if (runs_ > 0 && seconds >= seconds_) continue;
    seconds_ = seconds;
    // Some virtual machines open a counter that never moves.
    if (cycles_before && cycles_after && *cycles_after > *cycles_before) {
      cycles_ = *cycles_after - *cycles_before;
    }
  }
}

bool MlpTrial::passed() const {
  return non_finite() == 0 && (!tolerance_ || errors_.outside_tolerance == 0);
}

double MlpTrial::gflops() const {
  const std::size_t per_hidden = (job_.tensors().w_gate ? 2 : 1) * size_.width + outputs_;
  return 2e-9 * static_cast<double>(size_.rows * size_.hidden) * static_cast<double>(per_hidden) /
         seconds_;
}

std::string MlpTrial::precision() const {
  const std::string activations = job_.options().operands.a.to_string();
  const std::string weights = job_.options().operands.b.to_string();
  return activations == weights ? weights : activations + ' ' + weights;
}

std::string MlpTrial::verdict() const {
  const std::size_t count = output_.size();
  if (non_finite() > 0) {
    return fmt::format("FAILED: {} of {} outputs are not finite ({} NaN, {} infinite)",
                       non_finite(), count, errors_.nan_count, errors_.inf_count);
  }
  if (!tolerance_) return fmt::format("passed: all {} outputs are finite (no --tolerance)", count);
  if (passed()) return fmt::format("passed: all {} outputs are within {}", count, *tolerance_);
  return fmt::format("FAILED: {} of {} outputs are further than {} from the reference",
                     errors_.outside_tolerance, count, *tolerance_);
}

std::string MlpTrial::to_text() const {
  const MlpOptions& options = job_.options();
  std::string text =
      fmt::format("layer     {} x {} -> {} -> {}, {}{}\n", size_.rows, size_.width, size_.hidden,
                  outputs_, options.w_gate ? "gated " : "", to_string(options.activation));
  text += fmt::format("types     operands {}, accumulate {}, output {}\n", precision(),
                      options.accumulate.to_string(), options.output.to_string());
  text += fmt::format("weights   {} bytes\n", job_.mlp().weight_bytes());
  text += fmt::format("time      {:.4g} ms, {:.1f} GFLOP/s{} ({}, {} thread{}, best of {})\n",
                      seconds_ * 1e3, gflops(), cycles_ ? fmt::format(", {} cycles", *cycles_) : "",
                      instruction_set(), threads(), threads() == 1 ? "" : "s", runs_);
  text += fmt::format("error     max {:.3g}, rms {:.3g}, cosine {:.8f} (against float64)\n",
                      errors_.max_abs, errors_.rms, errors_.cosine);
  return text + verdict() + '\n';
}

std::string MlpTrial::to_json() const {
  const MlpOptions& options = job_.options();
  Json json;
  json["version"] = kJsonVersion;
  json["precision"] = precision();
  json["accumulate"] = options.accumulate.to_string();
  json["output_format"] = options.output.to_string();
  json["activation"] = to_string(options.activation);
  json["gated"] = options.w_gate.has_value();
  json["rows"] = size_.rows;
  json["width"] = size_.width;
  json["hidden"] = size_.hidden;
  json["output_width"] = outputs_;
  json["threads"] = threads();
  json["instruction_set"] = instruction_set();
  json["seconds"] = seconds_;
  json["gflops"] = json_number(gflops());
  json["cycles"] = cycles_ ? Json(*cycles_) : Json();
  json["max_abs_error"] = json_number(errors_.max_abs);
  json["rms_error"] = json_number(errors_.rms);
  json["cosine"] = json_number(errors_.cosine);
  json["weight_bytes"] = job_.mlp().weight_bytes();
  json["non_finite"] = non_finite();
  json["tolerance"] = tolerance_ ? json_number(*tolerance_) : Json();
  json["passed"] = passed();
  return json_text(json);
}

}  // namespace fewbits::detail
