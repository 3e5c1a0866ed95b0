#pragma once

// How a front, such as Python's, stops a long call: it opens a Watch, and the work looks at it.

#include <atomic>
#include <chrono>
#include <thread>

namespace fewbits::detail {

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
