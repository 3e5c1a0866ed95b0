#pragma once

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

/// What was given to `import_dlpack` with this tensor.
nb::object companion_of(const Tensor& tensor);

}  // namespace fewbits::python
