#include <nanobind/stl/string_view.h>

#include <optional>

#include "arrays.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "dlpack.hpp"
#include "fewbits/mlp.hpp"
#include "number_types.hpp"
#include "operands.hpp"
#include "place.hpp"

namespace fewbits::python {
namespace {

struct OperandTypesName {
  static constexpr auto text = nb::detail::const_name(
      "fewbits._types.NumberType | collections.abc.Sequence[fewbits._types.NumberType]");
};
using OperandTypesLike = Annotated<OperandTypesName>;

OperandTypes operand_types(const OperandTypesLike& types) {
  const nb::object& object = types.object;
  if (!nb::isinstance<nb::list>(object) && !nb::isinstance<nb::tuple>(object)) {
    return number_type(object, "operands");
  }
  const std::size_t count = nb::len(object);
  if (count != 1 && count != 2)
    detail::fail("operands takes one number type or two, not {}", count);
  return {number_type(object[0], "operands"), number_type(object[count - 1], "operands")};
}

// Sets `view` unless the argument is None. The result keeps the elements alive.
nb::object optional_input(Place& place, const ArrayLike& argument, const char* name,
                          std::optional<TensorView>& view) {
  if (argument.is_none()) return {};
  Input given = place.input(argument.object, name);
  view = std::move(given.view);
  return std::move(given.owner);
}

NdArray multiply(const OperandLike& a, const OperandLike& b, const ArrayLike& c,
                 const ArrayLike& bias, const OperandTypesLike& operands,
                 std::string_view accumulate, const NumberTypeLike& output) {
  MatmulOptions options{.operands = operand_types(operands),
                        .accumulate = Accumulator::parse(accumulate),
                        .output = number_type(output.object, "output")};
  Place place{{"a", a.object}, {"b", b.object}, {"c", c.object}, {"bias", bias.object}};
  const nb::object c_owner = optional_input(place, c, "c", options.c);
  const nb::object bias_owner = optional_input(place, bias, "bias", options.bias);
  if (place.is_gpu()) {
    return Place::to_python(place.run_on_gpu(&CudaBackEnd::matmul, place.operand(a.object, "a"),
                                             place.operand(b.object, "b"), options));
  }
  const OperandInput left = operand_input(a.object, "a");
  const OperandInput right = operand_input(b.object, "b");
  return to_numpy(without_gil([&] { return matmul(left.operand, right.operand, options); }));
}

/// A linear layer's settings, read once. Its tensors come as DLPack capsules, the weight as [out,
/// in].
struct LinearProduct {
  MatmulOptions options;

