#pragma once

#include <memory>
#include <string>

#include "bindings.hpp"
#include "fewbits/number_type.hpp"

namespace fewbits::python {

struct NumberTypeName {
  static constexpr auto text = nb::detail::const_name("fewbits._types.NumberType");
};
using NumberTypeLike = Annotated<NumberTypeName>;

/// The spelling of a text, a Format, or a NumPy, ml_dtypes or PyTorch type. Raises TypeError,
/// naming the argument, for anything else.
std::string type_text(nb::handle object, const char* name);

/// `NumberType::parse` of `type_text`, quick for a text that was seen before.
NumberType number_type(nb::handle object, const char* name);

/// The same without a copy. The reference lasts until Python runs, or this is called again.
using SharedType = std::shared_ptr<const NumberType>;
const SharedType& shared_type(nb::handle object, const char* name);

/// The element type that a `dtype=` argument names.
ElementType float_type(const NumberTypeLike& dtype);

}  // namespace fewbits::python
