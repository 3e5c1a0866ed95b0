#include <toml++/toml.h>

#include <algorithm>
#include <cctype>

#include "case/node.hpp"
#include "core/fail.hpp"
#include "core/sorting.hpp"
#include "core/text.hpp"

namespace fewbits::detail {
namespace {

// toml++ recurses once for each bracket and each part of a dotted key.
constexpr int kDeepestNesting = 8;
constexpr int kMostKeyParts = 16;

/// Refuses, before toml++ sees it, what would overflow its stack, and explains the slips for
/// which its own message would not help.
class Screen {
 public:
  Screen(std::string_view text, std::string_view name) : text_(text), name_(name) {}

  void run() {
    if (text_.find('\0') != std::string_view::npos) {
      refuse("this is not UTF-8 text; if it is a case file, save it as UTF-8");
    }
    if (text_.starts_with("\xEF\xBB\xBF")) at_ = 3;
    while (at_ < text_.size()) {
      const char next = text_[at_];
      if (next == '#') {
        at_ = std::min(text_.find('\n', at_), text_.size());
      } else if (next == '"' || next == '\'') {
        skip_string(next);
      } else {
        check_syntax(next);
        ++at_;
      }
    }
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const {
    fail("{}:{}: {}", name_, 1 + std::ranges::count(text_.substr(0, at_), '\n'), why);
  }

  void check_syntax(char next) {
    if (static_cast<unsigned char>(next) >= 0x80) {
      refuse(
          "only ASCII may stand outside quotes; use straight quotes and plain spaces, and put "
          "a name with accents in quotes");
    }
    if (next == '=' || next == ',' || next == '\n') key_parts_ = 1;
    if (next == '.' && ++key_parts_ > kMostKeyParts) {
      refuse(fmt::format("a key has more than {} parts", kMostKeyParts));
    }
    if (next == ']' || next == '}') depth_ = std::max(depth_ - 1, 0);
    if ((next == '[' || next == '{') && ++depth_ > kDeepestNesting) {
      refuse(fmt::format("brackets nest more than {} deep", kDeepestNesting));
    }
  }

  void skip_string(char mark) {
    const std::size_t marks = text_.substr(at_).starts_with(std::string(3, mark)) ? 3 : 1;
    const std::string end(marks, mark);
    for (at_ += marks; !text_.substr(at_).starts_with(end); ++at_) {
      if (at_ == text_.size() || (marks == 1 && text_[at_] == '\n')) {
        refuse("a text lacks its closing quote");
      }
      if (mark == '"' && text_[at_] == '\\') skip_escape();
    }
    at_ += marks;
    // A long string may end in quotes of its own.
    while (marks == 3 && at_ < text_.size() && text_[at_] == mark) ++at_;
  }

  // No name or path holds a control character, so "dump\new.bin" is a Windows path.
  void skip_escape() {
    const std::string_view escape = text_.substr(at_ + 1);
    if (escape.starts_with('\\') || escape.starts_with('"')) {
      ++at_;
      return;
    }
    const std::size_t digits = escape.starts_with('U') ? 8 : 4;
    const auto is_hex = [](unsigned char digit) { return std::isxdigit(digit) != 0; };
    if ((escape.starts_with('u') || escape.starts_with('U')) && escape.size() > digits &&
        std::ranges::all_of(escape.substr(1, digits), is_hex)) {
      return;
    }
    refuse(
        "between double quotes a backslash starts an escape; write the path with / or put it "
        "between single quotes");
  }

  std::string_view text_;
  std::string_view name_;
  std::size_t at_ = 0;
  int depth_ = 0;
  int key_parts_ = 1;
};

// NOLINTNEXTLINE(misc-no-recursion): Screen has bounded the depth.
CaseNode convert(const toml::node& source, std::string_view key, const std::string& name) {
  const auto line = std::max<toml::source_index>(source.source().begin.line, 1);
  CaseNode node{.key = std::string(key), .where = fmt::format("{}:{}", name, line)};
  if (const auto* table = source.as_table()) {
    // toml++ sorts by key, but the first error should be the first in the file.
    std::vector<std::pair<std::string_view, const toml::node*>> entries;
    for (const auto& [entry_key, entry] : *table) entries.emplace_back(entry_key.str(), &entry);
    sort_by(entries, [](const auto& entry) { return entry.second->source().begin.line; });
    for (const auto& [entry_key, entry] : entries) {
      node.children.push_back(convert(*entry, entry_key, name));
    }
  } else if (const auto* array = source.as_array()) {
    node.value = CaseNode::List{};
    for (const toml::node& item : *array) node.children.push_back(convert(item, key, name));
  } else if (const auto* text = source.as_string()) {
    node.value = text->get();
  } else if (const auto* flag = source.as_boolean()) {
    node.value = flag->get();
  } else if (const auto* integer = source.as_integer()) {
    node.value = integer->get();
  } else if (const auto* number = source.as_floating_point()) {
    node.value = number->get();
  } else {
    node.fail(fmt::format("{} reads as a date or time; put it in quotes", quote(key)));
  }
  return node;
}

}  // namespace

CaseNode parse_toml(std::string_view text, const std::string& name) {
  Screen(text, name).run();
  try {
    return convert(toml::parse(text), "", name);
  } catch (const toml::parse_error& error) {
    fail("{}:{}: this is not valid TOML: {}", name, error.source().begin.line,
         printable(error.description()));
  }
}

}  // namespace fewbits::detail
