#pragma once

#include <fmt/format.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace fewbits::detail {

/// Users' text made safe for a terminal: control characters and invalid UTF-8 become escapes.
std::string printable(std::string_view text);

/// `printable`, in quotes and cut to a length that fits a message.
std::string quote(std::string_view text);

/// "1 row", "2 rows".
std::string counted(std::size_t count, std::string_view noun);

/// Each item in the form of `each`. fmt::join would compile all of fmt's writers again in each
/// file.
template <class Items>
std::string joined(const Items& items, std::string_view separator = ", ",
                   fmt::string_view each = "{}") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text.append(before).append(fmt::vformat(each, fmt::make_format_args(item)));
    before = separator;
  }
  return text;
}

/// Lower case, without white space. Spellings are compared in this form.
std::string normalised(std::string_view text);

/// The known names that are closest to `text`, as "a, b or c".
std::string nearest_names(std::string_view text, std::span<const std::string_view> known);

/// Throws "unknown WHAT 'text'; ..." with the nearest known names.
[[noreturn]] void fail_unknown(std::string_view what, std::string_view text,
                               std::span<const std::string_view> known);

/// Whether two names are the same but for letter case, spaces, hyphens and underscores.
bool same_name(std::string_view a, std::string_view b);

/// Spellings of an enumeration. The first one of a value is the one that we write.
template <class Value, std::size_t N>
using Names = std::array<std::pair<std::string_view, Value>, N>;

template <class Value, std::size_t N>
Value parse_name(const Names<Value, N>& names, std::string_view text, std::string_view what) {
  std::array<std::string_view, N> known;
  for (std::size_t i = 0; i < N; ++i) {
    if (same_name(names[i].first, text)) return names[i].second;
    known[i] = names[i].first;
  }
  fail_unknown(what, text, known);
}

template <class Value, std::size_t N>
constexpr std::string_view name_of(const Names<Value, N>& names, const Value& value) {
  for (const auto& [name, named] : names) {
    if (named == value) return name;
  }
  return {};
}

std::int64_t parse_integer(std::string_view text, std::string_view what, std::int64_t least,
                           std::int64_t most);
/// Decimal, or hexadecimal after "0x".
std::uint64_t parse_unsigned(std::string_view text, std::string_view what);
/// Decimal, hexadecimal ("0x1.8p3"), a power ("2^-2", "2**-2"), a ratio ("1/448"), inf or nan.
double parse_number(std::string_view text, std::string_view what);
/// on or off, true or false, yes or no, 1 or 0.
bool parse_switch(std::string_view text, std::string_view what);

/// "head,key=value,...", normalised. A key may stand only once.
struct Spelling {
  std::string head;
  std::vector<std::pair<std::string, std::string>> settings;
};
Spelling split_spelling(std::string_view text, std::string_view what);

}  // namespace fewbits::detail
