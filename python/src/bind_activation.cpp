#include <nanobind/stl/string_view.h>

#include <utility>

#include "arrays.hpp"
#include "bindings.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "fewbits/activation.hpp"
#include "short_casts.hpp"
#include "tensor/layout.hpp"

namespace fewbits::python {
namespace {

Activation gelu_form(std::string_view approximate) {
  constexpr detail::Names<Activation, 3> kForms{{{"none", Activation::gelu},
                                                 {"tanh", Activation::gelu_tanh},
                                                 {"quick", Activation::gelu_quick}}};
  return approximate == "none" ? Activation::gelu
                               : detail::parse_name(kForms, approximate, "approximation");
}

NdArray plain(const ArrayLike& x, Activation activation, const NdArray& out) {
  if (out.is_none()) {
    nb::object result = activate_short_array(x.object, activation);
    if (result) return {std::move(result)};
  }
  const Input values = input(x.object, "x");
  const Output result = output_or_new(out.object, ElementType::of<float>(), values.view.shape);
  without_gil([&] { activate(values.view, result.view, activation); }, result.view.size());
  return result.array;
}

std::pair<TensorView, TensorView> halves(const TensorView& x) {
  if (x.rank() == 0 || x.shape.back() % 2 != 0) {
    detail::fail("without other, x needs rows of even length to halve, but has shape {}",
                 detail::shape_text(x.shape));
  }
  const std::size_t half = x.shape.back() / 2;
  return {detail::slice(x, x.rank() - 1, 0, half), detail::slice(x, x.rank() - 1, half, 2 * half)};
}

NdArray gated(const ArrayLike& x, const ArrayLike& other, Activation activation, bool swapped,
              const NdArray& out) {
  const Input first = input(x.object, "x");
  const Input second = other.is_none() ? Input{} : input(other.object, "other");
  auto views = other.is_none() ? halves(first.view) : std::pair(first.view, second.view);
  if (swapped) std::swap(views.first, views.second);
  const Output result =
      output_or_new(out.object, ElementType::of<float>(),
                    detail::broadcast_shapes(views.first.shape, views.second.shape));
  without_gil([&] { activate_gated(views.first, views.second, result.view, activation); },
              result.view.size());
  return result.array;
}

}  // namespace

void bind_activation(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "gelu",
      [](const ArrayLike& x, std::string_view approximate, const NdArray& out) {
        return plain(x, gelu_form(approximate), out);
      },
      "x"_a, "approximate"_a = "none", nb::kw_only(), "out"_a = nb::none(),
      "GELU in float32, within 4 ULP for every input.\n\n"
      "`approximate` is none (the erf form), tanh, or quick: x * sigmoid(1.702 * x).");
  module.def(
      "silu",
      [](const ArrayLike& x, const NdArray& out) { return plain(x, Activation::silu, out); }, "x"_a,
      nb::kw_only(), "out"_a = nb::none(),
      "x * sigmoid(x) in float32, within 4 ULP for every input.");
  module.def(
      "geglu",
      [](const ArrayLike& x, const ArrayLike& other, std::string_view approximate, bool swapped,
         const NdArray& out) { return gated(x, other, gelu_form(approximate), swapped, out); },
      "x"_a, "other"_a = nb::none(), "approximate"_a = "none", nb::kw_only(), "swapped"_a = false,
      "out"_a = nb::none(),
      "gelu(x) * other in float32.\n\n"
      "Without `other`, each row is halved and the first half is activated. `swapped` activates\n"
      "the second half, or `other`, instead.");
  module.def(
      "swiglu",
      [](const ArrayLike& x, const ArrayLike& other, bool swapped, const NdArray& out) {
        return gated(x, other, Activation::silu, swapped, out);
      },
      "x"_a, "other"_a = nb::none(), nb::kw_only(), "swapped"_a = false, "out"_a = nb::none(),
      "silu(x) * other in float32, with the arguments of `geglu`.");
}

}  // namespace fewbits::python
