#pragma once

#include <filesystem>
#include <string_view>

namespace fewbits::detail {

/// Throws Error unless this process may take so many more bytes, by the machine's memory, its
/// control group and its resource limits. Past the first two it would be killed without a word.
void require_memory(double bytes, std::string_view what);

/// The lowest limit of the process's control groups and their parents, or infinity.
double control_group_limit(const std::filesystem::path& root = "/");

}  // namespace fewbits::detail
