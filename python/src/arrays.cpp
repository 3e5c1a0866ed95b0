// Arrays go through NumPy's C interface: it is the only one that describes ml_dtypes' types and
// either byte order, it allocates with huge pages, and it costs a tenth of a buffer export.
#include "arrays.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <fmt/core.h>
#include <nanobind/stl/string.h>
#include <numpy/arrayobject.h>

#include <array>
#include <optional>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "dlpack.hpp"
#include "memo.hpp"
#include "number_types.hpp"

namespace fewbits::python {
namespace {

using Kind = ElementType::Kind;

constexpr std::array<std::pair<int, ElementType>, 11> kNumpyTypes{{
    {NPY_FLOAT32, ElementType::of<float>()},
    {NPY_UINT8, ElementType::of<std::uint8_t>()},
    {NPY_UINT16, ElementType::of<std::uint16_t>()},
    {NPY_UINT32, ElementType::of<std::uint32_t>()},
    {NPY_FLOAT64, ElementType::of<double>()},
    {NPY_FLOAT16, ElementType::coded(Format::fp16())},
    {NPY_UINT64, ElementType::of<std::uint64_t>()},
    {NPY_INT8, ElementType::of<std::int8_t>()},
    {NPY_INT16, ElementType::of<std::int16_t>()},
    {NPY_INT32, ElementType::of<std::int32_t>()},
    {NPY_INT64, ElementType::of<std::int64_t>()},
}};

PyArrayObject* as_numpy(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

std::optional<ElementType> element_type(nb::handle array) {
  const int number = PyArray_TYPE(as_numpy(array));
  const auto bytes = static_cast<std::size_t>(PyArray_ITEMSIZE(as_numpy(array)));
  if (number == NPY_FLOAT32) return ElementType::of<float>();
  if (number == NPY_FLOAT64) return ElementType::of<double>();
  if (number == NPY_FLOAT16) return ElementType::coded(Format::fp16());
  if (PyTypeNum_ISSIGNED(number)) return ElementType{Kind::signed_integer, bytes};
  if (PyTypeNum_ISUNSIGNED(number) || number == NPY_BOOL) {
    return ElementType{Kind::unsigned_integer, bytes};
  }
  return std::nullopt;
}

template <class View>
View view_of(nb::handle array, const ElementType& type) {
  PyArrayObject* numpy = as_numpy(array);
  const int rank = PyArray_NDIM(numpy);
  View view(PyArray_DATA(numpy), type, Shape(PyArray_DIMS(numpy), PyArray_DIMS(numpy) + rank));
  if (!PyArray_IS_C_CONTIGUOUS(numpy)) {
    view.strides.assign(PyArray_STRIDES(numpy), PyArray_STRIDES(numpy) + rank);
  }
  view.byte_swapped = PyArray_ISBYTESWAPPED(numpy);
  return view;
}

/// NumPy's own import refuses bfloat16 and FP8, so floats come as their codes.
std::pair<nb::object, ElementType> unwrap_dlpack(nb::handle object, const char* name) {
  auto [tensor, is_writable, is_boolean] = import_dlpack(object, nb::none(), name);
  const ElementType type = tensor.type;
  if (type.kind == Kind::coded) tensor.type = {Kind::unsigned_integer, type.bytes};
  const nb::object array = to_numpy(tensor, is_writable).object;
  return {is_boolean ? array.attr("view")("bool") : array, type};
}

/// The dtypes of ml_dtypes that have been met.
Memo<ElementType> coded_dtypes;

nb::handle dtype_of(nb::handle array) {
  return reinterpret_cast<PyObject*>(PyArray_DESCR(as_numpy(array)));
}

/// A NumPy array over the object's elements, and what they are.
std::pair<nb::object, ElementType> unwrap(nb::handle object, const char* name, bool for_writing) {
  if (PyArray_CheckExact(object.ptr())) {
    if (const auto type = element_type(object)) return {nb::borrow(object), *type};
    if (const auto* type = coded_dtypes.find(dtype_of(object))) return {nb::borrow(object), *type};
  }
  const nb::object pair = call_interop("as_array", {object, nb::str(name), nb::bool_(for_writing)});
  const nb::object array = pair[0];
  if (!PyArray_Check(array.ptr())) return unwrap_dlpack(array, name);
  if (!pair[1].is_none()) {
    const ElementType type = ElementType::coded(shared_type(pair[1], name)->format);
    if (array.is(object)) coded_dtypes.remember(dtype_of(array), type);
    return {array, type};
  }
  const auto type = element_type(array);
  if (!type) {
    const auto message =
        fmt::format("{} must hold real numbers of at most 64 bits, not {}", name,
                    detail::printable(nb::str(nb::handle(nb::getattr(array, "dtype"))).c_str()));
    throw nb::type_error(message.c_str());
  }
  return {array, *type};
}

[[gnu::noinline]] PyArray_Descr* new_coded_descriptor(const ElementType& type) {
  // These are never given back. The GIL guards the list.
  static std::vector<std::pair<ElementType, nb::handle>> met;
  auto found = std::ranges::find(met, type, &std::pair<ElementType, nb::handle>::first);
  if (found == met.end()) {
    const nb::handle dtype = call_interop("ml_dtype", {nb::cast(type.to_string())}).release();
    found = met.emplace(met.end(), type, dtype);
  }
  return reinterpret_cast<PyArray_Descr*>(found->second.inc_ref().ptr());
}

PyArray_Descr* new_descriptor(const ElementType& type) {
  for (const auto& [number, known] : kNumpyTypes) {
    if (known == type) return PyArray_DescrFromType(number);
  }
  return new_coded_descriptor(type);
}

nb::object make_array(const ElementType& type, std::span<const std::size_t> shape,
                      const npy_intp* strides, void* data, int flags) {
  static_assert(sizeof(npy_intp) == sizeof(std::size_t));
  PyObject* array = PyArray_NewFromDescr(
      &PyArray_Type, new_descriptor(type), static_cast<int>(shape.size()),
      reinterpret_cast<const npy_intp*>(shape.data()), strides, data, flags, nullptr);
  if (array == nullptr) throw nb::python_error();
  return nb::steal(array);
}

}  // namespace

void import_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
}

bool is_numpy_array(nb::handle object) { return PyArray_Check(object.ptr()); }

Input input(nb::handle object, const char* name) {
  auto [array, type] = unwrap(object, name, false);
  auto view = view_of<TensorView>(array, type);
  return {std::move(array), std::move(view)};
}

Tensor shared_input(nb::handle object, const char* name) {
  auto [array, type] = unwrap(object, name, false);
  auto view = view_of<MutableView>(array, type);
  const auto release = [](void* owner) {
    const WithGil gil;
    Py_DECREF(static_cast<PyObject*>(owner));
  };
  return {std::move(view), std::shared_ptr<void>(array.release().ptr(), release)};
}

Output new_array(const ElementType& type, const Shape& shape) {
  nb::object array = make_array(type, shape, nullptr, nullptr, 0);
  MutableView view(PyArray_DATA(as_numpy(array)), type, shape);
  return {{std::move(array)}, std::move(view)};
}

PlainArray plain_array(nb::handle object) {
  if (!PyArray_CheckExact(object.ptr())) return {};
  PyArrayObject* array = as_numpy(object);
  const int number = PyArray_TYPE(array);
  if (!PyArray_ISCARRAY_RO(array) || number >= NPY_LONGDOUBLE) return {};
  PlainArray plain{PyArray_DESCR(array)->kind, static_cast<std::size_t>(PyArray_ITEMSIZE(array)), 1,
                   PyArray_DATA(array)};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) plain.size *= PyArray_DIM(array, axis);
  return plain;
}

