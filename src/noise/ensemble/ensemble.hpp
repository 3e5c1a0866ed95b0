#pragma once

#include "noise/expectation.hpp"

namespace fewbits::detail::diagnosis {

/// Takes the noise from simulated legal devices, so that an op needs only its definition.
Expectation expect_of_ensemble(const Graph& graph, const Region& region, Effort effort, Memo& memo);

/// The whole result of one such device, made quickly.
Doubles one_device(const Graph& graph, const Memo& memo);

}  // namespace fewbits::detail::diagnosis
