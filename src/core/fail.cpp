#include "core/fail.hpp"

namespace fewbits::detail {

void throw_error(fmt::string_view message, fmt::format_args args) {
  throw Error(fmt::vformat(message, args));
}

}  // namespace fewbits::detail
