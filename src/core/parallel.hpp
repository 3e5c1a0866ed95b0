#pragma once

#include <cstddef>

#include "core/float_flags.hpp"
#include "core/function_ref.hpp"
#include "core/interrupt.hpp"

namespace fewbits::detail {

void run_in_parallel(std::size_t count, std::size_t grain,
                     FunctionRef<void(std::size_t, std::size_t)> body);

/// Calls `body(begin, end)` on ranges that cover [0, count) once, each starting at a multiple of
/// `grain`, under the default floating-point flags. Calls may nest. If several ranges throw, the
/// caller gets the exception of the first. Between ranges it calls `check_interrupt`.
template <class Body>
void parallel_for(std::size_t count, std::size_t grain, const Body& body) {
  if (count > grain) {
    run_in_parallel(count, grain, body);
  } else if (count > 0) {
    check_interrupt();
    const DefaultFloatFlags flags;
    body(std::size_t{0}, count);
  }
}

}  // namespace fewbits::detail
