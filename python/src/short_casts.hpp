#pragma once

// Casts and activations of a few elements of a plain NumPy array, where describing and checking the
// tensors would take longer than the work. Each returns null to leave a call to the general way,
// which is also the one that reports bad values.

#include "bindings.hpp"
#include "fewbits/activation.hpp"
#include "fewbits/number_type.hpp"

namespace fewbits::python {

nb::object cast_short_array(bool encodes, nb::handle x, nb::handle fmt, nb::handle scale,
                            nb::handle rounding, nb::handle overflow);

/// To float32.
nb::object decode_short_array(nb::handle codes, nb::handle fmt, nb::handle scale);

nb::object activate_short_array(nb::handle x, Activation activation);

}  // namespace fewbits::python
