// A stand-in for CUDA, which runs the kernels on the host. Its "device memory" is closed outside
// launches and copies, so that host code which reads it crashes here as it would beside a GPU.

#include "cuda/host_platform.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "core/float_flags.hpp"
#include "cuda/platform.hpp"
#include "tensor/layout.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(address, bytes)
#endif

namespace fewbits::detail::gpu {
namespace {

// Few and odd, so that each thread strides over the items.
constexpr std::uint64_t kThreads = 7;
// New memory starts as rubbish, as far as a test can afford.
constexpr std::size_t kSpoiledBytes = 1 << 22;

/// The size of each mapping, by its address.
std::map<std::byte*, std::size_t> mappings;
PretendLog calls;

void set_access(int protection) {
  for (const auto& [start, bytes] : mappings) mprotect(start, bytes, protection);
}

struct OpenMemory {
  explicit OpenMemory(Stream stream) {
    calls.stream = stream;
    set_access(PROT_READ | PROT_WRITE);
  }
  OpenMemory(const OpenMemory&) = delete;
  OpenMemory& operator=(const OpenMemory&) = delete;
  ~OpenMemory() { set_access(PROT_NONE); }
};

template <class Body>
void run_threads(const Body& body, std::uint64_t begin, std::uint64_t end) {
  for (std::uint64_t thread = kThreads; thread-- > 0;) {
    run_thread(body, end, begin + thread, kThreads);
  }
}

}  // namespace

void use_device(int device) { calls.device = device; }

bool is_device_memory(const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  return std::ranges::any_of(mappings, [&](const auto& mapping) {
    return byte >= mapping.first && byte < mapping.first + mapping.second;
  });
}

std::shared_ptr<void> allocate_bytes(Stream /*stream*/, std::size_t bytes) {
  // The margins are no more aligned than they need be, and AddressSanitizer watches them.
  constexpr std::size_t kMargin = 5 * kWidestAccess;
  const std::size_t mapped = round_up(bytes + 2 * kMargin, getpagesize());
  void* const mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): MAP_FAILED is one.
  if (mapping == MAP_FAILED) throw Error("the pretend GPU is out of memory");
  auto* const start = static_cast<std::byte*>(mapping);
  std::memset(start + kMargin, 0xA5, std::min(bytes, kSpoiledBytes));
  ASAN_POISON_MEMORY_REGION(start, kMargin);
  ASAN_POISON_MEMORY_REGION(start + kMargin + bytes, mapped - kMargin - bytes);
  mprotect(start, mapped, PROT_NONE);
  mappings[start] = mapped;
  return {start + kMargin, [=](void* /*memory*/) {
            ASAN_UNPOISON_MEMORY_REGION(start, kMargin);
            ASAN_UNPOISON_MEMORY_REGION(start + kMargin + bytes, mapped - kMargin - bytes);
            mappings.erase(start);
            munmap(start, mapped);
          }};
}

void set_to_zero(Stream stream, void* device, std::size_t bytes) {
  const OpenMemory open(stream);
  std::memset(device, 0, bytes);
}

void copy_to_device(Stream stream, void* device, const void* host, std::size_t bytes) {
  const OpenMemory open(stream);
  std::memcpy(device, host, bytes);
}

void copy_to_host(Stream stream, void* host, const void* device, std::size_t bytes) {
  const OpenMemory open(stream);
  calls.bytes_to_host += bytes;
  std::memcpy(host, device, bytes);
}

void launch(Stream stream, std::uint64_t items, const Kernel& kernel) {
  const OpenMemory open(stream);
  const DefaultFloatFlags flags;
  ++calls.launches;
  std::visit(
      [&](const auto& body) {
        if (items <= kMostPretendItems) return run_threads(body, 0, items);
        run_threads(body, 0, kPretendEndItems);
        run_threads(body, items - kPretendEndItems, items);
      },
      kernel);
}

// Python's tests call these through ctypes.
#pragma GCC visibility push(default)
extern "C" {

PretendLog* pretend_log() { return &calls; }

void* pretend_allocate(std::size_t bytes) {
  return new std::shared_ptr<void>(allocate_bytes(nullptr, bytes));
}
void* pretend_address(void* handle) { return static_cast<std::shared_ptr<void>*>(handle)->get(); }
void pretend_free(void* handle) { delete static_cast<std::shared_ptr<void>*>(handle); }
void pretend_open(bool open) { set_access(open ? PROT_READ | PROT_WRITE : PROT_NONE); }
}
#pragma GCC visibility pop

}  // namespace fewbits::detail::gpu
