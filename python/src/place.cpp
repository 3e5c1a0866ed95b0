#include "place.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "dlpack.hpp"
#include "number_types.hpp"
#include "rounding.hpp"

namespace fewbits::python {
namespace {

const CudaBackEnd* cuda_back_end = nullptr;

nb::object in_cuda_module(const char* name) {
  return nb::module_::import_("fewbits._cuda").attr(name);
}

nb::object call_method(nb::handle object, const char* name,
                       std::initializer_list<nb::handle> arguments = {}) {
  return call_python(nb::getattr(object, name), arguments);
}

/// From (the framework's tensor, its capsule, its elements' format if the capsule shows integers).
Tensor tensor_on_gpu(const nb::object& exported, const char* name) {
  Tensor tensor = import_dlpack(nb::object(exported[1]), nb::object(exported[0]), name).tensor;
  if (!exported[2].is_none()) {
    tensor.type = ElementType::coded(Format::parse(nb::cast<std::string>(exported[2])));
  }
  return tensor;
}

bool is_plainly_on_the_host(const Place::Argument& argument) {
  const nb::handle object = argument.second;
  return object.is_none() || is_numpy_array(object) || PyFloat_Check(object.ptr());
}

NdArray dequantize_on_gpu(nb::handle tensor, const NumberTypeLike& dtype, const NdArray& out) {
  Place place{{"codes", tensor}, {"out", out.object}};
  const auto source = std::get<cuda::Quantized>(place.operand(tensor, "codes"));
  const Output result = place.output_or_new(out.object, float_type(dtype), source.codes.shape);
  require_dtype(float_type(dtype), result);
  place.run_on_gpu(&CudaBackEnd::dequantize, source, result.view);
  return result.array;
}

}  // namespace

Place::Place(std::initializer_list<Argument> tensors) : back_end_(cuda_back_end) {
  if (back_end_ == nullptr || std::ranges::all_of(tensors, is_plainly_on_the_host)) return;
  const nb::dict named;
  for (const auto& [name, object] : tensors) named[name] = object;
  const nb::object gpu = call_python(in_cuda_module("common_gpu"), {named});
  if (gpu.is_none()) return;

  const auto stream = nb::cast<std::uintptr_t>(call_method(gpu, "stream"));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): frameworks give a stream as an integer.
  context_.stream = reinterpret_cast<cuda::Stream>(stream);
  context_.allocate = [this](const ElementType& type, const Shape& shape) {
    const WithGil gil;
    Tensor tensor = tensor_on_gpu(
        call_method(gpu_, "allocate", {nb::cast(type.to_string()), nb::cast(shape)}), "the result");
    tensor.strides.clear();
    return tensor;
  };
  call_method(gpu, "__enter__");
  try {
    back_end_->use_device(nb::cast<int>(gpu.attr("device")));
  } catch (...) {
    call_method(gpu, "__exit__");
    throw;
  }
  gpu_ = gpu;
}

Place::~Place() {
  if (!is_gpu()) return;
  try {
    call_method(gpu_, "__exit__");
  } catch (nb::python_error& error) {
    error.discard_as_unraisable(gpu_);
  }
}

Tensor Place::exported(nb::handle object, const char* name) {
  const nb::object parts = call_python(in_cuda_module("export"), {gpu_, object, nb::str(name)});
  return held_.emplace_back(tensor_on_gpu(parts, name));
}

Input Place::input(nb::handle object, const char* name) {
  return is_gpu() ? Input{{}, exported(object, name)} : python::input(object, name);
}

Output Place::output_or_new(nb::handle out, const ElementType& type, const Shape& shape) {
  if (!is_gpu()) return python::output_or_new(out, type, shape);
  if (out.is_none()) {
    const Tensor& result = held_.emplace_back(context_.allocate(type, shape));
    return {to_python(result), result};
  }
  call_interop("prepare_to_write", {out, nb::str("out")});
  return {{nb::borrow(out)}, exported(out, "out")};
}

std::optional<Scale> Place::scale(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  // On a GPU, a tensor of scales would be checked, and that waits for the stream.
  if (PyFloat_Check(object.ptr()) ||
      (is_gpu() && !nb::cast<bool>(call_python(in_cuda_module("is_on_gpu"), {object})))) {
    const double number = PyFloat_AsDouble(object.ptr());
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return number;
  }
  Input scales = input(object, "scale");
  scale_owner_ = std::move(scales.owner);
  return std::move(scales.view);
}

std::optional<Rounding> Place::rounding(nb::handle object) {
  std::optional<Rounding> rounding = rounding_of(object);
  auto* stochastic = rounding ? std::get_if<Stochastic>(&*rounding) : nullptr;
  if (is_gpu() && stochastic != nullptr && stochastic->random) {
    const nb::object draws = to_numpy(Tensor::copy_of(*stochastic->random)).object;
    stochastic->random = exported(call_method(draws, "astype", {nb::str("int64")}), "random");
  }
  return rounding;
}

cuda::Operand Place::operand(nb::handle object, const char* name) {
  if (!nb::isinstance(object, in_cuda_module("CudaQuantized"))) {
    return TensorView(exported(object, name));
  }
  const auto field = [&](const char* key) { return nb::getattr(object, key); };
  return cuda::Quantized{.codes = exported(field("codes"), "codes"),
                         .type = number_type(field("fmt"), "fmt"),
                         .scales = exported(field("scales"), "scales"),
                         .scale_format = number_type(field("scale_format"), "scale_format").format,
                         .block = nb::cast<Shape>(field("block")),
                         .tensor_scale = nb::cast<float>(field("tensor_scale"))};
}

NdArray Place::to_python(const Tensor& result) { return {companion_of(result)}; }

nb::object Place::to_python(const cuda::Quantized& result) {
  return call_python(in_cuda_module("CudaQuantized"),
                     {companion_of(result.codes), nb::cast(result.type.to_string()),
                      companion_of(result.scales), nb::tuple(nb::cast(result.block)),
                      nb::cast(result.scale_format.to_string()), nb::cast(result.tensor_scale)});
}

void bind_place(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "_use_cuda",
      [](nb::handle capsule) {
        const void* table =
            capsule.is_none() ? nullptr : PyCapsule_GetPointer(capsule.ptr(), kCudaBackEndName);
        if (PyErr_Occurred() != nullptr) throw nb::python_error();
        cuda_back_end = static_cast<const CudaBackEnd*>(table);
      },
      "back_end"_a.none());
  module.def("_dequantize_on_gpu", &dequantize_on_gpu, "tensor"_a, "dtype"_a, "out"_a.none());
}

}  // namespace fewbits::python
