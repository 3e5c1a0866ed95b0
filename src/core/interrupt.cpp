#include "core/interrupt.hpp"

#include <ctime>
#include <utility>

#include "core/watch.hpp"

namespace fewbits::detail {
namespace {

// A question to Python may wait 5 ms for the GIL, so this costs a busy process at most 5%.
constexpr std::chrono::milliseconds kTimeBetweenQuestions{100};

thread_local Watch* current_watch = nullptr;

}  // namespace

std::chrono::nanoseconds coarse_time() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

Watch::Scope::Scope(Watch* watch) : outer_(std::exchange(current_watch, watch)) {}

Watch::Scope::~Scope() { current_watch = outer_; }

Watch* Watch::current() { return current_watch; }

bool Watch::poll(bool at_once) {
  if (is_stopped() || !is_owner()) return is_stopped();
  const auto now = coarse_time();
  // The first look only starts the clock, so a short call never asks.
  if (next_question_.count() == 0) next_question_ = now + kTimeBetweenQuestions;
  if (!at_once && now < next_question_) return false;
  stopped_ = wants_stop_();
  next_question_ = coarse_time() + kTimeBetweenQuestions;
  return is_stopped();
}

// NOLINTBEGIN(bugprone-std-exception-baseclass): see Interrupted.
void check_interrupt() {
  if (current_watch != nullptr && current_watch->poll()) throw Interrupted{};
}

void check_interrupt_now() {
  if (current_watch != nullptr && current_watch->poll(true)) throw Interrupted{};
}
// NOLINTEND(bugprone-std-exception-baseclass)

}  // namespace fewbits::detail
