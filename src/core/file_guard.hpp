#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace fewbits::detail {

/// While one lives, no file is both read and written on its thread, and none is written twice,
/// under whatever names and links. The readers report to it themselves, so it also knows the files
/// that only an index or a case names. Pipes and devices hold no data to lose, and are left alone.
class FileGuard {
 public:
  FileGuard();
  FileGuard(const FileGuard&) = delete;
  FileGuard& operator=(const FileGuard&) = delete;
  ~FileGuard();

  /// These throw Error at a clash, whichever side comes first. Without a guard they do nothing.
  static void reads(const std::filesystem::path& path, std::string_view role = "an input");
  static void writes(const std::filesystem::path& path, std::string_view role);
  /// The caller has made sure that replacing this input loses nothing by accident.
  static void releases(const std::filesystem::path& path);

 private:
  /// Device and inode, or the place where a file would come to be.
  using Identity = std::variant<std::pair<std::uint64_t, std::uint64_t>, std::filesystem::path>;
  struct Use {
    std::string role;
    bool is_written;
  };

  static Identity identity_of(const std::filesystem::path& path);
  void add(const std::filesystem::path& path, const Use& use);

  std::map<Identity, Use> uses_;
  FileGuard* outer_;
};

}  // namespace fewbits::detail
