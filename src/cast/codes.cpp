#include "cast/codes.hpp"

#include "cast/definition.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {

void require_codes(const TensorView& codes, const Format& format, std::string_view what) {
  if (!codes.type.is_integer() && codes.type != ElementType::coded(format) && codes.size() > 0) {
    fail("the {}s of {} must be integers, not {} values", what, format.to_string(),
         codes.type.to_string());
  }
  if (const auto found = find_wider_than(codes, format.bits())) {
    fail("the {} at {} is {}, but those of {} run from 0 to {}{}", what,
         index_text(codes.shape, found->position), found->value, format.to_string(),
         two_to_the(format.bits()) - 1,
         found->value < 0 ? "; view the codes as unsigned integers"
                          : (format.bits() < 8 ? "; unpack packed codes first" : ""));
  }
}

TensorView as_declared(TensorView view, const Format& format) {
  const ElementType coded = ElementType::coded(format);
  if (!view.type.is_integer() || view.type.bytes != coded.bytes) return view;
  view.type = coded;
  require_codes(view, format);
  return view;
}

}  // namespace fewbits::detail
