#pragma once

#include <nanobind/nanobind.h>

#include "gil.hpp"

namespace fewbits::python {

namespace nb = nanobind;

void bind_format(nb::module_& module);
void bind_cast(nb::module_& module);
void bind_quantized(nb::module_& module);
void bind_activation(nb::module_& module);
void bind_matmul(nb::module_& module);
void bind_files(nb::module_& module);
void bind_diagnosis(nb::module_& module);
void bind_shards(nb::module_& module);

/// Any Python object, which signatures and stubs show as `Name::text`. The bound function converts
/// it, so that a wrong argument gets a message about that argument.
template <class Name>
struct Annotated {
  nb::object object;

  [[nodiscard]] bool is_none() const { return object.is_none(); }
};

}  // namespace fewbits::python

template <class Text>
struct nanobind::detail::type_caster<fewbits::python::Annotated<Text>> {
  NB_TYPE_CASTER(fewbits::python::Annotated<Text>, Text::text)

  NB_INLINE bool from_python(handle source, uint32_t /*flags*/,
                             cleanup_list* /*cleanup*/) noexcept {
    value.object = borrow(source);
    return true;
  }
  static handle from_cpp(const Value& source, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return source.object.inc_ref();
  }
};
