#include "core/output_folder.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "core/fail.hpp"
#include "core/file_guard.hpp"
#include "core/output_file.hpp"
#include "core/temporary.hpp"

namespace fewbits::detail {
namespace {

namespace fs = std::filesystem;

template <class Work>
void writing_folder(const fs::path& folder, const Work& work) {
  try {
    work();
  } catch (const std::system_error& error) {
    throw FileError("cannot write the folder " + quote(folder.string()), error.code());
  }
}

void flush_to_disk(const fs::path& file) {
  const int descriptor = ::open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const int code = descriptor < 0 || ::fsync(descriptor) != 0 ? errno : 0;
  if (descriptor >= 0) ::close(descriptor);
  if (code != 0 && code != EINVAL) throw std::system_error(code, std::generic_category());
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, Replaceable replaceable)
    : path_(path.empty() ? "." : path), replaceable_(std::move(replaceable)) {
  writing_folder(path_, [&] {
    // The nearest folder that exists is on the right file system, even where ours is a mount point.
    fs::path nearest = behind_links(path_);
    while (nearest.has_relative_path() && !fs::exists(nearest)) nearest = nearest.parent_path();
    temporary_ = temporary_in(nearest);
    fs::create_directory(temporary_);
  });
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  fs::remove_all(temporary_, ignored);
}

fs::path OutputFolder::add(const std::string& name) {
  const fs::path target = path_ / name;
  FileGuard::writes(target, "a file of the folder " + quote(path_.string()));
  std::error_code ignored;
  if (const fs::file_status old = fs::symlink_status(target, ignored); fs::exists(old)) {
    if (!fs::is_regular_file(old) || !replaceable_ || !replaceable_(name)) {
      fail("{} is in the way, and fewbits did not write it; choose another folder",
           quote(target.string()));
    }
    // A rename would get past the protection of a read-only file.
    if (::access(target.c_str(), W_OK) != 0) {
      const std::error_code code(errno, std::generic_category());
      throw FileError("cannot write " + quote(target.string()), code);
    }
  }
  names_.push_back(name);
  remove_on_signals(temporary_ / name);
  return temporary_ / name;
}

void OutputFolder::commit() {
  writing_folder(path_, [&] {
    fs::path target = behind_links(path_);
    if (fs::exists(target)) return move_files_in();
    if (!target.has_filename()) target = target.parent_path();
    fs::create_directories(target.parent_path());
    fs::rename(temporary_, target);
  });
}

void OutputFolder::move_files_in() const {
  for (const std::string& name : names_) {
    if (!fs::exists(path_ / name)) continue;
    flush_to_disk(temporary_ / name);
    fs::permissions(temporary_ / name, fs::status(path_ / name).permissions());
  }
  // Readers find the old files, none, or the new ones, but never a mixture.
  if (!names_.empty()) fs::remove(path_ / names_.back());
  for (const std::string& name : names_) fs::rename(temporary_ / name, path_ / name);
}

}  // namespace fewbits::detail
