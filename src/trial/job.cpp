#include "trial/job.hpp"

#include "activation/runs.hpp"
#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/memory_limit.hpp"
#include "core/parallel.hpp"
#include "measure/product.hpp"
#include "mlp/casts.hpp"
#include "trial/normal.hpp"

namespace fewbits::detail {
namespace {

// For each value of the input, the weights and the results: its code, its float64 copy for the
// reference, and room for a cast on the way there.
constexpr double kWorkingBytes = 12;

double rows_of(const Tensor& x) {
  return x.size() == 0 || x.rank() == 0
             ? 0
             : static_cast<double>(x.size()) / static_cast<double>(x.shape.back());
}

MlpTensors within_memory(MlpTensors tensors) {
  auto values = static_cast<double>(tensors.x.size());
  const auto add_product = [&](const Tensor& weights) {
    if (weights.rank() != 2) return;  // The layer refuses it, with the better message.
    values += static_cast<double>(weights.size()) +
              rows_of(tensors.x) * static_cast<double>(weights.shape[1]);
  };
  add_product(tensors.w_up);
  add_product(tensors.w_down);
  if (tensors.w_gate) add_product(*tensors.w_gate);
  require_memory(kWorkingBytes * values, "checking this layer");
  return tensors;
}

MlpOptions completed(MlpOptions options, const MlpTensors& tensors) {
  options.b_up = tensors.b_up;
  options.b_down = tensors.b_down;
  if (tensors.w_gate) options.w_gate = TensorView(*tensors.w_gate);
  for (Rounding* rounding : {&options.operands.a.rounding, &options.operands.b.rounding,
                             &options.accumulate.rounding, &options.output.rounding}) {
    *rounding = with_seed(*rounding);
  }
  return options;
}

struct Matrix64 {
  std::vector<double> values;
  std::size_t columns;

  [[nodiscard]] MatrixRef<double> ref() const {
    return {values.data(), values.size() / columns, columns};
  }
};

Matrix64 rounded(const Tensor& tensor, const NumberType& type, int k_axis) {
  Matrix64 matrix{std::vector<double>(tensor.size()), tensor.shape.back()};
  block_quantize(tensor, type, {.axis = k_axis}).dequantize({matrix.values, tensor.shape});
  return matrix;
}

Matrix64 project(const Matrix64& x, const Tensor& weights, const NumberType& type,
                 const std::optional<Tensor>& bias) {
  const std::size_t columns = weights.shape.back();
  Matrix64 result{std::vector<double>(x.ref().rows * columns), columns};
  product64(x.ref(), rounded(weights, type, -2).ref(), result.values.data());
  if (bias) {
    std::vector<double> row(columns);
    load_doubles(*bias, 0, columns, row.data());
    for (std::size_t first = 0; first < result.values.size(); first += columns) {
      for (std::size_t j = 0; j < columns; ++j) result.values[first + j] += row[j];
    }
  }
  return result;
}

}  // namespace

MlpTensors generate_mlp(const MlpSize& size, std::uint64_t seed) {
  const auto rows = static_cast<double>(size.rows);
  const auto width = static_cast<double>(size.width);
  const auto hidden = static_cast<double>(size.hidden);
  require_memory(
      (sizeof(float) + kWorkingBytes) * (2 * width * hidden + rows * (2 * width + hidden)),
      fmt::format("a layer of {} x {} -> {}", size.rows, size.width, size.hidden));
  const DefaultFloatFlags flags;
  const double up_variance = 1 / static_cast<double>(size.width);
  const double down_variance = 1 / static_cast<double>(size.hidden);
  return {.x = normal_tensor({size.rows, size.width}, 1, seed, 0),
          .w_up = normal_tensor({size.width, size.hidden}, up_variance, seed, 1),
          .w_down = normal_tensor({size.hidden, size.width}, down_variance, seed, 2),
          .b_up = normal_tensor({size.hidden}, up_variance, seed, 3),
          .b_down = normal_tensor({size.width}, down_variance, seed, 4)};
}

MlpJob::MlpJob(MlpTensors tensors, MlpOptions arithmetic)
    : tensors_(within_memory(std::move(tensors))),
      options_(completed(std::move(arithmetic), tensors_)),
      mlp_(tensors_.w_up, tensors_.w_down, options_) {}

std::vector<double> MlpJob::reference() const {
  const DefaultFloatFlags flags;
  const MlpCasts casts(options_);
  const Matrix64 x = rounded(tensors_.x, casts.x, -1);
  Matrix64 hidden = project(x, tensors_.w_up, casts.w_up, tensors_.b_up);
  const Matrix64 gate =
      tensors_.w_gate ? project(x, *tensors_.w_gate, casts.w_gate, {}) : Matrix64{};
  parallel_for(hidden.values.size(), 16 * kRunLength, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      double& value = hidden.values[i];
      value = tensors_.w_gate ? activation_reference(options_.activation, gate.values[i]) * value
                              : activation_reference(options_.activation, value);
    }
  });
  return project(hidden, tensors_.w_down, casts.w_down, tensors_.b_down).values;
}

Case MlpJob::to_case() const {
  const MlpCheckpoints actual = mlp_.checkpoints(tensors_.x);
  Case result{.tensors = {{"x", tensors_.x}}};
  const auto add_product = [&](const std::string& name, const std::string& input,
                               const Tensor& weights, const std::optional<Tensor>& bias,
                               const Tensor& output) {
    Stage stage{.name = name,
                .inputs = {input, "w_" + name},
                .operands = options_.operands,
                .accumulate = options_.accumulate,
                .output = options_.output,
                .actual = output};
    result.tensors.emplace("w_" + name, weights);
    if (bias) result.tensors.emplace(stage.inputs.emplace_back("b_" + name), *bias);
    result.stages.push_back(std::move(stage));
  };

  add_product("up", "x", tensors_.w_up, tensors_.b_up, actual.up);
  Stage act{.name = "act",
            .op = std::string(to_string(options_.activation)),
            .inputs = {"up"},
            .output = options_.output,
            .actual = actual.act};
  if (tensors_.w_gate && actual.gate) {
    add_product("gate", "x", *tensors_.w_gate, {}, *actual.gate);
    result.stages.push_back({.name = "activated_gate", .op = act.op, .inputs = {"gate"}});
    act.op = Op::mul;
    act.inputs = {"activated_gate", "up"};
  }
  result.stages.push_back(std::move(act));
  add_product("down", "act", tensors_.w_down, tensors_.b_down, actual.down);
  return result;
}

}  // namespace fewbits::detail
