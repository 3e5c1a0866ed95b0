#pragma once

#include <string_view>

#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// Throws Error unless the view holds integers that are codes of `format`, or is of that format.
/// The message calls the view `what`.
void require_codes(const TensorView& codes, const Format& format, std::string_view what = "code");

/// The view as codes of `format` if it holds integers of their width, as a dump of fp16 values in
/// uint16_t does, and otherwise as it is. Throws Error if such an integer is no code.
TensorView as_declared(TensorView view, const Format& format);

}  // namespace fewbits::detail
