#pragma once

#include <string_view>

#include "fewbits/tensor.hpp"

namespace fewbits::detail {

/// Two's complement codes may be given as the negative numbers that they are.
inline bool holds_signed_codes(const TensorView& codes, const Format& format) {
  return codes.type.kind == ElementType::Kind::signed_integer &&
         format.encoding() == Encoding::twos_complement;
}

/// Throws Error unless the view holds integers that are codes of `format`, or is of that format.
/// The message calls the view `what`.
void require_codes(const TensorView& codes, const Format& format, std::string_view what = "code");

/// Codes [first, first + count) of such a view, as `encode` writes them.
void load_codes(const TensorView& codes, const Format& format, std::size_t first, std::size_t count,
                void* out);

/// The view as codes of `format` if it holds integers of their width, as a dump of fp16 values in
/// uint16_t does, and otherwise as it is. Throws Error if such an integer is no code.
TensorView as_declared(TensorView view, const Format& format);

}  // namespace fewbits::detail
