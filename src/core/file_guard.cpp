#include "core/file_guard.hpp"

#include <sys/stat.h>

#include "core/fail.hpp"
#include "core/output_file.hpp"

namespace fewbits::detail {
namespace {

thread_local FileGuard* current_guard = nullptr;

}  // namespace

FileGuard::FileGuard() : outer_(std::exchange(current_guard, this)) {}

FileGuard::~FileGuard() { current_guard = outer_; }

void FileGuard::reads(const std::filesystem::path& path, std::string_view role) {
  if (current_guard != nullptr) current_guard->add(path, {std::string(role), false});
}

void FileGuard::writes(const std::filesystem::path& path, std::string_view role) {
  if (current_guard != nullptr) current_guard->add(path, {std::string(role), true});
}

void FileGuard::releases(const std::filesystem::path& path) {
  if (current_guard != nullptr) current_guard->uses_.erase(identity_of(path));
}

FileGuard::Identity FileGuard::identity_of(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return behind_links(path);
  return std::pair<std::uint64_t, std::uint64_t>(status.st_dev, status.st_ino);
}

void FileGuard::add(const std::filesystem::path& path, const Use& use) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) return;
  const auto [entry, is_new] = uses_.emplace(identity_of(path), use);
  const Use& earlier = entry->second;
  if (is_new || (!earlier.is_written && !use.is_written)) return;
  const auto [writer, other] =
      earlier.is_written ? std::pair(earlier.role, use.role) : std::pair(use.role, earlier.role);
  fail("{} and {} name the same file, {}; write to another one", writer, other,
       quote(path.string()));
}

}  // namespace fewbits::detail
