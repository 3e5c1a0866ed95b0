#pragma once

#include "noise/expectation.hpp"

namespace fewbits::detail::diagnosis {

/// The product that is a graph's only source of noise, and its last step; or null. Formulas give
/// its noise more sharply than simulated devices can.
Ref lone_product(const Graph& graph);

Expectation expect_of_product(const Graph& graph, const Region& region, Effort effort, Memo& memo);

/// What the replay hands to a node for a region of its result.
std::vector<Value> inputs_for(const Node& node, const Region& region, const RunOptions& options);

/// The noise of a product or a sum, in the layout of its results. `results` include the bias.
Grid<Noise> summation_noise(const Work& work, const Doubles& results, Effort effort);

}  // namespace fewbits::detail::diagnosis
