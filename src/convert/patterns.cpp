#include "convert/patterns.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "core/fail.hpp"

namespace fewbits::detail {
namespace {

bool matches(const std::string& pattern, const std::string& name) {
  for (std::string prefix = name;; prefix.resize(prefix.rfind('.'))) {
    if (pattern == prefix || ::fnmatch(pattern.c_str(), prefix.c_str(), 0) == 0) return true;
    if (prefix.find('.') == std::string::npos) return false;
  }
}

void check(const std::string& pattern, const TensorFile& file) {
  std::vector<std::string_view> names;
  bool matches_a_part = false;
  for (const FileTensor& tensor : file.tensors) {
    if (matches(pattern, tensor.name)) return;
    matches_a_part = matches_a_part || matches('*' + pattern + '*', tensor.name);
    names.push_back(tensor.name);
  }
  if (!file.has_keys) fail("the pattern {} has no names to match; leave it out", quote(pattern));
  if (matches_a_part) {
    fail("the pattern {} matches no whole name or module; try {}", quote(pattern),
         quote('*' + pattern + '*'));
  }
  fail("the pattern {} matches no tensor; the nearest names are {}", quote(pattern),
       nearest_names(pattern, names));
}

}  // namespace

bool NamePatterns::chooses(const std::string& name) const {
  const auto matched = [&](const std::string& pattern) { return matches(pattern, name); };
  return (only.empty() || std::ranges::any_of(only, matched)) &&
         std::ranges::none_of(skip, matched);
}

void NamePatterns::check_against(const TensorFile& file) const {
  for (const std::string& pattern : only) check(pattern, file);
  for (const std::string& pattern : skip) check(pattern, file);
}

}  // namespace fewbits::detail
