#include "outputs.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "core/fail.hpp"
#include "core/output_file.hpp"
#include "io/writer.hpp"

namespace fewbits::cli {

void Outputs::declare_tensor(const std::string& label, const std::string& path) {
  detail::output_kind(path);
  declare(label, path);
}

void Outputs::declare_report(const std::string& label, const std::string& path) {
  // An option that has taken the next argument for its own value names a file that is never read.
  constexpr std::array<std::string_view, 9> kDataEndings{
      ".npy", ".npz", ".safetensors", ".bin", ".toml", ".index.json", ".gguf", ".pt", ".pth"};
  if (path == "-") {
    if (label != "--json") detail::fail("{} needs a file's name, not '-'", label);
    return declare(label, "/dev/stdout");
  }
  const std::string name = detail::normalised(path);
  if (std::ranges::any_of(kDataEndings, [&](auto ending) { return name.ends_with(ending); })) {
    detail::fail("{} writes a report, but {} is named like data; choose another name", label,
                 detail::quote(path));
  }
  declare(label, path);
}

void Outputs::declare(const std::string& label, const std::string& path) {
  detail::FileGuard::writes(path, label);
  if (detail::descriptor_named_by(path) == STDOUT_FILENO) {
    if (on_standard_output_) {
      detail::fail("{} and {} cannot both go to standard output", *on_standard_output_, label);
    }
    on_standard_output_ = label;
  } else if (std::error_code ignored; !std::filesystem::is_other(path, ignored)) {
    // Not for a pipe, whose reader would take this for the end.
    const detail::OutputFile never_committed(path);
  }
}

void Outputs::report(const detail::CommandReport& result,
                     const std::optional<std::string>& json) const {
  if (json) detail::write_file(*json == "-" ? "/dev/stdout" : *json, result.json);
  if (json != "-") std::fputs(result.text.c_str(), on_standard_output_ ? stderr : stdout);
}

}  // namespace fewbits::cli
