#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace fewbits::detail {

/// A file that appears whole or not at all: bytes go to a temporary beside it, which `commit`
/// renames. A pipe, a device or a descriptor such as /dev/stdout is written directly. Failures
/// throw FileError.
class OutputFile {
 public:
  /// A temporary without a name vanishes even if the process is killed. Not every file system has
  /// them: NFS and macOS's do not.
  enum class Temporary : std::uint8_t { unnamed_if_possible, named };

  explicit OutputFile(std::filesystem::path path, Temporary kind = Temporary::unnamed_if_possible);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Continues where the last write ended.
  void write(const void* bytes, std::size_t count);
  /// Only writes that are in order work on a pipe.
  void write_at(std::size_t offset, const void* bytes, std::size_t count);
  void commit();

 private:
  void open_temporary(Temporary kind);
  [[noreturn]] void fail_with_errno() const;

  std::filesystem::path path_;
  std::filesystem::path target_;  // Empty where there is no temporary.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
  std::size_t position_ = 0;
  bool replaces_ = false;
};

void write_file(const std::filesystem::path& path, std::string_view content);

/// The absolute path at which a write would land, even through a link to a file that is not there.
std::filesystem::path behind_links(const std::filesystem::path& path);

/// 1 for /dev/stdout, N for /dev/fd/N, and so on.
std::optional<int> descriptor_named_by(const std::filesystem::path& path);

}  // namespace fewbits::detail
