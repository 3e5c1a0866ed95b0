#include <fmt/format.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "bindings.hpp"
#include "format/names.hpp"
#include "number_types.hpp"

namespace fewbits::python {

void bind_format(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Format>(
      module, "Format",
      "The values of one element: floating point of at most 32 bits, integers or a table.")
      .def(
          "__init__",
          [](Format* self, int exp, int man, std::optional<int> bias, bool subnormals,
             std::string_view specials) {
            const auto kind =
                detail::parse_name(detail::kSpecialsNames, specials, "kind of specials");
            new (self) Format(exp, man, {.bias = bias, .subnormals = subnormals, .specials = kind});
          },
          "exp"_a, "man"_a, "bias"_a = nb::none(), nb::kw_only(), "subnormals"_a = true,
          "specials"_a = "ieee",
          "Make a format from its exponent and fraction bits.\n\n"
          "`specials` is ieee, fn, fnuz, p3109 or none.")
      .def_static(
          "parse",
          [](const NumberTypeLike& text) { return Format::parse(type_text(text.object, "text")); },
          "text"_a, "Read a name with optional overrides, such as 'e6m9,bias=31,specials=none'.")
      .def_prop_ro("exp", &Format::exp)
      .def_prop_ro("man", &Format::man)
      .def_prop_ro("bias", &Format::bias)
      .def_prop_ro("subnormals", &Format::subnormals)
      .def_prop_ro("specials",
                   [](const Format& format) {
                     return detail::name_of(detail::kSpecialsNames, format.specials());
                   })
      .def_prop_ro("bits", &Format::bits)
      .def_prop_ro("max", &Format::max, "The largest finite value.")
      .def_prop_ro("lowest", &Format::lowest, "The least finite value.")
      .def_prop_ro("smallest_normal", &Format::smallest_normal)
      .def_prop_ro("smallest_subnormal", &Format::smallest_subnormal,
                   "The smallest positive value; the smallest normal if there are no subnormals.")
      .def_prop_ro("eps", &Format::eps, "2 ** -man.")
      .def(
          "__eq__", [](const Format& a, const Format& b) { return a == b; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Format& format) { return nb::hash(nb::cast(format.to_string())); })
      .def("__str__", &Format::to_string)
      .def("__repr__",
           [](const Format& format) {
             return fmt::format("Format.parse('{}')", format.to_string());
           })
      .def("__getstate__", &Format::to_string)
      .def("__setstate__",
           [](Format& self, std::string_view text) { new (&self) Format(Format::parse(text)); });
}

}  // namespace fewbits::python
