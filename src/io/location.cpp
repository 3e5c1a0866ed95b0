#include <algorithm>
#include <array>
#include <climits>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "fewbits/io.hpp"
#include "io/open.hpp"

namespace fewbits {
namespace {

namespace fs = std::filesystem;

/// Each reading of the text as FILE or FILE:KEY, the longest FILE first.
std::vector<TensorLocation> readings(std::string_view text, const fs::path& folder) {
  std::vector<TensorLocation> result{{folder / text}};
  for (std::size_t colon = text.size(); colon-- > 1;) {
    if (text[colon] != ':') continue;
    result.push_back({folder / text.substr(0, colon), std::string(text.substr(colon + 1))});
  }
  return result;
}

}  // namespace

TensorLocation TensorLocation::parse(std::string_view text, const fs::path& folder) {
  if (text.empty()) detail::fail("a tensor's file name is empty");
  if (text.size() > PATH_MAX) {
    detail::fail("{} is past the limit of {} characters", detail::quote(text), PATH_MAX);
  }
  const std::vector<TensorLocation> literal = readings(text, folder);
  std::error_code ignored;
  for (const TensorLocation& location : literal) {
    if (fs::exists(location.path, ignored)) return location;
  }
  for (TensorLocation location : literal) {
    std::string path = location.path.string();
    std::ranges::replace(path, '\\', '/');
    location.path = path;
    if (fs::exists(location.path, ignored)) return location;
  }
  // Nothing exists, so take the reading whose "no such file" will make the most sense.
  constexpr std::array<std::string_view, 4> kKeyed{".safetensors", ".npz", ".json", ".gguf"};
  for (const TensorLocation& location : literal) {
    if (std::ranges::count(kKeyed, detail::ending_of(location.path)) > 0) return location;
  }
  return literal.front();
}

std::string TensorLocation::to_string() const {
  return key ? path.string() + ':' + *key : path.string();
}

}  // namespace fewbits
