#pragma once

#include "bindings.hpp"
#include "case/node.hpp"

namespace fewbits::python {

/// A case that is given as a dict, as the library's reader takes it.
detail::CaseNode case_nodes(nb::handle dict);

}  // namespace fewbits::python
