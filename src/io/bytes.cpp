#include "io/bytes.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <vector>

#include "core/fail.hpp"
#include "core/file_guard.hpp"
#include "core/interrupt.hpp"
#include "core/text.hpp"

namespace fewbits::detail {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, int code) {
  throw FileError("cannot read " + quote(path.string()), {code, std::generic_category()});
}

Bytes read_pipe(int descriptor, const std::filesystem::path& path) {
  constexpr std::size_t kStep = 1 << 16;
  const auto content = std::make_shared<std::vector<std::byte>>();
  for (std::size_t size = 0;;) {
    content->resize(size + kStep);
    const ssize_t count = ::read(descriptor, content->data() + size, kStep);
    if (count < 0 && errno == EINTR) check_interrupt_now();
    if (count == 0) return {std::span(*content).first(size), content};
    if (count < 0 && errno != EINTR) fail_to_read(path, errno);
    if (count > 0) size += static_cast<std::size_t>(count);
  }
}

}  // namespace

Bytes read_bytes(const std::filesystem::path& path, Access access) {
  if (path.native().find('\0') != std::string::npos) fail_to_read(path, EINVAL);
  FileGuard::reads(path);
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) fail_to_read(path, errno);
  const std::shared_ptr<void> closer(nullptr, [descriptor](void*) { ::close(descriptor); });

  struct stat status{};
  if (::fstat(descriptor, &status) != 0) fail_to_read(path, errno);
  if (S_ISFIFO(status.st_mode)) return read_pipe(descriptor, path);
  if (S_ISDIR(status.st_mode)) fail_to_read(path, EISDIR);
  if (!S_ISREG(status.st_mode)) fail("{} is a device, not a file", quote(path.string()));
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) return {};

  const bool read_only = access == Access::read_only;
  void* first = ::mmap(nullptr, size, read_only ? PROT_READ : PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  if (first == MAP_FAILED) fail_to_read(path, errno);
  return {{static_cast<std::byte*>(first), size},
          {first, [size](void* mapping) { ::munmap(mapping, size); }},
          read_only};
}

void evict(const std::byte* first, std::size_t count) {
  static const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(first) % page;
  if (count > 0) ::madvise(const_cast<std::byte*>(first - lead), lead + count, MADV_DONTNEED);
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

}  // namespace fewbits::detail
