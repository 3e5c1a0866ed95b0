#include "gil.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <exception>
#include <future>
#include <thread>

#include "core/interrupt.hpp"
#include "core/watch.hpp"

namespace fewbits::python {
namespace {

// Exit waits no longer for a call that does not stop, such as a read from a silent pipe.
constexpr std::chrono::seconds kLongestWaitAtExit{2};

// The only thread on which Python runs the handlers of signals.
std::atomic<unsigned long> main_thread{0};
std::atomic<int> calls_at_work{0};
std::atomic<bool> exiting{false};
thread_local bool in_signal_handler = false;

/// Runs a function of Python's C interface, which throws nothing unless it ends the thread.
template <class Function>
auto or_sleep_for_ever(const Function& function) {
  try {
    return function();
  } catch (...) {
    for (;;) ::pause();
  }
}

bool should_stop() {
  if (PyThread_get_thread_ident() != main_thread) return exiting;
  const WithGil gil;
  in_signal_handler = true;
  const bool raised = PyErr_CheckSignals() != 0;
  in_signal_handler = false;
  return raised;
}

/// Daemon threads must not go on computing while the library's statics are destroyed.
void stop_all_calls() {
  exiting = true;
  const auto deadline = detail::coarse_time() + kLongestWaitAtExit;
  while (calls_at_work > 0 && detail::coarse_time() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void after_fork() {
  main_thread = PyThread_get_thread_ident();
  calls_at_work = 0;
}

}  // namespace

void follow_the_interpreter() {
  const auto threading = nanobind::module_::import_("threading");
  main_thread = nanobind::cast<unsigned long>(threading.attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, &after_fork);
  Py_AtExit(&stop_all_calls);
}

void run_without_gil(detail::FunctionRef<void()> work, std::size_t elements) {
  if (elements <= kBriefElements && detail::Watch::current() == nullptr) return work();
  detail::Watch watch(&should_stop);
  std::exception_ptr error;
  ++calls_at_work;
  PyThreadState* const state = PyEval_SaveThread();
  try {
    if (in_signal_handler) {
      // The call that the handler paused still needs this thread's scratch memory.
      std::async(std::launch::async, work).get();
    } else {
      const detail::Watch::Scope scope(&watch);
      work();
    }
  } catch (...) {
    error = std::current_exception();
  }
  --calls_at_work;
  or_sleep_for_ever([&] { PyEval_RestoreThread(state); });
  if (watch.is_stopped()) throw nanobind::python_error();
  if (error) std::rethrow_exception(error);
}

WithGil::WithGil() : state_(or_sleep_for_ever(&PyGILState_Ensure)) {}

nanobind::object call_python(nanobind::handle function,
                             std::initializer_list<nanobind::handle> arguments) {
  static_assert(sizeof(nanobind::handle) == sizeof(PyObject*));
  PyObject* const result = or_sleep_for_ever([&] {
    return PyObject_Vectorcall(function.ptr(),
                               reinterpret_cast<PyObject* const*>(arguments.begin()),
                               arguments.size(), nullptr);
  });
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

nanobind::object call_interop(const char* function,
                              std::initializer_list<nanobind::handle> arguments) {
  // No static's guard may be held while an import hands over the GIL.
  static nanobind::handle interop;
  if (!interop) interop = nanobind::module_::import_("fewbits._interop").release();
  return call_python(nanobind::getattr(interop, function), arguments);
}

}  // namespace fewbits::python
