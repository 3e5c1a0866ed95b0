#pragma once

#include <algorithm>
#include <cstddef>

#include "core/interrupt.hpp"

namespace fewbits::detail {

/// Calls `body(i)` for each i below `count`, in order, with `check_interrupt` now and then. For
/// loops of short steps whose order matters. Inlined, so that their sums stay in registers.
template <class Body>
[[gnu::always_inline]] inline void serial_for(std::size_t count, const Body& body) {
  constexpr std::size_t kStepsBetweenChecks = std::size_t{1} << 14;
  for (std::size_t begin = 0; begin < count; begin += kStepsBetweenChecks) {
    if (begin > 0) check_interrupt();
    const std::size_t end = std::min(begin + kStepsBetweenChecks, count);
    for (std::size_t i = begin; i < end; ++i) body(i);
  }
}

}  // namespace fewbits::detail
