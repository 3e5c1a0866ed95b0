#pragma once

#include <optional>
#include <string>

#include "core/file_guard.hpp"
#include "report/command_report.hpp"

namespace fewbits::cli {

/// Where one run of a subcommand writes. Files are declared before any work, and refused if they
/// cannot be written, or as soon as the run turns out to read them or to write them twice.
class Outputs {
 public:
  /// `label` is the argument's name.
  void declare_tensor(const std::string& label, const std::string& path);
  void declare_report(const std::string& label, const std::string& path);

  /// Writes the JSON where `--json` asks, and prints the text. Call it after writing all other
  /// files, since a reader such as `head` may end the process.
  void report(const detail::CommandReport& result, const std::optional<std::string>& json) const;

 private:
  void declare(const std::string& label, const std::string& path);

  detail::FileGuard guard_;
  /// The argument that has standard output to itself, if any.
  std::optional<std::string> on_standard_output_;
};

}  // namespace fewbits::cli
