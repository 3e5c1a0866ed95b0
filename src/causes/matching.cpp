#include "causes/matching.hpp"

#include "graph/edit.hpp"
#include "matmul/device/devices.hpp"
#include "noise/analytic/lone_product.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Multiply-adds up to which a product is cheap enough to run for every candidate.
constexpr double kSmallProduct = 1e8;

bool same_value(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

/// A lone product as the library's `matmul` takes it, so that it can be run as a device would.
class Call {
 public:
  static std::optional<Call> of(const Assessment& assessment) {
    const Ref product = lone_product(assessment.graph);
    if (!product || !assessment.graph.output || assessment.graph.output->is_stochastic())
      return std::nullopt;
    Call call(product, *assessment.graph.output, reshaped(assessment.checkpoint, product->shape));
    const RunOptions known{.known = &assessment.memo};
    for (std::size_t slot = 0; slot < 2; ++slot) {
      const Ref& operand = product->inputs[slot];
      const Ref cast = operand_cast(*product, slot);
      const bool is_turned =
          operand->is("transpose") && operand->inputs[0] == cast && !operand->has("axes");
      if (!cast || (operand != cast && !is_turned)) return std::nullopt;
      const Ref& given = cast->inputs[0];
      if (given->codes && !cast->rounds()) {
        call.operands_[slot] = is_turned ? given->codes->transposed() : *given->codes;
        continue;
      }
      const Value values = evaluate(given, whole_region(given->shape), known);
      call.operands_[slot] = is_turned ? values.transposed() : values;
      if (cast->duty != Duty::skipped) call.casts_[slot] = *cast->rounding;
    }
    if (product->inputs.size() > 2) {
      const Ref& bias = product->inputs[2];
      call.bias_ = expanded(evaluate(bias, whole_region(bias->shape), known), product->shape);
    }
    return call;
  }

  [[nodiscard]] double work() const {
    return static_cast<double>(actual_.size()) * static_cast<double>(depth_);
  }

  /// A few rows and columns that tell accumulators apart: those with a misrounded element.
  [[nodiscard]] Call telling_part(const Doubles& actual, const Doubles& correct) const {
    if (actual_.shape.back() != actual.columns || std::holds_alternative<Quantized>(operands_[1]) ||
        std::get<Tensor>(operands_[1]).rank() != 2) {
      return *this;
    }
    Indices rows;
    Indices columns;
    for (std::size_t i = 0; i < correct.size() && columns.size() < 64 && rows.size() < 8; ++i) {
      if (same_value(correct[i], actual[i])) continue;
      if (rows.empty() || rows.back() != i / correct.columns) rows.push_back(i / correct.columns);
      columns.push_back(i % correct.columns);
    }
    make_set(columns);
    Call part = *this;
    const auto cut = [&](std::size_t axis, const Indices& indices) {
      auto* operand = std::get_if<Tensor>(&part.operands_[axis]);
      if (operand == nullptr || casts_[axis].has_tensor_scale() ||
          casts_[axis].scaled_axes(2).size() > 1)
        return;
      for (Value* value : {operand, &part.actual_, bias_ ? &*part.bias_ : nullptr}) {
        if (value == nullptr) continue;
        const std::size_t width = value->shape.back();
        *value = taken(reshaped(*value, {value->size() / width, width}), axis, indices);
      }
    };
    cut(0, rows);
    if (std::holds_alternative<Tensor>(operands_[0])) cut(1, columns);
    return part;
  }

  /// False, too, if the device lacks these operands.
  [[nodiscard]] bool is_reproduced_by(const Accumulator& accumulator) const {
    MatmulOptions options{.operands = {casts_[0].type, casts_[1].type},
                          .accumulate = accumulator,
                          .output = output_.type};
    if (bias_ && !rounds_early_) options.bias = *bias_;
    const auto operand = [&](std::size_t slot) {
      return std::visit([](const auto& held) { return Operand(held); }, operands_[slot]);
    };
    Doubles result;
    try {
      result = to_doubles(matmul(operand(0), operand(1), options));
    } catch (const Error&) {
      return false;
    }
    if (bias_ && rounds_early_) {
      const Doubles bias = to_doubles(*bias_);
      result = stored(
          tabulate<double>(result,
                           [&](std::size_t i) { return static_cast<float>(result[i] + bias[i]); }),
          output_);
    }
    return std::ranges::equal(result.span(), to_doubles(actual_).span(), same_value);
  }

 private:
  Call(const Ref& product, Cast output, Value actual)
      : output_(std::move(output)),
        actual_(std::move(actual)),
        depth_(product->inputs[0]->shape.back()),
        rounds_early_(product->summation->rounds_early) {}

  std::array<CaseTensor, 2> operands_;
  std::array<Cast, 2> casts_;
  std::optional<Value> bias_;
  Cast output_;
  Value actual_;
  std::size_t depth_;
  bool rounds_early_;
};

}  // namespace

std::vector<std::string> matching_accumulators(const Assessment& assessment,
                                               const std::vector<std::string>& candidates) {
  const std::optional<Call> call = Call::of(assessment);
  if (!call) return {};
  const Doubles correct = stored(assessment.expected.value, assessment.graph.output);
  if (std::ranges::equal(correct.span(), assessment.actual.span(), same_value)) return {"exact"};

  const Call part = call->telling_part(assessment.actual, correct);
  std::vector<std::string> matches;
  int large_runs = 0;
  for (const std::string& name : candidates) {
    if (std::ranges::find(matches, name) != matches.end()) continue;
    const Accumulator accumulator(name);
    const auto* stochastic = std::get_if<Stochastic>(&accumulator.rounding);
    if ((stochastic != nullptr && !stochastic->seed) || !part.is_reproduced_by(accumulator)) {
      if (part.work() > kSmallProduct) break;
      continue;
    }
    if (part.work() == call->work() || call->is_reproduced_by(accumulator)) matches.push_back(name);
    if (call->work() > kSmallProduct && (!matches.empty() || ++large_runs == 2)) break;
  }
  return matches;
}

std::vector<std::string> device_accumulators() {
  std::vector<std::string> names;
  for (const char* option : {"", ",promote=128", ",partials=fp16"}) {
    for (const auto& [name, device] : kDeviceNames) {
      const std::string text = std::string(name) + option;
      try {
        names.push_back(Accumulator(text).to_string());
      } catch (const Error&) {
        continue;  // The device has no such option.
      }
    }
  }
  return names;
}

}  // namespace fewbits::detail::diagnosis
