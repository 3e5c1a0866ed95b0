#pragma once

#include <cstddef>
#include <cstdint>

namespace fewbits::detail {

/// Asks for the values that a loop will read a while after these `count`.
template <class T>
[[gnu::always_inline]] inline void read_ahead(const T* values, std::size_t count) {
  constexpr std::size_t kDistance = 2048;
  for (std::size_t done = 0; done < count * sizeof(T); done += 64) {
    // The address may lie beyond the array.
    const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(values) + kDistance + done;
    __builtin_prefetch(reinterpret_cast<const T*>(ahead));  // NOLINT(*-int-to-ptr)
  }
}

}  // namespace fewbits::detail
