#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace fewbits::detail {

/// Files that appear together or not at all: they wait in a temporary folder until `commit`. A new
/// folder comes to be in one step. In one that exists, other files stay as they are.
class OutputFolder {
 public:
  /// Says whether the file of that name, which is in the folder already, may be replaced.
  using Replaceable = std::function<bool(const std::string& name)>;

  /// By default nothing is replaced. Throws FileError if the folder cannot be written.
  explicit OutputFolder(const std::filesystem::path& path, Replaceable replaceable = {});
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// Where to write the file of that name for now. Throws Error if it would replace one that it may
  /// not. The last one added must be that by which readers find the others, such as an index.
  std::filesystem::path add(const std::string& name);
  void commit();

 private:
  void move_files_in() const;

  std::filesystem::path path_;
  Replaceable replaceable_;
  std::filesystem::path temporary_;
  std::vector<std::string> names_;
};

}  // namespace fewbits::detail
