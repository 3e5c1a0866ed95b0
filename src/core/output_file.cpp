#include "core/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <utility>

#include "core/interrupt.hpp"
#include "core/temporary.hpp"
#include "core/text.hpp"
#include "fewbits/error.hpp"

namespace fewbits::detail {
namespace {

std::string link_to(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

}  // namespace

OutputFile::OutputFile(std::filesystem::path path, Temporary kind) : path_(std::move(path)) {
  if (path_.empty() || path_.native().find('\0') != std::string::npos) {
    errno = EINVAL;
    fail_with_errno();
  }
  struct stat old{};
  replaces_ = ::stat(path_.c_str(), &old) == 0;
  if (!replaces_ && errno != ENOENT) fail_with_errno();
  // Opened by name, a file behind a descriptor would lose what `>>` was meant to keep.
  const std::optional<int> inherited = descriptor_named_by(path_);
  if (inherited || (replaces_ && !S_ISREG(old.st_mode))) {
    descriptor_ = inherited ? ::fcntl(*inherited, F_DUPFD_CLOEXEC, 0)
                            : ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_with_errno();
    return;
  }
  // A rename would get past the protection of a read-only file.
  if (replaces_ && ::access(path_.c_str(), W_OK) != 0) fail_with_errno();
  target_ = behind_links(path_);
  open_temporary(kind);
  if (replaces_) ::fchmod(descriptor_, old.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::open_temporary([[maybe_unused]] Temporary kind) {
#ifdef O_TMPFILE
  if (kind == Temporary::unnamed_if_possible) {
    descriptor_ = ::open(target_.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
    // Giving it a name later needs /proc.
    if (descriptor_ >= 0 && ::access(link_to(descriptor_).c_str(), F_OK) == 0) return;
    if (descriptor_ >= 0) ::close(descriptor_);
  }
#endif
  temporary_ = temporary_in(target_.parent_path());
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno();
}

void OutputFile::write(const void* bytes, std::size_t count) {
  for (std::size_t done = 0; done < count;) {
    const ssize_t written =
        ::write(descriptor_, static_cast<const char*>(bytes) + done, count - done);
    if (written < 0 && errno != EINTR) fail_with_errno();
    if (written > 0) done += static_cast<std::size_t>(written);
    done < count ? check_interrupt_now() : check_interrupt();  // A signal cuts a write short.
  }
  position_ += count;
}

void OutputFile::write_at(std::size_t offset, const void* bytes, std::size_t count) {
  if (count == 0) return;
  if (offset != position_ && ::lseek(descriptor_, static_cast<off_t>(offset), SEEK_SET) < 0) {
    fail_with_errno();
  }
  position_ = offset;
  write(bytes, count);
}

void OutputFile::commit() {
  const bool direct = target_.empty();
  // The old file goes only once the new one is on the disk.
  if (!direct && replaces_ && ::fsync(descriptor_) != 0 && errno != EINVAL) fail_with_errno();
  check_interrupt_now();
  if (!direct && temporary_.empty()) {
    temporary_ = temporary_in(target_.parent_path());
    if (::linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, temporary_.c_str(),
                 AT_SYMLINK_FOLLOW) != 0) {
      fail_with_errno();
    }
  }
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno();
  if (!direct && ::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  temporary_.clear();
}

void OutputFile::fail_with_errno() const {
  const std::error_code code(errno, std::generic_category());
  throw FileError("cannot write " + quote(path_.string()), code);
}

void write_file(const std::filesystem::path& path, std::string_view content) {
  OutputFile file(path);
  file.write(content.data(), content.size());
  file.commit();
}

std::filesystem::path behind_links(const std::filesystem::path& path) {
  constexpr int kMostLinks = 40;  // As Linux, which takes more for a loop.
  std::error_code failed;
  std::filesystem::path place = std::filesystem::absolute(path, failed);
  for (int links = 0; links < kMostLinks && std::filesystem::is_symlink(place, failed); ++links) {
    place = place.parent_path() / std::filesystem::read_symlink(place, failed);
  }
  std::filesystem::path plain = std::filesystem::weakly_canonical(place, failed);
  return failed ? place : plain;
}

std::optional<int> descriptor_named_by(const std::filesystem::path& path) {
  if (path == "/dev/stdout") return STDOUT_FILENO;
  if (path == "/dev/stderr") return STDERR_FILENO;
  if (path.parent_path() != "/dev/fd" && path.parent_path() != "/proc/self/fd") return {};
  const std::string name = path.filename().string();
  int descriptor = -1;
  std::from_chars(name.data(), name.data() + name.size(), descriptor);
  return descriptor;
}

}  // namespace fewbits::detail
