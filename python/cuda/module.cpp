// The native half of fewbits._cuda, which hands over texts, numbers and DLPack capsules only.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "../src/bindings.hpp"
#include "cast/draws/stochastic_names.hpp"
#include "core/fail.hpp"
#include "cuda/platform.hpp"
#include "fewbits/cuda.hpp"
#include "format/names.hpp"
#include "quant/chosen_scales.hpp"

namespace fewbits::python {
namespace {

using Kind = ElementType::Kind;
using Text = const std::string&;
using OptionalText = const std::optional<std::string>&;

/// The owner of every Tensor here.
struct Array {
  nb::object object;
  nb::ndarray<nb::ro> elements;
};

ElementType element_type(const nb::dlpack::dtype& dtype) {
  using Code = nb::dlpack::dtype_code;
  const auto code = static_cast<Code>(dtype.code);
  const std::size_t bytes = dtype.bits / 8;
  if (dtype.lanes == 1 && dtype.bits % 8 == 0 && bytes <= 8) {
    if (code == Code::Int) return {Kind::signed_integer, bytes};
    if (code == Code::UInt || code == Code::Bool) return {Kind::unsigned_integer, bytes};
    if (code == Code::Bfloat) return ElementType::coded(Format::bf16());
    if (code == Code::Float && bytes == 2) return ElementType::coded(Format::fp16());
    if (code == Code::Float && bytes == 4) return ElementType::of<float>();
    if (code == Code::Float && bytes == 8) return ElementType::of<double>();
  }
  throw nb::type_error("a CUDA tensor must hold real numbers of at most 64 bits");
}

/// From (array, its capsule, the format of its elements if the capsule does not tell).
Tensor tensor_of(nb::handle exported) {
  const auto release = [](Array* array) {
    const WithGil gil;
    delete array;
  };
  const std::shared_ptr<Array> array(
      new Array{exported[0], nb::cast<nb::ndarray<nb::ro>>(exported[1], false)}, release);
  const auto& elements = array->elements;
  const ElementType type =
      exported[2].is_none() ? element_type(elements.dtype())
                            : ElementType::coded(Format::parse(nb::cast<std::string>(exported[2])));
  MutableView view(const_cast<void*>(elements.data()), type,
                   Shape(elements.shape_ptr(), elements.shape_ptr() + elements.ndim()));
  for (std::size_t axis = 0; axis < view.rank(); ++axis) {
    view.strides.push_back(elements.stride(axis) * static_cast<std::ptrdiff_t>(type.bytes));
  }
  return {std::move(view), array};
}

nb::object array_of(const Tensor& tensor) {
  return static_cast<const Array*>(tensor.owner().get())->object;
}

/// One call's context, and the tensors that its views point into.
class Call {
 public:
  explicit Call(nb::handle place) {
    detail::gpu::use_device(nb::cast<int>(place.attr("device")));
    // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give a stream as an integer.
    context.stream = reinterpret_cast<cuda::Stream>(nb::cast<std::uintptr_t>(place.attr("stream")));
    context.allocate = [place](const ElementType& type, const Shape& shape) {
      const WithGil gil;
      Tensor tensor = tensor_of(place.attr("allocate")(type.to_string(), shape));
      tensor.strides.clear();
      return tensor;
    };
  }

  MutableView view(nb::handle exported) { return held_.emplace_back(tensor_of(exported)); }

  std::optional<TensorView> optional_view(nb::handle exported) {
    if (exported.is_none()) return std::nullopt;
    return view(exported);
  }

  Tensor out_or_new(nb::handle out, const ElementType& type, const Shape& shape) const {
    return out.is_none() ? context.allocate(type, shape) : tensor_of(out);
  }

  std::optional<Scale> scale(nb::handle given) {
    if (given.is_none()) return std::nullopt;
    if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
    return view(given);
  }

  /// From None, a text, or a Stochastic's arguments.
  std::optional<Rounding> rounding(nb::handle given) {
    if (given.is_none()) return std::nullopt;
    if (nb::isinstance<nb::str>(given)) return detail::parse_rounding(nb::cast<std::string>(given));
    const auto name = [&](const auto& names, const char* key) {
      return detail::parse_name(names, nb::cast<std::string>(given[key]), key);
    };
    return Stochastic{.seed = nb::cast<std::optional<std::uint64_t>>(given["seed"]),
                      .offset = nb::cast<std::uint64_t>(given["offset"]),
                      .bits = nb::cast<int>(given["bits"]),
                      .variant = name(detail::kVariantNames, "variant"),
                      .random = optional_view(given["random"]),
                      .density = name(detail::kDensityNames, "density"),
                      .loc = nb::cast<double>(given["loc"]),
                      .spread = nb::cast<double>(given["spread"]),
                      .low = nb::cast<std::optional<double>>(given["low"]),
                      .high = nb::cast<std::optional<double>>(given["high"]),
                      .p_down = nb::cast<double>(given["p_down"])};
  }

  /// From an exported tensor, or the fields of a CudaQuantized.
  cuda::Operand operand(nb::handle given) {
    if (!nb::isinstance<nb::dict>(given)) return view(given);
    return cuda::Quantized{
        .codes = tensor_of(given["codes"]),
        .type = nb::cast<std::string>(given["fmt"]),
        .scales = tensor_of(given["scales"]),
        .scale_format = Format::parse(nb::cast<std::string>(given["scale_format"])),
        .block = nb::cast<Shape>(given["block"]),
        .tensor_scale = nb::cast<float>(given["tensor_scale"])};
  }

