#include "diagnose/simulate.hpp"

#include "fewbits/matmul.hpp"
#include "matmul/device/devices.hpp"

namespace fewbits::detail::diagnosis {
namespace {

// Multiply-adds up to which a product is cheap enough to run for every candidate.
constexpr double kSmallProduct = 1e8;

TensorView reversed(TensorView view, std::size_t axis) {
  view.strides = {view.stride(0), view.stride(1)};
  view.data += view.strides[axis] * static_cast<std::ptrdiff_t>(view.shape[axis] - 1);
  view.strides[axis] = -view.strides[axis];
  return view;
}

bool has_fixed_scale(const Node& node, std::size_t slot) {
  return !node.inputs[slot].precast && !node.operands[slot].type.chooses_scales();
}

bool same_value(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

Operand raw_operand(const Input& input) {
  if (input.codes) return *input.codes;
  return input.wide.empty() ? input.values.view() : input.wide.view();
}

bool reproduces(const Segment& segment, const Accumulator& accumulator) {
  const Node& node = segment.last();
  const Operand a = raw_operand(node.inputs[0]);
  MatmulOptions options{.operands = {node.operands[0].type, node.operands[1].type},
                        .accumulate = accumulator,
                        .output = node.output.type};
  const Floats bias = node.has_bias() ? node.inputs[2].values : Floats{};
  if (node.has_bias() && !node.rounds_before_bias) {
    options.bias = bias.view();
    if (bias.rows == 1) {
      options.bias->shape = {bias.columns};
    } else if (node.inputs[0].codes) {
      options.bias->shape = node.inputs[0].codes->shape();
      options.bias->shape.back() = bias.columns;
    }
  }
  Floats result =
      to_floats(matmul(a, raw_operand(node.inputs[1]), options), segment.actual.columns);
  if (node.has_bias() && node.rounds_before_bias) {
    result = cast_values(
        tabulate<float>(result, [&](std::size_t i) { return result[i] + bias[i % bias.size()]; }),
        node.output);
  }
  return std::ranges::equal(result.span(), segment.actual.span(), same_value);
}

/// A few rows and columns that tell accumulators apart: those with a misrounded element.
Segment telling_part(const Segment& segment, const Floats& correct) {
  const Node& whole = segment.last();
  if (whole.output.type.chooses_scales()) return segment;
  Indices rows;
  Indices columns;
  for (std::size_t i = 0; i < correct.size() && columns.size() < 64; ++i) {
    if (same_value(correct[i], segment.actual[i])) continue;
    if (rows.empty() || rows.back() != i / correct.columns) rows.push_back(i / correct.columns);
    columns.push_back(i % correct.columns);
    if (rows.size() == 8) break;
  }
  make_set(columns);
  Segment part = !whole.inputs[0].precast && !whole.operands[0].has_tensor_scale()
                     ? segment.sample(rows)
                     : segment;
  if (whole.inputs[1].precast || whole.operands[1].has_tensor_scale()) return part;
  return part.with_columns(columns);
}

double work_of(const Segment& segment) {
  return static_cast<double>(segment.actual.size()) * segment.last().depth;
}

}  // namespace

std::vector<Floats> simulate_orders(const Node& node, const Floats& a, const Floats& b) {
  if (node.accumulate.kind == Accumulator::Kind::exact || node.depth == 0) return {};
  MatmulOptions options;
  options.accumulate =
      resolve(node.accumulate, node.operand_format(0), node.operand_format(1)).accumulator;
  options.accumulate.split_k = 1;
  if (auto* stochastic = std::get_if<Stochastic>(&options.accumulate.rounding))
    stochastic->seed = 0;
  std::array<Operand, 2> operands{a.view(), b.view()};
  bool reversible = true;
  if (options.accumulate.kind == Accumulator::Kind::device) {
    for (std::size_t slot = 0; slot < 2; ++slot) {
      const Input& input = node.inputs[slot];
      if (node.operands[slot].is_stochastic() || (input.precast && !input.codes)) return {};
      if (input.codes) operands[slot] = *input.codes;
      reversible = reversible && has_fixed_scale(node, slot);
    }
    options.operands = {node.operands[0].type, node.operands[1].type};
  }
  std::vector<Floats> sums;
  try {
    sums.push_back(to_floats(matmul(operands[0], operands[1], options), b.columns));
    if (reversible) {
      sums.push_back(
          to_floats(matmul(reversed(a.view(), 1), reversed(b.view(), 0), options), b.columns));
    }
  } catch (const Error&) {
    sums.clear();  // The operands hold a NaN that their type cannot.
  }
  return sums;
}

std::vector<std::string> matching_accumulators(const Segment& segment, const Floats& correct,
                                               const std::vector<std::string>& candidates) {
  const Node& node = segment.last();
  if (segment.nodes.size() > 1 || node.op != Op::matmul || node.output.is_stochastic() ||
      node.operands[0].is_stochastic() || node.operands[1].is_stochastic()) {
    return {};
  }
  if (std::ranges::equal(correct.span(), segment.actual.span(), same_value)) return {"exact"};

  const Segment part = telling_part(segment, correct);
  std::vector<std::string> matches;
  int large_runs = 0;
  for (const std::string& name : candidates) {
    if (std::ranges::find(matches, name) != matches.end()) continue;
    try {
      const Accumulator accumulator(name);
      const auto* stochastic = std::get_if<Stochastic>(&accumulator.rounding);
      if ((stochastic != nullptr && !stochastic->seed) || !reproduces(part, accumulator)) {
        if (work_of(part) > kSmallProduct) break;
        continue;
      }
      if (reproduces(segment, accumulator)) matches.push_back(name);
      if (work_of(segment) > kSmallProduct && (!matches.empty() || ++large_runs == 2)) break;
    } catch (const Error&) {
      continue;  // The device lacks these operands.
    }
  }
  return matches;
}

std::vector<std::string> device_accumulators() {
  std::vector<std::string> names;
  for (const char* option : {"", ",promote=128", ",partials=fp16"}) {
    for (const auto& [name, device] : kDeviceNames) names.push_back(std::string(name) + option);
  }
  return names;
}

}  // namespace fewbits::detail::diagnosis
