#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <random>
#include <vector>

#include "core/isa.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits::test::products {

using Bits = std::vector<std::uint32_t>;

struct Size {
  std::size_t m, k, n;
};

// Magnitudes spread over 2^low to 2^high, with some zeros.
inline std::vector<float> random_values(std::size_t count, int low, int high, std::uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<float> values(count);
  for (float& value : values) {
    const auto significand = static_cast<float>(static_cast<std::int32_t>(random())) * 0x1p-31F;
    const int exponent = low + static_cast<int>(random() % (high - low + 1));
    value = std::ldexp(significand, exponent) * (random() % 16 == 0 ? 0.0F : 1.0F);
  }
  return values;
}

inline Bits bits_of(const Tensor& tensor) {
  const auto* first = reinterpret_cast<const std::uint32_t*>(tensor.data);
  return {first, first + tensor.size()};
}

inline Bits by_definition(const std::function<Tensor()>& product) {
  const detail::Isa before = detail::active_isa();
  detail::set_active_isa(detail::Isa::scalar);
  const Tensor result = product();
  detail::set_active_isa(before);
  return bits_of(result);
}

}  // namespace fewbits::test::products
