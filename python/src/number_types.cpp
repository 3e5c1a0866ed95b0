#include "number_types.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <map>

#include "format/names.hpp"

namespace fewbits::python {

std::string type_text(nb::handle object, const char* name) {
  if (nb::isinstance<Format>(object)) return nb::cast<const Format&>(object).to_string();
  return nb::cast<std::string>(call_interop("type_text", {object, nb::str(name)}));
}

NumberType number_type(nb::handle object, const char* name) {
  if (nb::isinstance<Format>(object)) return nb::cast<const Format&>(object);
  std::string_view text;
  if (!nb::try_cast(object, text)) return NumberType::parse(type_text(object, name));

  // Parsing costs more than a small cast. The GIL guards the table.
  constexpr std::size_t kMostRemembered = 256;
  static std::map<std::string, NumberType, std::less<>> seen;
  if (const auto found = seen.find(text); found != seen.end()) return found->second;
  if (seen.size() >= kMostRemembered) seen.clear();
  return seen.emplace(text, NumberType::parse(text)).first->second;
}

ElementType float_type(const NumberTypeLike& dtype) {
  std::string_view text;
  if (nb::try_cast(dtype.object, text) && text == "float32") return ElementType::of<float>();
  return detail::parse_float_type(type_text(dtype.object, "dtype"));
}

}  // namespace fewbits::python
