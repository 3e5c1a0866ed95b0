#include "report/trials.hpp"

#include "cast/draws/stochastic_names.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "fewbits/runtime.hpp"
#include "report/table.hpp"

namespace fewbits::detail {
namespace {

std::string precision_text(const MlpOptions& options) {
  const std::string activations = options.operands.a.to_string();
  const std::string weights = options.operands.b.to_string();
  return activations == weights ? weights : activations + ' ' + weights;
}

std::string outcome_text(const MlpTrial& trial) {
  if (trial.failure) return "FAILED: " + *trial.failure;
  return fmt::format(
      "passed: all {} outputs are {}", trial.output.size(),
      trial.tolerance ? fmt::format("within {}", *trial.tolerance) : "finite (no --tolerance)");
}

std::string mlp_text(const MlpJob& job, const MlpTrial& trial) {
  const MlpOptions& options = job.options();
  const std::vector<Row> rows{
      {"layer", fmt::format("{} x {} -> {} -> {}, {}{}", trial.size.rows, trial.size.width,
                            trial.size.hidden, trial.output_width, options.w_gate ? "gated " : "",
                            to_string(options.activation))},
      {"types", fmt::format("operands {}, accumulate {}, output {}", precision_text(options),
                            options.accumulate.to_string(), options.output.to_string())},
      {"weights", fmt::format("{} bytes", job.mlp().weight_bytes())},
      {"time",
       fmt::format("{:.4g} ms, {:.1f} GFLOP/s{} ({}, {}, best of {})", trial.seconds * 1e3,
                   trial.gflops, trial.cycles ? fmt::format(", {} cycles", *trial.cycles) : "",
                   instruction_set(), counted(threads(), "thread"), trial.runs)},
      {"error", fmt::format("max {:.3g}, rms {:.3g}, cosine {:.8f} (against float64)",
                            trial.errors.max_abs, trial.errors.rms, trial.errors.cosine)}};
  return table_text(rows, 2) + outcome_text(trial) + '\n';
}

std::string mlp_json(const MlpJob& job, const MlpTrial& trial) {
  const MlpOptions& options = job.options();
  Json json;
  json["version"] = kCommandJsonVersion;
  json["precision"] = precision_text(options);
  json["accumulate"] = options.accumulate.to_string();
  json["output_format"] = options.output.to_string();
  json["activation"] = to_string(options.activation);
  json["gated"] = options.w_gate.has_value();
  json["rows"] = trial.size.rows;
  json["width"] = trial.size.width;
  json["hidden"] = trial.size.hidden;
  json["output_width"] = trial.output_width;
  json["threads"] = threads();
  json["instruction_set"] = instruction_set();
  json["seconds"] = trial.seconds;
  json["gflops"] = json_number(trial.gflops);
  json["cycles"] = trial.cycles ? Json(*trial.cycles) : Json();
  json["max_abs_error"] = json_number(trial.errors.max_abs);
  json["rms_error"] = json_number(trial.errors.rms);
  json["cosine"] = json_number(trial.errors.cosine);
  json["weight_bytes"] = job.mlp().weight_bytes();
  json["non_finite"] = trial.non_finite();
  json["tolerance"] = trial.tolerance ? json_number(*trial.tolerance) : Json();
  json["passed"] = !trial.failure;
  json["failure"] = trial.failure ? Json(*trial.failure) : Json();
  return json_text(json);
}

}  // namespace

CommandReport mlp_report(const MlpJob& job, const MlpTrial& trial) {
  return {mlp_text(job, trial), mlp_json(job, trial)};
}

CommandReport sr_check_report(const SrCheck& check, const SrCheckResult& result) {
  const std::string_view density = name_of(kDensityNames, check.rounding.density);
  const std::string text = fmt::format(
      "{} copies of {} to {}, with {} noise of {} bits\n"
      "toward zero is {}, away is {}\n"
      "measured   {:.6f}\npredicted  {:.6f}\n{}: p = {:.3g}, and the limit is {}\n",
      check.count, double{check.value}, check.format.to_string(), density, check.rounding.bits,
      result.toward_zero_value, result.away_value, result.measured, result.predicted,
      result.passed() ? "passed" : "FAILED", result.p_value, kSrCheckLevel);
  const Json json{{"version", kCommandJsonVersion},
                  {"format", check.format.to_string()},
                  {"density", density},
                  {"bits", check.rounding.bits},
                  {"value", check.value},
                  {"toward_zero_value", json_number(result.toward_zero_value)},
                  {"away_value", json_number(result.away_value)},
                  {"count", check.count},
                  {"toward_zero_count", result.toward_zero_count},
                  {"measured", result.measured},
                  {"predicted", result.predicted},
                  {"p_value", result.p_value},
                  {"passed", result.passed()}};
  return {text, json_text(json)};
}

}  // namespace fewbits::detail
