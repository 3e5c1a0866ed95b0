#include "cast/runs.hpp"

#include <cstdint>
#include <cstring>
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

/// Goes through a run in plain pieces, with the bits as they are.
class Pieces {
 public:
  Pieces(const TensorView& view, std::size_t first, std::size_t count)
      : view_(view), first_(first), count_(count), dense_(is_dense(view)) {}

  /// Moves on to the next piece, if there is one.
  bool next() {
    done += length;
    length = dense_ ? count_ - done : std::min(kRunLength, count_ - done);
    data = dense_ ? view_.data + first_ * view_.type.bytes : buffer_.data();
    if (!dense_) gather(view_, first_ + done, length, buffer_.data());
    return length > 0;
  }

  const std::byte* data = nullptr;
  std::size_t done = 0;  ///< Elements before this piece.
  std::size_t length = 0;

 private:
  const TensorView& view_;
  std::size_t first_;
  std::size_t count_;
  bool dense_;
  alignas(64) std::array<std::byte, kRunLength * sizeof(double)> buffer_;
};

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
void convert(const Pieces& piece, To* out) {
  const auto* elements = reinterpret_cast<const From*>(piece.data);
  std::transform(elements, elements + piece.length, out + piece.done,
                 [](From value) { return converted<To>(value); });
}

/// Signed integers keep their sign as far as To has more bits.
template <class To>
void convert_integers(const ElementType& type, const Pieces& piece, To* out) {
  with_unsigned_type(type.bytes, [&]<class Bits>(Bits) {
    if constexpr (std::is_floating_point_v<To> || sizeof(Bits) < sizeof(To)) {
      if (type.kind == Kind::signed_integer) return convert<std::make_signed_t<Bits>>(piece, out);
    }
    convert<Bits>(piece, out);
  });
}

template <class T>
void load(const TensorView& view, std::size_t first, std::size_t count, T* out) {
  using Other = std::conditional_t<std::is_same_v<T, float>, double, float>;
  const ElementType& type = view.type;
  if (type == ElementType::of<T>()) return gather(view, first, count, out);
  for (Pieces piece(view, first, count); piece.next();) {
    if (type == ElementType::of<Other>()) {
      convert<Other>(piece, out);
    } else if (type.is_integer()) {
      convert_integers(type, piece, out);
    } else {
      decode_codes(type.format, piece.data, piece.length, out + piece.done);
    }
  }
}

/// The bits that are set in any element.
std::uint64_t bits_in_use(const TensorView& view) {
  std::array<std::uint64_t, 8> seen{};
  std::uint64_t all = 0;
  for (Pieces piece(view, 0, view.size()); piece.next();) {
    const std::byte* from = piece.data;
    std::size_t left = piece.length * view.type.bytes;
    for (; left >= sizeof(seen); left -= sizeof(seen)) {
      for (std::uint64_t& bits : seen) {
        std::uint64_t word = 0;
        std::memcpy(&word, from, sizeof(word));
        bits |= word;
        from += sizeof(word);
      }
    }
    for (std::size_t i = 0; i < left; ++i)
      all |= std::to_integer<std::uint64_t>(from[i]) << i % 8 * 8;
  }
  for (const std::uint64_t word : seen) all |= word;
  for (std::size_t bits = 32; bits >= 8 * view.type.bytes; bits /= 2) {
    all = (all >> bits) | (all % (std::uint64_t{1} << bits));
  }
  return all;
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
  for (Pieces piece(view, first, count); piece.next();) {
    if (bytes == 1) convert_integers(view.type, piece, static_cast<std::uint8_t*>(out));
    if (bytes == 2) convert_integers(view.type, piece, static_cast<std::uint16_t*>(out));
    if (bytes == 4) convert_integers(view.type, piece, static_cast<std::uint32_t*>(out));
  }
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
  if (allowed == own_bits || bits_in_use(view) >> allowed == 0) return std::nullopt;
  TensorView integers = view;
  if (!is_signed) integers.type = {Kind::unsigned_integer, view.type.bytes};
  return find_first(integers, [&](double value) { return value < 0 || value >= two_to_the(bits); });
}

}  // namespace fewbits::detail
