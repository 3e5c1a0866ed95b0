#pragma once

#include <string>
#include <vector>

namespace fewbits::cli {

/// Runs a whole command line, without the program's name, and returns the exit status.
int run(std::vector<std::string> arguments);

}  // namespace fewbits::cli
