#include <memory>

#include "command.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "fewbits/io.hpp"
#include "fewbits/runtime.hpp"
#include "report/trials.hpp"

namespace fewbits::cli {
namespace {

using detail::fail;

constexpr double kFp16Tolerance = 0.03;

constexpr detail::Names<bool, 2> kLayoutIsTransposed{{{"in-out", false}, {"out-in", true}}};

struct MlpSettings {
  std::optional<std::int64_t> rows, width, hidden, seed;
  std::optional<std::string> input, up, down, up_bias, down_bias, gate, layout;
  std::string activation = "gelu-tanh";
  std::vector<std::string> operands;
  std::string accumulate = "fp32";
  std::string output_format = "fp16";
  std::optional<std::int64_t> threads, repeat;
  std::optional<double> tolerance;
  std::optional<std::string> out, dump, json;

  [[nodiscard]] bool reads_files() const {
    return input || up || down || up_bias || down_bias || gate || layout;
  }
};

std::optional<std::size_t> at_least(std::int64_t least, const std::optional<std::int64_t>& value,
                                    std::string_view flag) {
  if (value && *value < least) fail("{} must be at least {}, not {}", flag, least, *value);
  return value;
}

MlpOptions arithmetic_of(const MlpSettings& settings) {
  MlpOptions options{.activation = parse_activation(settings.activation),
                     .accumulate = settings.accumulate,
                     .output = settings.output_format};
  const std::vector<std::string>& types = settings.operands;
  if (types.size() > 2) {
    fail("--operands takes one number type or two (activations, then weights), not {}",
         types.size());
  }
  if (!types.empty()) options.operands = {types.front(), types.back()};
  return options;
}

detail::MlpTensors generated_tensors(const MlpSettings& settings) {
  const detail::MlpSize standard;
  return detail::generate_mlp({at_least(1, settings.rows, "--rows").value_or(standard.rows),
                               at_least(1, settings.width, "--width").value_or(standard.width),
                               at_least(1, settings.hidden, "--hidden").value_or(standard.hidden)},
                              at_least(0, settings.seed, "--seed").value_or(0));
}

detail::MlpTensors loaded_tensors(const MlpSettings& settings) {
  if (!settings.input || !settings.up || !settings.down) {
    fail("a layer from files needs all of --input, --up and --down");
  }
  if (settings.rows || settings.width || settings.hidden || settings.seed) {
    fail(
        "--rows, --width, --hidden and --seed are for generated data; leave them out with --input");
  }
  const bool transposed =
      detail::parse_name(kLayoutIsTransposed, settings.layout.value_or("in-out"), "layout");
  const auto read = [](const std::string& text) { return load(TensorLocation::parse(text)); };
  const auto read_weights = [&](const std::string& text) {
    return transposed ? read(text).transposed() : read(text);
  };
  detail::MlpTensors tensors{read(*settings.input), read_weights(*settings.up),
                             read_weights(*settings.down)};
  if (settings.up_bias) tensors.b_up = read(*settings.up_bias);
  if (settings.down_bias) tensors.b_down = read(*settings.down_bias);
  if (settings.gate) tensors.w_gate = read_weights(*settings.gate);

  const Shape& x = tensors.x.shape;
  const Shape& up = tensors.w_up.shape;
  if (!x.empty() && up.size() == 2 && x.back() != up[0] && x.back() == up[1]) {
    fail("--input has {} values a row, but --up takes {} and gives {}; try --layout {}", x.back(),
         up[0], up[1], detail::name_of(kLayoutIsTransposed, !transposed));
  }
  return tensors;
}

std::optional<double> tolerance_of(const MlpSettings& settings, const MlpOptions& options) {
  if (settings.tolerance) {
    if (!(*settings.tolerance >= 0))
      fail("--tolerance must be 0 or more, not {}", *settings.tolerance);
    return settings.tolerance;
  }
  const bool fp16 = options.operands.a.format == Format::fp16() &&
                    options.operands.b.format == Format::fp16() &&
                    options.output.format.bits() >= Format::fp16().bits();
  return fp16 && !settings.reads_files() ? std::optional(kFp16Tolerance) : std::nullopt;
}

Exit run_mlp(const MlpSettings& settings, Outputs& outputs) {
  const MlpOptions arithmetic = arithmetic_of(settings);
  const detail::TrialOptions checks{.tolerance = tolerance_of(settings, arithmetic),
                                    .repeat = at_least(1, settings.repeat, "--repeat")};
  if (settings.out) outputs.declare_tensor("--out", *settings.out);
  if (settings.threads) {
    set_threads(static_cast<int>(
        detail::parse_integer(std::to_string(*settings.threads), "--threads", 0, 1024)));
  }
  const detail::MlpJob job(
      settings.reads_files() ? loaded_tensors(settings) : generated_tensors(settings), arithmetic);
  const detail::MlpTrial trial = detail::run_trial(job, checks);
  // First, since it may yet be refused.
  if (settings.dump) write_case(job.to_case(), *settings.dump);
  if (settings.out) save(*settings.out, TensorView(trial.output));
  outputs.report(detail::mlp_report(job, trial), settings.json);
  return trial.failure ? Exit::check_failed : Exit::success;
}

}  // namespace

Command mlp_command() {
  const auto s = std::make_shared<MlpSettings>();
  return {
      "mlp",
      "Run, time and check a feed-forward layer, on generated data or on tensors from files",
      {{"--rows", &s->rows, "Rows of generated input (729)"},
       {"--width", &s->width, "Generated inputs and outputs in a row (1152)"},
       {"--hidden", &s->hidden, "Generated hidden units (4304)"},
       {"--seed", &s->seed, "Of the generated data (0)"},
       {"--input", &s->input, "The input, [..., in]", false, "FILE[:KEY]"},
       {"--up", &s->up, "Weights of the first product", false, "FILE[:KEY]"},
       {"--down", &s->down, "Weights of the second product", false, "FILE[:KEY]"},
       {"--up-bias", &s->up_bias, "Bias of the first product", false, "FILE[:KEY]"},
       {"--down-bias", &s->down_bias, "Bias of the second product", false, "FILE[:KEY]"},
       {"--gate", &s->gate, "Weights of a gate: activation(gate) x up", false, "FILE[:KEY]"},
       {"--layout", &s->layout, "The weights' axes: in-out (default), or out-in as in PyTorch"},
       {"--activation", &s->activation, "gelu, gelu-tanh, gelu-quick, silu or relu"},
       {"--operands", &s->operands, "One number type (fp16), or two: activations, then weights",
        false, "TYPE"},
       {"--accumulate", &s->accumulate, "fp32, exact, FORMAT/N, ipu, or a device such as h100"},
       {"--output-format", &s->output_format, "What each stage is rounded to", false, "TYPE"},
       {"--threads", &s->threads, "The most threads to use; 0 is one per core"},
       {"--repeat", &s->repeat, "Timed runs, of which the fastest counts (up to 20, within 0.4 s)"},
       {"--tolerance", &s->tolerance, "The largest absolute error (0.03 for generated FP16 data)"},
       {"--out", &s->out, "Write the output: .npy, .safetensors or raw float32", false, "FILE"},
       {"--dump", &s->dump, "Write a case for `fewbits diagnose`", false, "FOLDER"},
       json_argument(s->json)},
      [s](Outputs& outputs) { return run_mlp(*s, outputs); }};
}

}  // namespace fewbits::cli
