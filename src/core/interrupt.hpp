#pragma once

// How long work learns that it should stop. A front asks for that through core/watch.hpp.
namespace fewbits::detail {

/// Ends a call that was told to stop. It is no Error and no std::exception, so that code which
/// recovers from those lets it pass.
struct Interrupted {};

/// Throws Interrupted if the call should stop. It takes a few nanoseconds, on any of the call's
/// threads. `parallel_for` calls it between ranges; any other loop that can run for a tenth of a
/// second should call it too.
void check_interrupt();

/// The same, but asks the front at once: before a step that cannot be undone, and after EINTR.
void check_interrupt_now();

}  // namespace fewbits::detail
