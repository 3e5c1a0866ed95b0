#include "case/node.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kMostAxes = 32;

}  // namespace

void CaseNode::fail(std::string_view message) const { detail::fail("{}: {}", where, message); }

void CaseNode::fail_kind(std::string_view wanted) const {
  constexpr std::array<std::string_view, std::variant_size_v<Value>> kKinds{
      "a table",    "a list",           "a text",   "a boolean",
      "an integer", "a decimal number", "an array", "a function"};
  const char* subject = key.empty() ? "the case" : "";
  fail(fmt::format("{}{} must be {}, not {}", subject, key.empty() ? "" : quote(key), wanted,
                   kKinds.at(value.index())));
}

void CaseNode::rethrow(const Error& error, std::string_view context) const {
  const std::string message =
      fmt::format("{}: {}{}{}", where, context, context.empty() ? "" : ": ", error.what());
  if (const auto* file_error = dynamic_cast<const FileError*>(&error)) {
    const std::size_t appended = std::string_view(FileError("", file_error->code()).what()).size();
    throw FileError(message.substr(0, message.size() - appended), file_error->code());
  }
  throw Error(message);
}

const std::string& CaseNode::text() const {
  if (!is<std::string>()) fail_kind("a text in quotes");
  return std::get<std::string>(value);
}

bool CaseNode::flag() const {
  if (is<std::string>()) return locate([&] { return parse_switch(text(), key); });
  if (!is<bool>()) fail_kind("true or false");
  return std::get<bool>(value);
}

std::int64_t CaseNode::integer() const {
  if (!is<std::int64_t>()) fail_kind("an integer");
  return std::get<std::int64_t>(value);
}

double CaseNode::number() const {
  if (is<std::string>()) return locate([&] { return parse_number(text(), key); });
  if (is<std::int64_t>()) return static_cast<double>(integer());
  if (!is<double>()) fail_kind("a number");
  return std::get<double>(value);
}

Shape CaseNode::extents() const {
  if (!is<List>()) fail_kind("a list of integers such as [64, 128]");
  if (children.size() > kMostAxes) {
    fail(
        fmt::format("{} has {} axes, and the limit is {}", quote(key), children.size(), kMostAxes));
  }
  Shape shape;
  for (const CaseNode& item : children) {
    if (!item.is<std::int64_t>() || item.integer() <= 0) {
      item.fail(fmt::format("{} must hold positive integers only", quote(key)));
    }
    shape.push_back(static_cast<std::size_t>(item.integer()));
  }
  locate([&] { return element_count(shape); });
  return shape;
}

std::span<const CaseNode> CaseNode::list() const {
  if (!is<List>()) fail_kind("a list");
  return children;
}

std::span<const CaseNode> CaseNode::table() const {
  if (!is<Table>()) fail_kind("a table");
  return children;
}

void CaseNode::check_keys(const std::vector<std::string_view>& known, std::string_view what) const {
  for (const CaseNode& entry : table()) {
    const auto matches = [&](std::string_view name) { return same_name(name, entry.key); };
    if (std::ranges::none_of(known, matches)) {
      entry.fail(fmt::format("unknown key {} in {}; did you mean {}?", quote(entry.key), what,
                             nearest_names(entry.key, known)));
    }
    if (find(entry.key) != &entry) entry.fail(fmt::format("{} is given twice", quote(entry.key)));
  }
}

const CaseNode* CaseNode::find(std::string_view wanted) const {
  const auto found = std::ranges::find_if(
      children, [wanted](const CaseNode& entry) { return same_name(entry.key, wanted); });
  return found == children.end() ? nullptr : &*found;
}

const CaseNode& CaseNode::require(std::string_view wanted, std::string_view what) const {
  const CaseNode* found = find(wanted);
  if (found == nullptr) fail(fmt::format("{} has no '{}'", what, wanted));
  return *found;
}

}  // namespace fewbits::detail
