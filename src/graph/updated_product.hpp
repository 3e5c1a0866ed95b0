#pragma once

#include <optional>

#include "graph/value.hpp"

namespace fewbits::detail::diagnosis {

/// The sums for `a` times `b`, from those for an `earlier` a that differs in few elements. Nothing
/// if a new product would be as quick, or if more than float64's last digits could differ from one.
std::optional<Doubles> updated_product(const Doubles& sums, const Floats& earlier, const Floats& a,
                                       const Floats& b);

}  // namespace fewbits::detail::diagnosis
