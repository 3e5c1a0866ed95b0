#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "fewbits/error.hpp"
#include "fewbits/format.hpp"

namespace fewbits {

using Shape = std::vector<std::size_t>;

/// The product of the extents. Throws Error if it does not fit a std::ptrdiff_t.
std::size_t element_count(const Shape& shape);

/// The compiler's own 16-bit floats, such as _Float16 and std::bfloat16_t. Before C++23 they count
/// as no kind of type, and each compiler has other names for them.
template <class T>
concept ShortFloat = !std::is_integral_v<T> && !std::is_class_v<T> && !std::is_union_v<T> &&
                     !std::is_enum_v<T> && !std::is_array_v<T> && sizeof(T) == 2;

template <class T>
concept Number = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || ShortFloat<T>;

/// What one element in memory is.
struct ElementType {
  enum class Kind : std::uint8_t {
    coded,  ///< A code of `format`, standing for its value. float32 and float16 are of this kind.
    float64,
    signed_integer,
    unsigned_integer,
  };

  Kind kind = Kind::coded;
  std::size_t bytes = 4;
  Format format{};

  static constexpr ElementType coded(Format format) {
    return {Kind::coded, static_cast<std::size_t>(format.code_bytes()), format};
  }
  /// The unsigned integer that `encode` writes for a format.
  static constexpr ElementType codes_of(Format format) {
    return {Kind::unsigned_integer, static_cast<std::size_t>(format.code_bytes())};
  }
  template <Number T>
  static constexpr ElementType of() {
    if constexpr (ShortFloat<T>) {
      constexpr std::uint16_t kHalfOne = 0x3C00;
      const bool half = std::bit_cast<std::uint16_t>(static_cast<T>(1.0F)) == kHalfOne;
      return coded(half ? Format::fp16() : Format::bf16());
    } else if constexpr (std::is_floating_point_v<T>) {
      return {sizeof(T) == 4 ? Kind::coded : Kind::float64, sizeof(T)};
    } else {
      return {std::is_signed_v<T> ? Kind::signed_integer : Kind::unsigned_integer, sizeof(T)};
    }
  }

  [[nodiscard]] constexpr bool is_integer() const {
    return kind == Kind::signed_integer || kind == Kind::unsigned_integer;
  }
  /// "fp32", "fp64", "e4m3fn", "uint8", ...
  [[nodiscard]] std::string to_string() const;

  constexpr bool operator==(const ElementType&) const = default;
};

/// Someone else's elements, in any layout and at any alignment. Use TensorView or MutableView.
template <class Byte>
struct BasicView {
  using Void = std::conditional_t<std::is_const_v<Byte>, const void, void>;

  Byte* data = nullptr;
  ElementType type;
  Shape shape{0};
  std::vector<std::ptrdiff_t> strides;  ///< In bytes, one per axis. Empty means C order.
  bool byte_swapped = false;

  BasicView() = default;
  BasicView(Void* first, ElementType element, Shape extents)
      : data(static_cast<Byte*>(first)), type(element), shape(std::move(extents)) {}

  /// A vector, array or span of numbers, in C order. Throws Error if the sizes differ.
  template <std::ranges::contiguous_range Range>
    requires Number<std::ranges::range_value_t<Range>>
  BasicView(Range&& range, Shape extents)
      : BasicView(std::ranges::data(range), ElementType::of<std::ranges::range_value_t<Range>>(),
                  std::move(extents)) {
    if (size() != std::ranges::size(range)) {
      throw Error("a shape of " + std::to_string(size()) + " elements was given for " +
                  std::to_string(std::ranges::size(range)) + " values");
    }
  }

  // NOLINTBEGIN(google-explicit-constructor): a view stands in for what it views.
  template <std::ranges::contiguous_range Range>
    requires Number<std::ranges::range_value_t<Range>>
  BasicView(Range&& range) : BasicView(range, Shape{std::ranges::size(range)}) {}

  template <class Other>
    requires(std::is_const_v<Byte> && !std::is_const_v<Other>)
  BasicView(const BasicView<Other>& other)
      : data(other.data),
        type(other.type),
        shape(other.shape),
        strides(other.strides),
        byte_swapped(other.byte_swapped) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] std::size_t rank() const { return shape.size(); }
  [[nodiscard]] std::size_t size() const { return element_count(shape); }

  /// Bytes from one index to the next along an axis. Throws Error if some axis lacks its stride.
  [[nodiscard]] std::ptrdiff_t stride(std::size_t axis) const {
    if (strides.size() == rank()) return strides[axis];
    if (!strides.empty()) {
      throw Error("a view of " + std::to_string(rank()) + " axes has " +
                  std::to_string(strides.size()) + " strides; give one per axis, or none");
    }
    std::size_t step = type.bytes;
    for (std::size_t inner = axis + 1; inner < rank(); ++inner) step *= shape[inner];
    return static_cast<std::ptrdiff_t>(step);
  }

  /// The same elements with the last two axes exchanged.
  [[nodiscard]] BasicView transposed() const {
    if (rank() < 2) return *this;
    BasicView result = *this;
    result.strides.resize(rank());
    for (std::size_t axis = 0; axis < rank(); ++axis) result.strides[axis] = stride(axis);
    std::swap(result.shape[rank() - 2], result.shape[rank() - 1]);
    std::swap(result.strides[rank() - 2], result.strides[rank() - 1]);
    return result;
  }
};

using TensorView = BasicView<const std::byte>;
using MutableView = BasicView<std::byte>;

/// A view that keeps its elements alive. Copies share them.
class Tensor : public MutableView {
 public:
  Tensor() = default;
  /// Uninitialised elements in C order.
  Tensor(ElementType element, Shape extents);
  /// Elements that live as long as `owner` does.
  Tensor(MutableView view, std::shared_ptr<void> owner)
      : MutableView(std::move(view)), owner_(std::move(owner)) {}

  /// A copy in C order and native byte order.
  static Tensor copy_of(const TensorView& source);

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): this one keeps the owner.
  [[nodiscard]] Tensor transposed() const { return {MutableView::transposed(), owner_}; }
  [[nodiscard]] const std::shared_ptr<void>& owner() const { return owner_; }

  /// Throws Error unless the elements are of type T, aligned, in C order and native byte order.
  template <class T>
  [[nodiscard]] std::span<T> values() const {
    require_dense(ElementType::of<std::remove_const_t<T>>());
    return {reinterpret_cast<T*>(data), size()};
  }

 private:
  void require_dense(const ElementType& wanted) const;

  std::shared_ptr<void> owner_;
};

}  // namespace fewbits
