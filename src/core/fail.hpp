#pragma once

#include "core/text.hpp"
#include "fewbits/error.hpp"

namespace fewbits::detail {

[[noreturn]] void throw_error(fmt::string_view message, fmt::format_args args);

/// Throws Error. Pass users' text through `quote` first.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> message, const Args&... args) {
  throw_error(message, fmt::make_format_args(args...));
}

}  // namespace fewbits::detail
