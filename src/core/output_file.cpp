#include "core/output_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <random>
#include <utility>

#include "core/interrupt.hpp"
#include "core/text.hpp"
#include "fewbits/error.hpp"

namespace fewbits::detail {
namespace {

/// The command writes one file at a time.
std::atomic<const char*> temporary_in_use{nullptr};

void remove_temporary_and_end(int signal) {
  if (const char* name = temporary_in_use.load()) ::unlink(name);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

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
  if (replaces_ && !S_ISREG(old.st_mode)) {
    descriptor_ = ::open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail_with_errno();
    return;
  }
  // A rename would get past the protection of a read-only file.
  if (replaces_ && ::access(path_.c_str(), W_OK) != 0) fail_with_errno();
  // Through a symbolic link, it is the linked file that is replaced.
  target_ = replaces_ ? std::filesystem::canonical(path_) : std::filesystem::absolute(path_);
  open_temporary(kind);
  if (replaces_) ::fchmod(descriptor_, old.st_mode & 0777);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
  forget_temporary();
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
  name_temporary();
  descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    forget_temporary();
    fail_with_errno();
  }
}

void OutputFile::name_temporary() {
  std::random_device random;
  temporary_ = target_.parent_path() / fmt::format(".fewbits-{:08x}{:08x}.tmp", random(), random());
  temporary_in_use = temporary_.c_str();
}

void OutputFile::forget_temporary() {
  const char* ours = temporary_.c_str();
  temporary_in_use.compare_exchange_strong(ours, nullptr);
  temporary_.clear();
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
    name_temporary();
    if (::linkat(AT_FDCWD, link_to(descriptor_).c_str(), AT_FDCWD, temporary_.c_str(),
                 AT_SYMLINK_FOLLOW) != 0) {
      fail_with_errno();
    }
  }
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno();
  if (!direct && ::rename(temporary_.c_str(), target_.c_str()) != 0) fail_with_errno();
  forget_temporary();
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

void remove_temporary_on_signals() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup and background jobs ignore some of these, and must go on doing so.
    if (std::signal(signal, &remove_temporary_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace fewbits::detail
