#pragma once

// Every hand-over of the GIL. Python ends a daemon thread that asks for the GIL during shutdown by
// unwinding its stack, which aborts in C++ frames. Here such a thread sleeps for ever instead.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <type_traits>
#include "core/function_ref.hpp"

namespace fewbits::python {

/// Call once, when the module is imported.
void follow_the_interpreter();

/// For element-wise work on so few, handing over the GIL costs more than other threads would gain.
inline constexpr std::size_t kBriefElements = 4096;

void run_without_gil(detail::FunctionRef<void()> work, std::size_t elements);

/// Runs `work` with the GIL released. If a signal's handler raises meanwhile, as Ctrl-C's does, the
/// work stops at its next `detail::check_interrupt`, and that exception is raised.
/// Element-wise work may give its `elements`, and keeps the GIL if they are few.
template <class Work>
auto without_gil(const Work& work, std::size_t elements = SIZE_MAX) {
  using Result = std::invoke_result_t<const Work&>;
  if constexpr (std::is_void_v<Result>) {
    run_without_gil(work, elements);
  } else {
    std::optional<Result> result;
    run_without_gil([&] { result.emplace(work()); }, elements);
    return std::move(*result);  // NOLINT(bugprone-unchecked-optional-access): or it has thrown.
  }
}

/// Holds the GIL while in scope, on any thread.
class WithGil {
 public:
  WithGil();
  ~WithGil() { PyGILState_Release(state_); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;

 private:
  PyGILState_STATE state_;
};

/// Calls a function that is written in Python, and so may hand over the GIL.
nanobind::object call_python(nanobind::handle function,
                             std::initializer_list<nanobind::handle> arguments);

/// `call_python` of a function of fewbits._interop.
nanobind::object call_interop(const char* function,
                              std::initializer_list<nanobind::handle> arguments);

}  // namespace fewbits::python
