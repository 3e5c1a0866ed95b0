#pragma once

#include <nanobind/ndarray.h>

#include "bindings.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits::python {

struct Imported {
  Tensor tensor;
  bool is_writable;
  bool is_boolean;
};

/// The elements of a DLPack capsule or exporter, on any device. The tensor keeps `companion` alive,
/// and may be dropped on any thread. Raises TypeError, naming the argument, unless they are real.
Imported import_dlpack(nb::handle source, nb::handle companion, const char* name);

/// The same for one call on the host, which costs less. Drop it with the GIL held.
class BorrowedCapsule {
 public:
  BorrowedCapsule(nb::handle capsule, const char* name);

  TensorView view;

 private:
  nb::ndarray<nb::ro> elements_;
};

/// What was given to `import_dlpack` with this tensor.
nb::object companion_of(const Tensor& tensor);

}  // namespace fewbits::python
