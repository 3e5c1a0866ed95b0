#include "diagnose/segment.hpp"

#include "case/model.hpp"
#include "cast/runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

std::size_t last_extent(const Shape& shape) { return shape.empty() ? 1 : shape.back(); }

bool is_operand(const Node& node, std::size_t slot) { return node.op == Op::matmul && slot < 2; }

/// An input's values in C order, as its node needs them.
template <class T>
Grid<T> laid_out(const Grid<T>& values, const Node& node, std::size_t slot, const Shape& shape) {
  TensorView view = values.view();
  std::size_t columns = last_extent(node.shape);
  if (is_operand(node, slot)) {
    if (slot == 0 || !node.transpose_b) return values;
    if constexpr (std::is_same_v<T, float>) return transposed(values);
    view = view.transposed();
  } else {
    const bool one_row = node.op == Op::matmul && values.rows == 1 && values.columns == columns;
    if (one_row || element_count(shape) == element_count(node.shape)) return values;
    view.shape = shape;
    view = broadcast_to(view, node.shape, "an input");
  }
  if constexpr (std::is_same_v<T, float>) {
    return copy_floats(view, columns);
  } else {
    return to_doubles(view, columns);
  }
}

/// An empty list stands for factors of 1, and stays empty.
std::vector<double> take_factors(const std::vector<double>& factors, const Indices& indices) {
  std::vector<double> taken;
  if (factors.empty()) return taken;
  for (const std::size_t index : indices) taken.push_back(factors[index]);
  return taken;
}

}  // namespace

Floats Node::arranged(const Floats& result, std::size_t slot) const {
  return laid_out(result, *this, slot, inputs[slot].shape);
}

bool Node::follows_rows(std::size_t slot) const {
  if (is_operand(*this, slot)) return slot == 0;
  return element_count(inputs[slot].shape) == element_count(shape);
}

bool Segment::separable() const {
  for (const Node& node : nodes) {
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      if (node.inputs[slot].node && !node.follows_rows(slot)) return false;
    }
  }
  return true;
}

Segment Segment::sample(const Indices& rows) const {
  if (rows.size() == actual.rows) return *this;
  Segment part{nodes, take_rows(actual, rows)};
  for (Node& node : part.nodes) {
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      Input& input = node.inputs[slot];
      if ((node.op == Op::matmul && slot == 1) || input.values.rows != actual.rows) continue;
      input.values = take_rows(input.values, rows);
      input.wide = take_rows(input.wide, rows);
      input.codes.reset();
    }
    node.factors.rows = take_factors(node.factors.rows, rows);
  }
  return part;
}

Segment Segment::with_columns(const Indices& columns) const {
  if (columns.size() == actual.columns) return *this;
  Segment part{nodes, take_columns(actual, columns)};
  Node& node = part.nodes.back();
  for (Input& input : std::span(node.inputs).subspan(1)) {
    input.values = take_columns(input.values, columns);
    input.wide = take_columns(input.wide, columns);
  }
  node.factors.columns = take_factors(node.factors.columns, columns);
  return part;
}

Segment Segment::after(std::span<const Floats> results) const {
  Segment rest{{nodes.begin() + static_cast<std::ptrdiff_t>(results.size()), nodes.end()}, actual};
  for (Node& node : rest.nodes) {
    for (std::size_t slot = 0; slot < node.inputs.size(); ++slot) {
      Input& input = node.inputs[slot];
      if (!input.node) continue;
      if (*input.node < results.size()) {
        input.values = node.arranged(results[*input.node], slot);
        input.node.reset();
      } else {
        *input.node -= results.size();
      }
    }
  }
  return rest;
}

std::size_t SegmentBuilder::columns(std::size_t stage) const { return last_extent(shapes_[stage]); }

std::optional<std::size_t> SegmentBuilder::find_stage(std::string_view name) const {
  const auto found = std::ranges::find(case_.stages, name, &Stage::name);
  if (found == case_.stages.end()) return std::nullopt;
  return found - case_.stages.begin();
}

Input SegmentBuilder::known_input(const Node& node, std::size_t slot, const CaseTensor& tensor,
                                  Input input) {
  const std::size_t columns = last_extent(input.shape);
  input.values = laid_out(to_floats(tensor, columns), node, slot, input.shape);
  if (const auto* codes = std::get_if<Quantized>(&tensor)) {
    input.precast = true;
    input.format = codes->format();
    input.codes = slot == 1 && node.transpose_b ? codes->transposed() : *codes;
    return input;
  }
  const auto& real = std::get<Tensor>(tensor);
  if (!exact_in_float32(real.type)) {
    const Doubles wide = laid_out(to_doubles(real, columns), node, slot, input.shape);
    if (!std::ranges::equal(wide.span(), input.values.span())) input.wide = wide;
  } else if (!real.type.is_integer() && real.type.format.man() < input.format.man()) {
    input.format = real.type.format;
  }
  return input;
}

void SegmentBuilder::add_node(std::size_t stage, const Known& known, Segment& segment) {
  const Stage& declared = case_.stages[stage];
  Node node;
  node.name = declared.name;
  node.op = declared.op;
  node.activation = declared.activation;
  node.transpose_b = declared.transpose_b;
  node.operands[0].type = declared.operands.a;
  node.operands[1].type = declared.operands.b;
  node.operands[1].axis = 0;
  node.accumulate = declared.accumulate;
  node.compute = declared.compute;
  node.output.type = declared.output;
  node.shape = shapes_[stage];
  for (std::size_t slot = 0; slot < declared.inputs.size(); ++slot) {
    Input input{.name = declared.inputs[slot]};
    if (const auto source = find_stage(input.name)) {
      input.shape = shapes_[*source];
      input.format = case_.stages[*source].output.format;
      if (known[*source] != nullptr) {
        input = known_input(node, slot, *known[*source], input);
      } else {
        input.node =
            std::ranges::find(segment.nodes, input.name, &Node::name) - segment.nodes.begin();
      }
    } else {
      const CaseTensor& tensor = case_.tensors.find(input.name)->second;
      input.shape = shape_of(tensor);
      const auto [place, fresh] = tensors_.try_emplace({node.name, slot});
      if (fresh) place->second = known_input(node, slot, tensor, input);
      input = place->second;
    }
    if (input.precast && is_operand(node, slot)) node.operands[slot].type = {};
    node.inputs.push_back(std::move(input));
  }
  if (node.op == Op::matmul) node.depth = last_extent(node.inputs[0].shape);
  segment.nodes.push_back(std::move(node));
}

Segment SegmentBuilder::build(std::size_t stage, const Known& known) {
  std::vector<bool> needed(stage + 1);
  needed[stage] = true;
  for (std::size_t later = stage + 1; later-- > 0;) {
    if (!needed[later]) continue;
    for (const std::string& name : case_.stages[later].inputs) {
      const auto source = find_stage(name);
      if (source && known[*source] == nullptr) needed[*source] = true;
    }
  }
  Segment segment;
  for (std::size_t index = 0; index <= stage; ++index) {
    if (needed[index]) add_node(index, known, segment);
  }
  return segment;
}

}  // namespace fewbits::detail::diagnosis
