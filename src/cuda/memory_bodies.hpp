#pragma once

// Copies and checks. An item is a group, unless stated.

#include <cmath>
#include <cstdint>

#include "cuda/elements.hpp"

namespace fewbits::detail::gpu {

struct CopyBody {
  std::uint64_t size = 0;
  Elements from{};
  Elements to{};

  FEWBITS_PORTABLE void operator()(std::uint64_t number) const {
    to.store_group(number, size, from.load_group(number, size));
  }
};

/// An item is an element.
struct FillBody {
  Elements elements{};
  std::uint64_t bits = 0;

  FEWBITS_PORTABLE void operator()(std::uint64_t index) const { elements.store(index, bits); }
};

/// What a search looks for.
enum class Sought : std::uint8_t {
  nan,
  infinity,
  no_double_scale,  ///< Not positive and finite.
  no_float_scale,   ///< The same, after rounding to float32.
  not_one,
  stray_bits,  ///< Any of the bits in a mask.
};

struct SearchBody {
  std::uint64_t size = 0;
  Elements elements{};
  Sought sought = Sought::nan;
  std::uint64_t mask = 0;
  std::uint64_t* found = nullptr;

  [[nodiscard]] FEWBITS_PORTABLE bool matches(std::uint64_t bits) const {
    if (sought == Sought::stray_bits) return (bits & mask) != 0;
    const auto value = value_of<double>(elements.type, bits);
    if (sought == Sought::nan) return std::isnan(value);
    if (sought == Sought::infinity) return std::isinf(value);
    if (sought == Sought::not_one) return value != 1;
    const double scale = sought == Sought::no_float_scale ? static_cast<float>(value) : value;
    return !(scale > 0) || std::isinf(scale);
  }

  FEWBITS_PORTABLE void operator()(std::uint64_t number) const {
    const Group group = elements.load_group(number, size);
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kGroup; ++i) {
      if (matches(group[i])) raise_to(found, 1);
    }
  }
};

}  // namespace fewbits::detail::gpu
