#include "core/text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "core/sorting.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kLongestQuote = 200;
constexpr std::size_t kLongestSpelling = 1000;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j] ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, row[j] + 1, row[j + 1] + 1});
    }
  }
  return row.back();
}

std::string as_list(std::span<const std::string_view> names) {
  std::string list;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (i > 0) list += i + 1 == names.size() ? " or " : ", ";
    list += printable(names[i]);
  }
  return list;
}

template <class T, class... Base>
std::optional<T> read_whole(std::string_view text, Base... base) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const char* end = std::to_address(text.end());
  const auto result = std::from_chars(std::to_address(text.begin()), end, value, base...);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

std::optional<double> read_magnitude(std::string_view text) {
  if (text.starts_with("0x")) return read_whole<double>(text.substr(2), std::chars_format::hex);
  for (const std::string_view prefix : {"2^", "2**"}) {
    if (!text.starts_with(prefix)) continue;
    text.remove_prefix(prefix.size());
    if (text.starts_with('(') && text.ends_with(')')) text = text.substr(1, text.size() - 2);
    const auto power = read_whole<int>(text);
    return power ? std::optional(std::ldexp(1.0, *power)) : std::nullopt;
  }
  if (const std::size_t slash = text.find('/'); slash != std::string_view::npos) {
    const auto above = read_whole<double>(text.substr(0, slash));
    const auto below = read_whole<double>(text.substr(slash + 1));
    return above && below ? std::optional(*above / *below) : std::nullopt;
  }
  return read_whole<double>(text);
}

}  // namespace

std::string printable(std::string_view text) {
  // {fmt} escapes quotes and backslashes too, which are harmless and common in paths.
  const std::string escaped = fmt::format("{:?}", text);
  std::string result;
  for (std::size_t i = 1; i + 1 < escaped.size(); ++i) {
    if (escaped[i] == '\\' && (escaped[i + 1] == '\\' || escaped[i + 1] == '"')) ++i;
    result += escaped[i];
  }
  return result;
}

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string quote(std::string_view text) {
  return fmt::format("'{}{}'", printable(text.substr(0, kLongestQuote)),
                     text.size() > kLongestQuote ? "..." : "");
}

std::string normalised(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    if (letter == ' ' || (letter >= '\t' && letter <= '\r')) continue;
    result += letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return result;
}

bool same_name(std::string_view a, std::string_view b) {
  const auto bare = [](std::string_view name) {
    std::string letters = normalised(name);
    std::erase_if(letters, [](char letter) { return letter == '-' || letter == '_'; });
    return letters;
  };
  return a == b || bare(a) == bare(b);
}

std::string nearest_names(std::string_view text, std::span<const std::string_view> known) {
  constexpr std::size_t kShown = 3;
  const std::string wanted = normalised(text.substr(0, kLongestQuote));
  std::vector<std::pair<std::size_t, std::string_view>> ranked;
  ranked.reserve(known.size());
  for (const std::string_view name : known) {
    ranked.emplace_back(edit_distance(wanted, normalised(name.substr(0, kLongestQuote))), name);
  }
  sort_by(ranked, [](const auto& entry) { return entry.first; });
  std::vector<std::string_view> nearest(std::min(kShown, ranked.size()));
  for (std::size_t i = 0; i < nearest.size(); ++i) nearest[i] = ranked[i].second;
  return as_list(nearest);
}

void fail_unknown(std::string_view what, std::string_view text,
                  std::span<const std::string_view> known) {
  constexpr std::size_t kShortList = 10;
  if (known.empty()) fail("unknown {} {}; there are none", what, quote(text));
  if (known.size() <= kShortList) fail("unknown {} {}; use {}", what, quote(text), as_list(known));
  fail("unknown {} {}; did you mean {}?", what, quote(text), nearest_names(text, known));
}

std::int64_t parse_integer(std::string_view text, std::string_view what, std::int64_t least,
                           std::int64_t most) {
  const auto value = read_whole<std::int64_t>(normalised(text));
  if (!value || *value < least || *value > most) {
    fail("{} must be a whole number from {} to {}, not {}", what, least, most, quote(text));
  }
  return *value;
}

std::uint64_t parse_unsigned(std::string_view text, std::string_view what) {
  const std::string digits = normalised(text);
  const auto value = digits.starts_with("0x") ? read_whole<std::uint64_t>(digits.substr(2), 16)
                                              : read_whole<std::uint64_t>(digits);
  if (!value) fail("{} must be a whole number from 0 to 2^64 - 1, not {}", what, quote(text));
  return *value;
}

double parse_number(std::string_view text, std::string_view what) {
  const DefaultFloatFlags flags;
  const std::string spelled = normalised(text);
  const bool negative = spelled.starts_with('-');
  const bool has_sign = negative || spelled.starts_with('+');
  const auto magnitude = read_magnitude(std::string_view(spelled).substr(has_sign ? 1 : 0));
  if (!magnitude || (has_sign && std::signbit(*magnitude))) {
    fail("{} must be a number such as 0.25, 1/448 or 2^-2, not {}", what, quote(text));
  }
  return negative ? -*magnitude : *magnitude;
}

bool parse_switch(std::string_view text, std::string_view what) {
  constexpr Names<bool, 8> kSwitchNames{{{"on", true},
                                         {"off", false},
                                         {"true", true},
                                         {"false", false},
                                         {"yes", true},
                                         {"no", false},
                                         {"1", true},
                                         {"0", false}}};
  return parse_name(kSwitchNames, text, what);
}

Spelling split_spelling(std::string_view text, std::string_view what) {
  if (text.size() > kLongestSpelling) {
    fail("a {} may have at most {} characters, and {} has {}", what, kLongestSpelling, quote(text),
         text.size());
  }
  const std::string whole = normalised(text);
  std::size_t comma = whole.find(',');
  Spelling spelling{.head = whole.substr(0, comma), .settings = {}};
  while (comma != std::string::npos) {
    const std::size_t start = comma + 1;
    comma = whole.find(',', start);
    const std::string item = whole.substr(start, comma - start);
    if (item.empty()) continue;
    const std::size_t equals = item.find('=');
    if (equals == std::string::npos) {
      fail("in the {} {}, {} must have the form key=value", what, quote(text), quote(item));
    }
    std::string key = item.substr(0, equals);
    if (std::ranges::any_of(spelling.settings,
                            [&](const auto& seen) { return same_name(seen.first, key); })) {
      fail("the {} {} sets {} twice", what, quote(text), quote(key));
    }
    spelling.settings.emplace_back(std::move(key), item.substr(equals + 1));
  }
  return spelling;
}

}  // namespace fewbits::detail