nb::object new_array_like(nb::handle array, const ElementType& type, void*& data) {
  const std::span shape(reinterpret_cast<const std::size_t*>(PyArray_DIMS(as_numpy(array))),
                        PyArray_NDIM(as_numpy(array)));
  nb::object made = make_array(type, shape, nullptr, nullptr, 0);
  data = PyArray_DATA(as_numpy(made));
  return made;
}

Output output(nb::handle out) {
  auto [array, type] = unwrap(out, "out", true);
  if (!PyArray_ISWRITEABLE(as_numpy(array))) detail::fail("out is read-only");
  auto view = view_of<MutableView>(array, type);
  for (std::size_t axis = 0; axis < view.strides.size(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] > 1 && view.size() > 0) {
      detail::fail("out is broadcast along axis {}, so its elements share memory; copy it", axis);
    }
  }
  return {{nb::borrow(out)}, std::move(view), std::move(array)};
}

void require_dtype(const ElementType& dtype, const Output& result) {
  if (dtype != result.view.type && dtype != ElementType::of<float>()) {
    detail::fail("dtype is {}, but out holds {}; leave one out", dtype.to_string(),
                 result.view.type.to_string());
  }
}

Output output_or_new(nb::handle out, const ElementType& type, const Shape& shape) {
  return out.is_none() ? new_array(type, shape) : output(out);
}

NdArray to_numpy(const Tensor& tensor, bool writable) {
  if (tensor.byte_swapped) return to_numpy(Tensor::copy_of(tensor), writable);
  nb::object array = make_array(tensor.type, tensor.shape,
                                tensor.strides.empty() ? nullptr : tensor.strides.data(),
                                tensor.data, writable ? NPY_ARRAY_WRITEABLE : 0);
  nb::capsule owner(new std::shared_ptr<void>(tensor.owner()), [](void* shared) noexcept {
    delete static_cast<std::shared_ptr<void>*>(shared);
  });
  if (PyArray_SetBaseObject(as_numpy(array), owner.release().ptr()) < 0) throw nb::python_error();
  return {std::move(array)};
}

}  // namespace fewbits::python
