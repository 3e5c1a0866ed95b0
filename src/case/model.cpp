#include "case/model.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr Names<Op, 4> kOpNames{
    {{"matmul", Op::matmul}, {"add", Op::add}, {"mul", Op::mul}, {"cast", Op::cast}}};

template <class... Args>
[[noreturn]] void fail_at(const char* key, fmt::format_string<Args...> message, Args&&... args) {
  throw StageError(key, fmt::format(message, std::forward<Args>(args)...));
}

void check_input_count(const Stage& stage) {
  const std::size_t count = stage.inputs.size();
  if (stage.op == Op::matmul) {
    if (count == 2 || count == 3) return;
    fail_at("inputs", "matmul takes 2 inputs, or 3 with a bias, not {}", count);
  }
  const bool binary = stage.op == Op::add || stage.op == Op::mul;
  if (count != (binary ? 2U : 1U)) {
    fail_at("inputs", "{} takes {}, not {}", op_name(stage), binary ? "2 inputs" : "1 input",
            count);
  }
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](std::size_t a, std::size_t b) { return a == b || a == 1; });
}

Shape product_shape(const Stage& stage, const std::vector<Shape>& shapes) {
  const auto named = [&](std::size_t i) {
    return fmt::format("{} {}", quote(stage.inputs[i]), shape_text(shapes[i]));
  };
  const Shape& a = shapes[0];
  const Shape& b = shapes[1];
  if (a.empty()) fail_at("inputs", "{} is a single number, not rows to multiply", named(0));
  constexpr std::string_view kFlatHint = "; a raw file needs its shape stated";
  if (b.size() != 2) {
    fail_at("inputs", "the second operand must be a matrix, not {}{}", named(1),
            b.size() == 1 ? kFlatHint : "");
  }
  const std::size_t k = b[stage.transpose_b ? 1 : 0];
  const std::size_t n = b[stage.transpose_b ? 0 : 1];
  if (a.back() != k) {
    std::string hint(a.size() == 1 ? kFlatHint : "");
    if (a.back() == n) hint = fmt::format("; set transpose_b = {}", !stage.transpose_b);
    fail_at("inputs", "cannot multiply {} by {}: k is {} in one and {} in the other{}", named(0),
            named(1), a.back(), k, hint);
  }
  Shape result = a;
  result.back() = n;
  if (shapes.size() == 3 && !broadcasts_to(shapes[2], result)) {
    fail_at("inputs", "the bias {} does not fit a product of shape {}", named(2),
            shape_text(result));
  }
  return result;
}

Shape result_shape(const Stage& stage, const std::vector<Shape>& shapes) {
  try {
    Shape shape = stage.op == Op::matmul ? product_shape(stage, shapes)
                                         : broadcast_shapes(shapes.front(), shapes.back());
    element_count(shape);
    return shape;
  } catch (const Error& error) {
    throw StageError("inputs", error.what());
  }
}

}  // namespace

std::string_view op_name(const Stage& stage) {
  return stage.op == Op::activation ? to_string(stage.activation) : name_of(kOpNames, stage.op);
}

void parse_op(std::string_view text, Stage& stage) {
  std::vector<std::string_view> known;
  for (const auto& [name, op] : kOpNames) {
    known.push_back(name);
    stage.op = op;
    if (same_name(name, text)) return;
  }
  stage.op = Op::activation;
  try {
    stage.activation = parse_activation(text);
  } catch (const Error&) {
    for (const Activation activation :
         {Activation::gelu, Activation::gelu_tanh, Activation::gelu_quick, Activation::silu,
          Activation::relu}) {
      known.push_back(to_string(activation));
    }
    fail_unknown("op", text, known);
  }
}

ShapeInference::ShapeInference(const Case& input) : case_(&input) {
  for (const auto& [name, tensor] : input.tensors) shapes_.emplace(name, shape_of(tensor));
}

const Shape& ShapeInference::shape_of_input(const Stage& stage, const std::string& name) const {
  if (const auto found = shapes_.find(name); found != shapes_.end()) {
    if (element_count(found->second) == 0) {
      fail_at("inputs", "{} {} has no elements", quote(name), shape_text(found->second));
    }
    return found->second;
  }
  if (name == stage.name) fail_at("inputs", "a stage cannot be its own input");
  if (std::ranges::count(case_->stages, name, &Stage::name) > 0) {
    fail_at("inputs", "{} is a later stage; list the stages in the order in which they run",
            quote(name));
  }
  std::vector<std::string_view> known;
  known.reserve(shapes_.size());
  for (const auto& entry : shapes_) known.push_back(entry.first);
  const std::string hint =
      known.empty() ? "there are no tensors"
                    : fmt::format("did you mean {}?", printable(nearest_names(name, known)));
  fail_at("inputs", "{} is neither a tensor nor an earlier stage; {}", quote(name), hint);
}

const Shape& ShapeInference::add(const Stage& stage) {
  if (stage.name.empty()) fail_at("name", "a stage needs a name");
  if (shapes_.contains(stage.name)) {
    fail_at("name", "{} has this name too; rename one of them",
            case_->tensors.contains(stage.name) ? "a tensor" : "an earlier stage");
  }
  check_input_count(stage);
  std::vector<Shape> inputs;
  inputs.reserve(stage.inputs.size());
  for (const std::string& name : stage.inputs) inputs.push_back(shape_of_input(stage, name));
  return shapes_.emplace(stage.name, result_shape(stage, inputs)).first->second;
}

void check_checkpoint(const Shape& checkpoint, const Shape& stage) {
  const bool same_rows = checkpoint.size() <= 1 || stage.empty() ||  //
                         checkpoint.back() == stage.back();
  if (same_rows && element_count(checkpoint) == element_count(stage)) return;
  const bool reversed = std::ranges::equal(checkpoint, stage | std::views::reverse);
  fail("its shape is {}, but the stage gives {}{}", shape_text(checkpoint), shape_text(stage),
       reversed ? "; was it saved transposed?" : "");
}

void check_stages(std::span<const Stage> stages) {
  if (stages.empty()) fail("there is no stage; add a [[stage]] with name, op and inputs");
  if (std::ranges::none_of(stages, [](const Stage& stage) { return stage.actual.has_value(); })) {
    fail("no stage has an 'actual', so there is nothing to judge; give the device's output");
  }
}

}  // namespace detail

std::vector<Shape> validate(const Case& input) {
  detail::ShapeInference inference(input);
  std::vector<Shape> shapes;
  for (const Stage& stage : input.stages) {
    const char* part = "";
    try {
      shapes.push_back(inference.add(stage));
      part = "actual: ";
      if (stage.actual) detail::check_checkpoint(detail::shape_of(*stage.actual), shapes.back());
      part = "reference: ";
      if (stage.reference) {
        detail::check_checkpoint(detail::shape_of(*stage.reference), shapes.back());
      }
    } catch (const Error& error) {
      detail::fail("stage {}: {}{}", detail::quote(stage.name), part, error.what());
    }
  }
  detail::check_stages(input.stages);
  return shapes;
}

}  // namespace fewbits