  [[nodiscard]] NdArray run(nb::handle x, nb::handle weight, nb::handle bias) const {
    BorrowedCapsule left(x, "x");
    BorrowedCapsule right(weight, "weight");
    const Operand a(std::move(left.view));
    const Operand b(right.view.transposed());
    if (bias.is_none()) return to_numpy(without_gil([&] { return matmul(a, b, options); }));
    const BorrowedCapsule addend(bias, "bias");
    MatmulOptions biased = options;
    biased.bias = addend.view;
    return to_numpy(without_gil([&] { return matmul(a, b, biased); }));
  }
};

void construct_linear(LinearProduct* self, const OperandTypesLike& operands,
                      std::string_view accumulate, const NumberTypeLike& output) {
  new (self) LinearProduct{{.operands = operand_types(operands),
                            .accumulate = Accumulator::parse(accumulate),
                            .output = number_type(output.object, "output")}};
}

NdArray multiply_scaled(const ArrayLike& a, const ArrayLike& b, const ArrayLike& scale_a,
                        const ArrayLike& scale_b, std::string_view accumulate,
                        const NumberTypeLike& output, const ArrayLike& scale_result,
                        const ArrayLike& bias) {
  ScaledMmOptions options{.accumulate = Accumulator::parse(accumulate),
                          .output = number_type(output.object, "output")};
  if (!scale_result.is_none()) {
    const Input factor = input(scale_result.object, "scale_result");
    if (factor.view.size() != 1) {
      detail::fail("scale_result must be one number, not {}", factor.view.size());
    }
    const detail::DefaultFloatFlags flags;
    detail::load_floats(factor.view, 0, 1, &options.scale_result);
  }
  Place host({});
  const nb::object bias_owner = optional_input(host, bias, "bias", options.bias);
  const Input left = input(a.object, "a");
  const Input right = input(b.object, "b");
  const Input of_a = input(scale_a.object, "scale_a");
  const Input of_b = input(scale_b.object, "scale_b");
  return to_numpy(
      without_gil([&] { return scaled_mm(left.view, right.view, of_a.view, of_b.view, options); }));
}

void construct_mlp(Mlp* self, const OperandLike& w_up, const OperandLike& w_down,
                   const ArrayLike& b_up, const ArrayLike& b_down, const OperandLike& w_gate,
                   std::string_view activation, const OperandTypesLike& operands,
                   std::string_view accumulate, const NumberTypeLike& output) {
  MlpOptions options{.activation = parse_activation(activation),
                     .operands = operand_types(operands),
                     .accumulate = Accumulator::parse(accumulate),
                     .output = number_type(output.object, "output")};
  const OperandInput up = operand_input(w_up.object, "w_up");
  const OperandInput down = operand_input(w_down.object, "w_down");
  Place host({});
  const nb::object b_up_owner = optional_input(host, b_up, "b_up", options.b_up);
  const nb::object b_down_owner = optional_input(host, b_down, "b_down", options.b_down);
  std::optional<OperandInput> gate;
  if (!w_gate.is_none()) {
    options.w_gate = gate.emplace(operand_input(w_gate.object, "w_gate")).operand;
  }
  without_gil([&] { new (self) Mlp(up.operand, down.operand, options); });
}

nb::typed<nb::dict, nb::str, NdArray> checkpoints(const Mlp& mlp, const OperandLike& x) {
  const OperandInput given = operand_input(x.object, "x");
  const MlpCheckpoints stages = without_gil([&] { return mlp.checkpoints(given.operand); });
  nb::dict result;
  if (stages.gate) result["gate"] = to_numpy(*stages.gate).object;
  result["up"] = to_numpy(stages.up).object;
  result["act"] = to_numpy(stages.act).object;
  result["down"] = to_numpy(stages.down).object;
  return result;
}

}  // namespace

void bind_matmul(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "matmul", &multiply, "a"_a, "b"_a, "c"_a = nb::none(), nb::kw_only(), "bias"_a = nb::none(),
      "operands"_a = "fp32", "accumulate"_a = "fp32", "output"_a = "fp32",
      "Multiply as an accelerator would, with the shapes of numpy.matmul; returns float32.\n\n"
      "`a` and `b` are cast to `operands` (one number type or a pair), unless Quantized.\n"
      "`accumulate` sums their products from `c`. The sum is scaled, `bias` is added, and\n"
      "the result is rounded to `output`.");

  module.def(
      "scaled_mm", &multiply_scaled, "a"_a, "b"_a, "scale_a"_a, "scale_b"_a, nb::kw_only(),
      "accumulate"_a, "output"_a, "scale_result"_a.none() = 1, "bias"_a = nb::none(),
      "Multiply two FP8 arrays as torch._scaled_mm does; returns the stored values as float32.\n\n"
      "`accumulate` names the GPU and the order of its sums, such as 'h100,promote=128'. The\n"
      "scales are single numbers, or one for each row of `a` and each column of `b`. An FP8\n"
      "`output` is multiplied by `scale_result`, and saturates.");

  nb::class_<LinearProduct>(module, "_LinearProduct")
      .def("__init__", &construct_linear)
      .def("run", &LinearProduct::run, "x"_a, "weight"_a, "bias"_a.none());

  nb::class_<Mlp>(module, "Mlp", "The layer activation(x @ w_up + b_up) @ w_down + b_down.")
      .def("__init__", &construct_mlp, "w_up"_a, "w_down"_a, nb::kw_only(), "b_up"_a = nb::none(),
           "b_down"_a = nb::none(), "w_gate"_a = nb::none(), "activation"_a = "gelu-tanh",
           "operands"_a = "fp16", "accumulate"_a = "fp32", "output"_a = "fp16",
           "Convert the [in, out] weights once, and keep them in their narrow format.\n\n"
           "A pair of `operands` is for the activations, then the weights. Every checkpoint is\n"
           "rounded to `output`. With `w_gate`, the hidden layer is activation(x @ w_gate) * up.")
      .def(
          "__call__",
          [](const Mlp& mlp, const OperandLike& x) {
            const OperandInput given = operand_input(x.object, "x");
            return to_numpy(without_gil([&] { return mlp(given.operand); }));
          },
          "x"_a, "Map [..., in] to float32 [..., out].")
      .def("checkpoints", &checkpoints, "x"_a,
           "The values after each stage: 'up', 'act', 'down', and 'gate' if there is one.")
      .def_prop_ro("weight_bytes", &Mlp::weight_bytes,
                   "The memory that the weights' codes and scales take.");
}

}  // namespace fewbits::python
