#include "tensor/memory.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <new>

#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kCacheLine = 64;

/// Puts a shared_ptr's counts at the start of the block that it owns, which saves an allocation.
template <class T>
struct CountsInBlock {
  using value_type = T;  // NOLINT(readability-identifier-naming)

  explicit CountsInBlock(void* start) : block(start) {}
  template <class Other>
  explicit CountsInBlock(const CountsInBlock<Other>& other) : block(other.block) {}

  [[nodiscard]] T* allocate(std::size_t /*one*/) const {
    static_assert(sizeof(T) <= kCacheLine);
    return static_cast<T*>(block);
  }
  static void deallocate(T* start, std::size_t /*one*/) { std::free(start); }
  bool operator==(const CountsInBlock&) const = default;

  void* block;
};

}  // namespace

std::shared_ptr<void> allocate(std::size_t bytes) {
  constexpr std::size_t kPage = 4096;
  constexpr std::size_t kHugePagesFrom = std::size_t{4} << 20;  // NumPy's threshold.

  // Aligned by hand: glibc reuses a freed malloc block, but seldom a freed aligned_alloc block.
  void* block = bytes < SIZE_MAX - 2 * kCacheLine ? std::malloc(bytes + 2 * kCacheLine) : nullptr;
  if (block == nullptr) throw std::bad_alloc();
  const auto aligned = [&](std::size_t alignment) {
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    return static_cast<std::byte*>(block) + (round_up(address, alignment) - address);
  };
#ifdef MADV_HUGEPAGE
  if (bytes >= kHugePagesFrom) madvise(aligned(kPage), bytes - kPage, MADV_HUGEPAGE);
#endif
  return {aligned(kCacheLine) + kCacheLine, [](void* /*data*/) {}, CountsInBlock<std::byte>(block)};
}

}  // namespace fewbits::detail