  cuda::Context context;

 private:
  std::vector<Tensor> held_;
};

/// `out`, which must be of type `dtype` unless that is the default, or else a new tensor.
Tensor real_result(const Call& call, Text dtype, nb::handle out, const Shape& shape) {
  const ElementType type = detail::parse_float_type(dtype);
  Tensor result = call.out_or_new(out, type, shape);
  if (type != result.type && type != ElementType::of<float>()) {
    detail::fail("dtype is {}, but out holds {}; leave one out", type.to_string(),
                 result.type.to_string());
  }
  return result;
}

template <bool Encodes>
nb::object cast(nb::handle place, nb::handle x, Text fmt, nb::handle scale, nb::handle rounding,
                OptionalText overflow, nb::handle out) {
  Call call(place);
  const TensorView values = call.view(x);
  const NumberType type = fmt;
  CastOptions options{.scale = call.scale(scale), .rounding = call.rounding(rounding)};
  if (overflow) {
    options.overflow = detail::parse_name(detail::kOverflowNames, *overflow, "overflow policy");
  }
  const ElementType real = values.type.kind == Kind::float64 ? values.type : ElementType{};
  const Tensor result =
      call.out_or_new(out, Encodes ? ElementType::codes_of(type.format) : real, values.shape);
  without_gil([&] {
    (Encodes ? cuda::encode : cuda::quantize)(call.context, values, result, type, options);
  });
  return array_of(result);
}

nb::object decode(nb::handle place, nb::handle codes, Text fmt, nb::handle scale, Text dtype,
                  nb::handle out) {
  Call call(place);
  const TensorView source = call.view(codes);
  const DecodeOptions options{.scale = call.scale(scale)};
  const Tensor result = real_result(call, dtype, out, source.shape);
  without_gil([&] { cuda::decode(call.context, source, result, fmt, options); });
  return array_of(result);
}

nb::tuple block_quantize(nb::handle place, nb::handle x, Text fmt, int axis, Text scale_rule,
                         nb::handle rounding) {
  Call call(place);
  const TensorView values = call.view(x);
  const BlockOptions options{
      .axis = axis,
      .scale_rule = detail::parse_name(detail::kScaleRuleNames, scale_rule, "scale rule"),
      .rounding = call.rounding(rounding)};
  const cuda::Quantized result =
      without_gil([&] { return cuda::block_quantize(call.context, values, fmt, options); });
  return nb::make_tuple(array_of(result.codes), result.type.to_string(), array_of(result.scales),
                        nb::tuple(nb::cast(result.block)), result.scale_format.to_string(),
                        result.tensor_scale);
}

nb::object dequantize(nb::handle place, const nb::dict& fields, Text dtype, nb::handle out) {
  Call call(place);
  const auto tensor = std::get<cuda::Quantized>(call.operand(fields));
  const Tensor result = real_result(call, dtype, out, tensor.codes.shape);
  without_gil([&] { cuda::dequantize(call.context, tensor, result); });
  return array_of(result);
}

nb::object matmul(nb::handle place, nb::handle a, nb::handle b, nb::handle c, nb::handle bias,
                  const std::pair<std::string, std::string>& operands, Text accumulate,
                  Text output) {
  Call call(place);
  const cuda::Operand left = call.operand(a);
  const cuda::Operand right = call.operand(b);
  const MatmulOptions options{.c = call.optional_view(c),
                              .bias = call.optional_view(bias),
                              .operands = {operands.first, operands.second},
                              .accumulate = accumulate,
                              .output = output};
  return array_of(without_gil([&] { return cuda::matmul(call.context, left, right, options); }));
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const FileError&) {
    throw;  // Translators are shared, and this one is the main module's to turn into OSError.
  } catch (const Error& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
}

}  // namespace
}  // namespace fewbits::python

// NB_MODULE would not expand the name.
#define FEWBITS_MODULE(name, variable) NB_MODULE(name, variable)

FEWBITS_MODULE(FEWBITS_MODULE_NAME, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace fewbits::python;
  using namespace nb::literals;
  nb::register_exception_translator(&translate);
  for (const bool encodes : {false, true}) {
    module.def(encodes ? "encode" : "quantize", encodes ? &cast<true> : &cast<false>, "place"_a,
               "x"_a, "fmt"_a, "scale"_a.none(), "rounding"_a.none(), "overflow"_a.none(),
               "out"_a.none());
  }
  module.def("decode", &decode, "place"_a, "codes"_a, "fmt"_a, "scale"_a.none(), "dtype"_a,
             "out"_a.none());
  module.def("block_quantize", &block_quantize, "place"_a, "x"_a, "fmt"_a, "axis"_a, "scale_rule"_a,
             "rounding"_a.none());
  module.def("dequantize", &dequantize, "place"_a, "fields"_a, "dtype"_a, "out"_a.none());
  module.def("matmul", &matmul, "place"_a, "a"_a, "b"_a, "c"_a.none(), "bias"_a.none(),
             "operands"_a, "accumulate"_a, "output"_a);
}
