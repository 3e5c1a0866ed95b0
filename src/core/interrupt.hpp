#pragma once

// How a front, such as Python's, stops a long call: it opens a Watch, and the work looks at it.

#include <atomic>
#include <chrono>
#include <thread>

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

/// A monotonic time that is quick to read, and moves in steps of a few milliseconds.
std::chrono::nanoseconds coarse_time();

/// One call's wish to stop. Only the thread that made it ever runs `wants_stop`.
class Watch {
 public:
  /// Makes a watch, or none, the calling thread's own while in scope.
  class Scope {
   public:
    explicit Scope(Watch* watch);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Watch* outer_;
  };

  explicit Watch(bool (*wants_stop)()) : wants_stop_(wants_stop) {}

  /// The calling thread's, or null.
  static Watch* current();

  [[nodiscard]] bool is_owner() const { return std::this_thread::get_id() == owner_; }
  [[nodiscard]] bool is_stopped() const { return stopped_.load(std::memory_order_relaxed); }
  /// Whether to stop. On the owner's thread it first asks, if that is due or `at_once`.
  bool poll(bool at_once = false);

 private:
  bool (*wants_stop_)();
  std::thread::id owner_ = std::this_thread::get_id();
  std::chrono::nanoseconds next_question_{};
  std::atomic<bool> stopped_{false};
};

}  // namespace fewbits::detail
