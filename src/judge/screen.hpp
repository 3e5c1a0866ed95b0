#pragma once

#include "judge/sample.hpp"

namespace fewbits::detail::diagnosis {

/// Whether simulating all devices on the whole result would take much longer than on a sample.
bool needs_screening(const Graph& graph);

struct Screened {
  Examined whole;
  Examined sample;  ///< Picked at random, with the noise of all devices.
};

/// Judges a large checkpoint at the cost of about three replays. One device gives every element a
/// rough noise, and all devices are simulated for a sample and for each row that stands out.
Screened screen(const Graph& graph, const Value& actual, Memo& memo);

}  // namespace fewbits::detail::diagnosis
