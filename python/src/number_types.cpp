#include "number_types.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <map>

#include "format/names.hpp"
#include "memo.hpp"

namespace fewbits::python {

std::string type_text(nb::handle object, const char* name) {
  if (nb::isinstance<Format>(object)) return nb::cast<const Format&>(object).to_string();
  if (std::string text; nb::try_cast(object, text)) return text;
  return nb::cast<std::string>(call_interop("type_text", {object, nb::str(name)}));
}

namespace {

SharedType shared(NumberType type) { return std::make_shared<NumberType>(std::move(type)); }

SharedType parsed_type(nb::handle object, const char* name) {
  if (nb::isinstance<Format>(object)) return shared(nb::cast<const Format&>(object));
  std::string_view text;
  if (!nb::try_cast(object, text)) return shared(NumberType::parse(type_text(object, name)));

  // For a text that is made anew for each call. The GIL guards the table.
  constexpr std::size_t kMostRemembered = 256;
  static std::map<std::string, SharedType, std::less<>> seen;
  if (const auto found = seen.find(text); found != seen.end()) return found->second;
  if (seen.size() >= kMostRemembered) seen.clear();
  return seen.emplace(text, shared(NumberType::parse(text))).first->second;
}

// Parsing costs more than a small cast.
Memo<SharedType> number_types;
Memo<ElementType> float_types;

}  // namespace

[[gnu::noinline]] const SharedType& shared_type(nb::handle object, const char* name) {
  if (const SharedType* known = number_types.find(object)) return *known;
  return number_types.remember(object, parsed_type(object, name));
}

NumberType number_type(nb::handle object, const char* name) { return *shared_type(object, name); }

ElementType float_type(const NumberTypeLike& dtype) {
  if (const ElementType* known = float_types.find(dtype.object)) return *known;
  return float_types.remember(dtype.object,
                              detail::parse_float_type(type_text(dtype.object, "dtype")));
}

}  // namespace fewbits::python
