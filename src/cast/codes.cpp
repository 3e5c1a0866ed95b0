#include "cast/codes.hpp"

#include "cast/kernels.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {

void require_codes(const TensorView& codes, const Format& format, std::string_view what) {
  if (!codes.type.is_integer() && codes.type != ElementType::coded(format) && codes.size() > 0) {
    fail("the {}s of {} must be integers, not {} values", what, format.to_string(),
         codes.type.to_string());
  }
  if (holds_signed_codes(codes, format)) {
    const double half = two_to_the(format.bits() - 1);
    const auto outside = [&](double code) { return code < -half || code >= 2 * half; };
    if (static_cast<std::size_t>(format.bits()) == 8 * codes.type.bytes) return;
    if (const auto found = find_first(codes, outside)) {
      fail("the {} at {} is {}, but those of {} run from {} to {}", what,
           index_text(codes.shape, found->position), found->value, format.to_string(), -half,
           half - 1);
    }
  } else if (const auto found = find_wider_than(codes, format.bits())) {
    fail("the {} at {} is {}, but those of {} run from 0 to {}{}", what,
         index_text(codes.shape, found->position), found->value, format.to_string(),
         two_to_the(format.bits()) - 1,
         found->value < 0 ? "; view the codes as unsigned integers"
                          : (format.bits() < 8 ? "; unpack packed codes first" : ""));
  }
}

void load_codes(const TensorView& codes, const Format& format, std::size_t first, std::size_t count,
                void* out) {
  load_low_bits(codes, first, count, format.code_bytes(), out);
  if (!holds_signed_codes(codes, format)) return;
  with_code_type(format, [&]<class Code>(Code) {
    for (Code& code : std::span(static_cast<Code*>(out), count)) code &= code_mask(format);
  });
}

TensorView as_declared(TensorView view, const Format& format) {
  const ElementType coded = ElementType::coded(format);
  if (!view.type.is_integer() || view.type.bytes != coded.bytes) return view;
  if (!holds_signed_codes(view, format)) view.type = coded;
  require_codes(view, format);
  view.type = coded;
  return view;
}

}  // namespace fewbits::detail
