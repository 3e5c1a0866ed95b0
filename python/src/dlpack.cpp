#include "dlpack.hpp"

#include <fmt/core.h>

#include <array>
#include <optional>
#include <utility>

namespace fewbits::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct DlpackOwner {
  nb::object companion;
  nb::ndarray<nb::ro> elements;
};

struct DlpackFormat {
  Code code;
  int bits;
  Format format;
};

const auto& dlpack_formats() {
  static const std::array<DlpackFormat, 11> formats{{
      {Code::Float, 16, Format::parse("fp16")},
      {Code::Float, 32, Format::parse("fp32")},
      {Code::Bfloat, 16, Format::parse("bf16")},
      {Code::Float8_E3M4, 8, Format::parse("float8_e3m4")},
      {Code::Float8_E4M3, 8, Format::parse("float8_e4m3")},
      {Code::Float8_E4M3B11FNUZ, 8, Format::parse("float8_e4m3b11fnuz")},
      {Code::Float8_E4M3FN, 8, Format::parse("float8_e4m3fn")},
      {Code::Float8_E4M3FNUZ, 8, Format::parse("float8_e4m3fnuz")},
      {Code::Float8_E5M2, 8, Format::parse("float8_e5m2")},
      {Code::Float8_E5M2FNUZ, 8, Format::parse("float8_e5m2fnuz")},
      {Code::Float8_E8M0FNU, 8, Format::parse("float8_e8m0fnu")},
  }};
  return formats;
}

std::optional<ElementType> type_in_dlpack(const nb::dlpack::dtype& dtype) {
  using enum ElementType::Kind;
  const auto code = static_cast<Code>(dtype.code);
  const std::size_t bytes = dtype.bits / 8;
  if (dtype.lanes != 1 || dtype.bits % 8 != 0 || bytes > sizeof(double)) return std::nullopt;
  if (code == Code::Int) return ElementType{signed_integer, bytes};
  if (code == Code::UInt || code == Code::Bool) return ElementType{unsigned_integer, bytes};
  if (code == Code::Float && bytes == sizeof(double)) return ElementType::of<double>();
  for (const DlpackFormat& known : dlpack_formats()) {
    if (known.code == code && known.bits == dtype.bits) {
      return ElementType::coded(known.format);
    }
  }
  return std::nullopt;
}

MutableView view_of(const nb::ndarray<nb::ro>& elements, const char* name) {
  const auto type = elements.is_valid() ? type_in_dlpack(elements.dtype()) : std::nullopt;
  if (!type) {
    throw nb::type_error(fmt::format("{} must hold real numbers of 8 to 64 bits", name).c_str());
  }
  MutableView view(const_cast<void*>(elements.data()), *type,
                   Shape(elements.shape_ptr(), elements.shape_ptr() + elements.ndim()));
  view.strides.assign(elements.stride_ptr(), elements.stride_ptr() + elements.ndim());
  for (std::ptrdiff_t& stride : view.strides) stride *= static_cast<std::ptrdiff_t>(type->bytes);
  return view;
}

}  // namespace

BorrowedCapsule::BorrowedCapsule(nb::handle capsule, const char* name) {
  const bool is_imported = nb::try_cast(capsule, elements_, false);
  if (!is_imported || elements_.device_type() != nb::device::cpu::value ||
      elements_.data() == nullptr) {
    throw nb::type_error(fmt::format("{} has no elements in the host's memory", name).c_str());
  }
  view = view_of(elements_, name);
}

Imported import_dlpack(nb::handle source, nb::handle companion, const char* name) {
  const auto release = [](DlpackOwner* owner) {
    const WithGil gil;
    delete owner;
  };
  const std::shared_ptr<DlpackOwner> owner(new DlpackOwner{nb::borrow(companion), {}}, release);
  auto& elements = owner->elements;
  nb::ndarray<> writable;
  const bool is_writable = nb::try_cast(source, writable, false);
  if (is_writable) elements = nb::ndarray<nb::ro>(writable);
  if (!is_writable) nb::try_cast(source, elements, false);
  return {{view_of(elements, name), owner},
          is_writable,
          static_cast<Code>(elements.dtype().code) == Code::Bool};
}

nb::object companion_of(const Tensor& tensor) {
  return static_cast<const DlpackOwner*>(tensor.owner().get())->companion;
}

}  // namespace fewbits::python
