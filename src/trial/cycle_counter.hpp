#pragma once

#include <cstdint>
#include <optional>

namespace fewbits::detail {

/// The core cycles that the thread which made it has spent in user mode.
class CycleCounter {
 public:
  CycleCounter();
  CycleCounter(const CycleCounter&) = delete;
  CycleCounter& operator=(const CycleCounter&) = delete;
  ~CycleCounter();

  /// Nothing where the system offers no such counter, as in most virtual machines.
  [[nodiscard]] std::optional<std::uint64_t> read() const;

 private:
  int descriptor_ = -1;
};

}  // namespace fewbits::detail
