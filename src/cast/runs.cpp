#include "cast/runs.hpp"

#include <cstdint>
#include <type_traits>

#include "cast/caster.hpp"
#include "core/fail.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Kind = ElementType::Kind;

template <class Visit>
void with_unsigned_type(std::size_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    case 8: return visit(std::uint64_t{});
    default: fail("an element must have 1, 2, 4 or 8 bytes, not {}", bytes);
  }
}

/// Calls `visit(elements, done, length)` on plain pieces of a run, with the bits as they are.
template <class Element, class Visit>
void for_each_piece(const TensorView& view, std::size_t first, std::size_t count,
                    const Visit& visit) {
  if (is_dense(view)) return visit(reinterpret_cast<const Element*>(view.data) + first, 0, count);
  alignas(64) std::array<Element, kRunLength> buffer;
  for (std::size_t done = 0; done < count; done += kRunLength) {
    const std::size_t length = std::min(kRunLength, count - done);
    gather(view, first + done, length, buffer.data());
    visit(buffer.data(), done, length);
  }
}

template <class To, class From>
To converted(From value) {
  if constexpr (std::is_same_v<To, double> && std::is_integral_v<From> && sizeof(From) == 8) {
    const auto bits = static_cast<std::uint64_t>(value);
    return std::cmp_less(value, 0) ? -rounded_to_odd(-bits) : rounded_to_odd(bits);
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To>
void load_converted(const TensorView& view, std::size_t first, std::size_t count, To* out) {
  for_each_piece<From>(view, first, count,
                       [&](const From* elements, std::size_t done, std::size_t length) {
                         std::transform(elements, elements + length, out + done,
                                        [](From value) { return converted<To>(value); });
                       });
}

template <class T>
void load(const TensorView& view, std::size_t first, std::size_t count, T* out) {
  const ElementType& type = view.type;
  if (type == ElementType::of<T>()) return gather(view, first, count, out);
  if (type == ElementType::of<float>()) return load_converted<float>(view, first, count, out);
  if (type == ElementType::of<double>()) return load_converted<double>(view, first, count, out);
  with_unsigned_type(type.bytes, [&]<class Bits>(Bits) {
    if (type.kind == Kind::unsigned_integer) return load_converted<Bits>(view, first, count, out);
    if (type.kind == Kind::signed_integer) {
      return load_converted<std::make_signed_t<Bits>>(view, first, count, out);
    }
    for_each_piece<Bits>(view, first, count,
                         [&](const Bits* codes, std::size_t done, std::size_t length) {
                           decode_codes(type.format, codes, length, out + done);
                         });
  });
}

template <class T>
void store(const T* values, std::size_t first, std::size_t count, const MutableView& view) {
  const ElementType& type = view.type;
  if (type == ElementType::of<T>()) return scatter(values, first, count, view);
  if (type.is_integer()) fail("out must hold floating-point numbers, not {}", type.to_string());
  const Caster caster = caster_for_results(type.format);
  const bool dense = is_dense(view);
  alignas(64) std::array<double, kRunLength> buffer;
  for (std::size_t done = 0; done < count; done += kRunLength) {
    const std::size_t length = std::min(kRunLength, count - done);
    void* plain = dense ? static_cast<void*>(view.data + (first + done) * type.bytes) : &buffer;
    if (type.kind == Kind::float64) {
      std::copy_n(values + done, length, static_cast<double*>(plain));
    } else if (!caster.encode(values + done, length, plain)) {
      fail("a result is NaN, which {} cannot hold; use another type for out", type.to_string());
    }
    if (!dense) scatter(plain, first + done, length, view);
  }
}

}  // namespace

void load_floats(const TensorView& view, std::size_t first, std::size_t count, float* out) {
  load(view, first, count, out);
}

void load_doubles(const TensorView& view, std::size_t first, std::size_t count, double* out) {
  load(view, first, count, out);
}

template <std::floating_point T>
const T* read_run(const TensorView& view, std::size_t first, std::size_t count, T* buffer) {
  if (view.type == ElementType::of<T>() && is_dense(view)) {
    return reinterpret_cast<const T*>(view.data) + first;
  }
  load(view, first, count, buffer);
  return buffer;
}

template const float* read_run(const TensorView&, std::size_t, std::size_t, float*);
template const double* read_run(const TensorView&, std::size_t, std::size_t, double*);

void load_low_bits(const TensorView& view, std::size_t first, std::size_t count, std::size_t bytes,
                   void* out) {
  if (view.type.bytes == bytes) return gather(view, first, count, out);
  with_unsigned_type(view.type.bytes, [&]<class From>(From) {
    with_unsigned_type(bytes, [&]<class To>(To) {
      if (sizeof(From) < sizeof(To) && view.type.kind == Kind::signed_integer) {
        return load_converted<std::make_signed_t<From>>(view, first, count, static_cast<To*>(out));
      }
      load_converted<From>(view, first, count, static_cast<To*>(out));
    });
  });
}

void store_floats(const float* values, std::size_t first, std::size_t count,
                  const MutableView& view) {
  store(values, first, count, view);
}

void store_doubles(const double* values, std::size_t first, std::size_t count,
                   const MutableView& view) {
  store(values, first, count, view);
}

std::optional<Found> find_wider_than(const TensorView& view, int bits) {
  const bool is_signed = view.type.kind == Kind::signed_integer;
  const int own_bits = 8 * static_cast<int>(view.type.bytes);
  const int allowed = std::min(bits, own_bits - (is_signed ? 1 : 0));
  if (allowed == own_bits) return std::nullopt;

  std::uint64_t seen = 0;
  with_unsigned_type(view.type.bytes, [&]<class Bits>(Bits) {
    for_each_piece<Bits>(view, 0, view.size(),
                         [&](const Bits* elements, std::size_t /*done*/, std::size_t length) {
                           Bits any = 0;
                           for (std::size_t i = 0; i < length; ++i) any |= elements[i];
                           seen |= any;
                         });
  });
  if (seen >> allowed == 0) return std::nullopt;
  TensorView integers = view;
  if (!is_signed) integers.type = {Kind::unsigned_integer, view.type.bytes};
  return find_first(integers, [&](double value) { return value < 0 || value >= two_to_the(bits); });
}

}  // namespace fewbits::detail
