#include "cast/outputs.hpp"

#include "core/fail.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

bool coincide(const TensorView& input, const MutableView& out) {
  if (input.data != out.data || input.type.bytes != out.type.bytes || input.shape != out.shape) {
    return false;
  }
  for (std::size_t axis = 0; axis < out.rank(); ++axis) {
    if (out.shape[axis] > 1 && input.stride(axis) != out.stride(axis)) return false;
  }
  return true;
}

}  // namespace

void require_output_shape(const MutableView& out, const Shape& shape) {
  if (out.shape != shape) {
    fail("out has shape {}, but the result has {}", shape_text(out.shape), shape_text(shape));
  }
  for (std::size_t axis = 0; axis < out.rank(); ++axis) {
    if (out.shape[axis] > 1 && out.stride(axis) == 0 && out.size() > 0) {
      fail("out repeats its elements along axis {}; give it memory for each", axis);
    }
  }
}

void require_float_output(const MutableView& out) {
  if (out.type.is_integer()) {
    fail("out must hold floating-point numbers, not {}", out.type.to_string());
  }
}

UnspoiledInput::UnspoiledInput(const TensorView& input, const MutableView& out) : input_(&input) {
  if (!may_overlap(input, out)) return;
  overwritten_ = true;
  if (coincide(input, out)) return;
  const Tensor copy = Tensor::copy_of(input);
  copy_ = copy.owner();
  copy_view_ = copy;
}

}  // namespace fewbits::detail
