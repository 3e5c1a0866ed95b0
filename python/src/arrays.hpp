#pragma once

#include "bindings.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits::python {

struct ArrayLikeName {
  static constexpr auto text = nb::detail::const_name("numpy.typing.ArrayLike");
};
struct NdArrayName {
  static constexpr auto text = nb::detail::const_name("numpy.typing.NDArray[typing.Any]");
};
using ArrayLike = Annotated<ArrayLikeName>;
using NdArray = Annotated<NdArrayName>;

/// An argument's elements where they lie. Destroy it with the GIL held.
struct Input {
  nb::object owner;
  TensorView view;
};

struct Output {
  NdArray array;
  MutableView view;
  /// Keeps the view valid, where `array` is not itself a NumPy array.
  nb::object owner{};
};

void import_numpy();

bool is_numpy_array(nb::handle object);

/// Takes NumPy and ml_dtypes arrays, CPU tensors and anything array-like, without converting a
/// value. Raises TypeError, naming the argument, for anything but real numbers.
Input input(nb::handle object, const char* name);

/// As `input`, for elements that outlive the call. The tensor may be dropped on any thread.
Tensor shared_input(nb::handle object, const char* name);

/// An uninitialised NumPy array. A float format that NumPy lacks needs ml_dtypes.
Output new_array(const ElementType& type, const Shape& shape);

/// The elements of a NumPy array that are aligned, in C order and in native byte order.
struct PlainArray {
  char kind = 0;  ///< NumPy's letter, such as 'f' or 'u'. 0 for any other object or type.
  std::size_t bytes = 0;
  std::size_t size = 0;
  const void* data = nullptr;
};
PlainArray plain_array(nb::handle object);

/// `new_array` in the shape of a NumPy array. Sets `data` to its elements.
nb::object new_array_like(nb::handle array, const ElementType& type, void*& data);

/// The caller's `out=` array. The library checks its shape and type.
Output output(nb::handle out);

/// The caller's `out=` array, or a new one if that is None.
Output output_or_new(nb::handle out, const ElementType& type, const Shape& shape);

/// Throws Error if `dtype=` was given, and the caller's `out=` holds another type.
void require_dtype(const ElementType& dtype, const Output& result);

/// A NumPy array that shares the tensor's elements.
NdArray to_numpy(const Tensor& tensor, bool writable = true);

}  // namespace fewbits::python
