#pragma once

#include <string>

namespace fewbits::detail {

/// A subcommand's result, for people and for programs.
struct CommandReport {
  std::string text;
  std::string json;
};

/// Of the JSON of mlp, sr-check, formats, cast and inspect. Keys may be added within a version.
inline constexpr int kCommandJsonVersion = 1;

}  // namespace fewbits::detail
