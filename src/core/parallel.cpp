#include "core/parallel.hpp"

#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "core/watch.hpp"
#include "fewbits/runtime.hpp"

namespace fewbits {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kUnset = -1;

std::atomic<int> requested_threads{kUnset};

// TBB's workers do not survive a fork, and a child that waits for them hangs. The handler is
// installed at load, since another library in the process may have started TBB before we do.
std::atomic<bool> forked{false};
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { forked.store(true); });

int threads_from_environment() {
  const char* text = std::getenv("FEWBITS_THREADS");
  if (text == nullptr || *text == '\0') return 0;
  return static_cast<int>(detail::parse_integer(text, "FEWBITS_THREADS", 0, kMostThreads));
}

// An arena that no other call is using. In a shared one, a caller that found no free slot would
// sleep while workers did its loop, and could not keep its watch.
class BorrowedArena {
 public:
  explicit BorrowedArena(int count) : count_(count) {
    const std::scoped_lock lock(mutex);
    if (const auto found = idle().find(count); found != idle().end()) {
      arena_ = found->second;
      idle().erase(found);
    } else {
      arena_ = new tbb::task_arena(count);
    }
  }
  ~BorrowedArena() {
    const std::scoped_lock lock(mutex);
    idle().emplace(count_, arena_);
  }
  BorrowedArena(const BorrowedArena&) = delete;
  BorrowedArena& operator=(const BorrowedArena&) = delete;

  tbb::task_arena* operator->() const { return arena_; }

 private:
  // Arenas are never destroyed: another thread may still be inside one at exit.
  static std::multimap<int, tbb::task_arena*>& idle() {
    static auto& arenas = *new std::multimap<int, tbb::task_arena*>;
    return arenas;
  }

  static inline std::mutex mutex;
  int count_;
  tbb::task_arena* arena_;
};

// A nested loop stays in the arena of the outer one.
thread_local bool in_parallel_range = false;

int core_count() {
  static const int cores = tbb::info::default_concurrency();
  return cores;
}

using RangeBody = detail::FunctionRef<void(std::size_t, std::size_t)>;

/// Runs a range. Under a watch it is cut into slices, which grow until each takes a while.
void run_range(std::size_t begin, std::size_t end, std::size_t grain, RangeBody body) {
  constexpr std::chrono::milliseconds kLongEnough{10};
  // Bounds the delay where quick grains are followed by slow ones.
  constexpr std::size_t kMostGrains = 256;
  const detail::DefaultFloatFlags flags;
  if (detail::Watch::current() == nullptr) return body(begin, end);
  for (std::size_t grains = 1; begin < end;) {
    detail::check_interrupt();
    const auto started = detail::coarse_time();
    const std::size_t length = std::min(grains * grain, end - begin);
    body(begin, begin + length);
    begin += length;
    if (grains < kMostGrains && detail::coarse_time() - started < kLongEnough) grains *= 2;
  }
}

/// Only a watch's owner can ask whether to stop, and it could not from inside TBB's own wait.
template <class Condition>
void keep_watch_while(detail::Watch& watch, const Condition& others_work) {
  constexpr std::chrono::milliseconds kBusyWait{1};
  constexpr std::chrono::microseconds kNap{100};
  const auto naps_begin = std::chrono::steady_clock::now() + kBusyWait;
  while (others_work() && !watch.poll()) {
    if (std::chrono::steady_clock::now() < naps_begin) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
}

}  // namespace

void set_threads(int count) {
  if (count < 0 || count > kMostThreads) {
    detail::fail("the thread count must be from 1 to {}, or 0 for one per core, not {}",
                 kMostThreads, count);
  }
  requested_threads = count;
}

int threads() {
  if (forked) return 1;
  if (requested_threads == kUnset) requested_threads = threads_from_environment();
  const int count = requested_threads;
  return count == 0 ? core_count() : count;
}

void detail::run_in_parallel(std::size_t count, std::size_t grain, RangeBody body) {
  const int team = std::min(threads(), core_count());
  if (team == 1) return run_range(0, count, grain, body);

  Watch* const watch = Watch::current();
  std::mutex mutex;
  std::exception_ptr first_error;
  std::atomic<std::size_t> first_failed{count};
  std::atomic<std::size_t> started{0};
  std::atomic<std::size_t> finished{0};
  const auto task = [&](const tbb::blocked_range<std::size_t>& grains) {
    const std::size_t begin = grains.begin() * grain;
    const std::size_t end = std::min(grains.end() * grain, count);
    const Watch::Scope scope(watch);
    const bool is_nested = std::exchange(in_parallel_range, true);
    started += end - begin;
    try {
      if (begin <= first_failed) run_range(begin, end, grain, body);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (begin < first_failed) {
        first_failed = begin;
        first_error = std::current_exception();
      }
    }
    in_parallel_range = is_nested;
    finished += end - begin;
    if (watch != nullptr && watch->is_owner() && started == count) {
      keep_watch_while(*watch, [&] { return finished < count; });
    }
  };
  const auto loop = [&] {
    // Isolated, so that a thread waiting for a nested loop does not start a second outer range.
    tbb::this_task_arena::isolate([&] {
      tbb::parallel_for(tbb::blocked_range<std::size_t>(0, (count + grain - 1) / grain), task);
    });
  };
  in_parallel_range ? loop() : BorrowedArena(team)->execute(loop);
  if (watch != nullptr && watch->is_stopped()) check_interrupt();
  if (first_error) std::rethrow_exception(first_error);
}

}  // namespace fewbits
