#pragma once

#include <utility>

#include "core/text.hpp"
#include "fewbits/error.hpp"

namespace fewbits::detail {

/// Throws Error. Pass users' text through `quote` first.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace fewbits::detail
