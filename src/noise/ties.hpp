#pragma once

#include "graph/node.hpp"

namespace fewbits::detail::diagnosis {

/// Whether healthy devices may send values next to a boundary of this node's cast either way: they
/// multiply by the reciprocal of a scale, or cast float64 by way of float32.
bool has_doubtful_ties(const Node& node);

/// The cast if all such values go inward, and if they all go outward.
std::pair<Value, Value> tie_sides(const Value& values, const Cast& cast);

}  // namespace fewbits::detail::diagnosis
