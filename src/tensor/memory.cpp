#include "tensor/memory.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

#include "tensor/layout.hpp"

namespace fewbits::detail {

std::shared_ptr<void> allocate(std::size_t bytes) {
  constexpr std::size_t kCacheLine = 64;
  constexpr std::size_t kPage = 4096;
  constexpr std::size_t kHugePagesFrom = std::size_t{4} << 20;  // NumPy's threshold.

  // Aligned by hand: glibc reuses a freed malloc block, but seldom a freed aligned_alloc block.
  void* block = bytes < SIZE_MAX - kCacheLine ? std::malloc(bytes + kCacheLine) : nullptr;
  if (block == nullptr) throw std::bad_alloc();
  const auto aligned = [&](std::size_t alignment) {
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    return static_cast<std::byte*>(block) + (round_up(address, alignment) - address);
  };
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePagesFrom) madvise(aligned(kPage), bytes - kPage, MADV_HUGEPAGE);
#endif
  return {std::shared_ptr<void>(block, &std::free), aligned(kCacheLine)};
}

}  // namespace fewbits::detail
