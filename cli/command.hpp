#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "outputs.hpp"

namespace fewbits::cli {

enum class Exit : std::uint8_t { success = 0, check_failed = 1, usage = 2, undecided = 3 };

/// One argument of a subcommand. Subcommands describe theirs as data, so that CLI11, which is slow
/// to compile, stays in one file.
struct Argument {
  /// "--rows" is an option, "CASE" a positional argument.
  std::string name;
  /// Where the value goes. `bool*` is a flag without a value; a vector takes several values. What
  /// a target holds beforehand is shown as the default.
  std::variant<bool*, std::string*, std::int64_t*, double*, std::optional<bool>*,
               std::optional<std::string>*, std::optional<std::int64_t>*, std::optional<double>*,
               std::vector<std::string>*>
      target;
  std::string help;
  bool required = false;
  /// The word for the value in the help, such as "FILE".
  std::string value_name{};
  /// An optional text that names a report's file, which is declared before the subcommand runs.
  bool is_report = false;
};

/// `run` must own whatever the arguments point to.
struct Command {
  std::string name;
  std::string help;
  std::vector<Argument> arguments;
  std::function<Exit(Outputs&)> run;
};

Command mlp_command();
Command diagnose_command();
Command compare_command();
Command cast_command();
Command export_command();
Command inspect_command();
Command formats_command();
Command sr_check_command();

/// `--json FILE`, which every subcommand with a result has.
Argument json_argument(std::optional<std::string>& destination);

}  // namespace fewbits::cli
