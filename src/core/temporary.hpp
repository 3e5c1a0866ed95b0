#pragma once

#include <filesystem>

// The files and folders in which an output waits until it is whole.
namespace fewbits::detail {

/// An unused name in `folder`, which is removed if a signal ends the program.
std::filesystem::path temporary_in(const std::filesystem::path& folder);

/// The same treatment for a file inside a temporary folder.
void remove_on_signals(const std::filesystem::path& path);

/// For a program, not for a library: signals that end the process remove the temporaries first, and
/// a limit on file size gives an error instead of a signal.
void remove_temporaries_on_signals();

}  // namespace fewbits::detail
