#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <random>
#include <vector>

#include "cuda/memory.hpp"
#include "fewbits/cast.hpp"
#include "fewbits/cuda.hpp"
#include "tensor/layout.hpp"

namespace fewbits::test {

inline constexpr ElementType kFloat = ElementType::of<float>();

inline Tensor on_gpu(const TensorView& host) { return detail::gpu::to_device({}, host); }
inline Tensor on_host(const TensorView& view) { return detail::gpu::to_host({}, view); }
inline Tensor new_on_gpu(const ElementType& type, const Shape& shape) {
  return detail::gpu::new_tensor({}, type, shape);
}

inline Tensor random_bits(const ElementType& type, const Shape& shape, std::uint64_t seed) {
  Tensor tensor(type, shape);
  std::mt19937_64 random(seed);
  const std::size_t bytes = detail::byte_count(type, shape);
  for (std::size_t i = 0; i < bytes; i += 8) {
    const std::uint64_t bits = random();
    std::memcpy(tensor.data + i, &bits, std::min<std::size_t>(8, bytes - i));
  }
  return tensor;
}

/// Normal values, each multiplied by a random power of two from 2^least to 2^most.
inline Tensor random_floats(const Shape& shape, std::uint64_t seed, int least = 0, int most = 0) {
  Tensor tensor(kFloat, shape);
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal;
  std::uniform_int_distribution<int> exponent(least, most);
  for (float& value : tensor.values<float>()) {
    const float unit = normal(random);
    value = std::ldexp(unit, exponent(random));
  }
  return tensor;
}

/// The values rounded to a format, as its elements.
inline Tensor stored_as(const Format& format, const TensorView& values) {
  Tensor codes(ElementType::coded(format), values.shape);
  encode(values, codes, format, {.overflow = Overflow::propagate});
  return codes;
}

/// Compares a tensor in device memory with one on the host.
inline testing::AssertionResult same_bits(const TensorView& device, const TensorView& host) {
  if (device.shape != host.shape || device.type != host.type) {
    return testing::AssertionFailure()
           << device.type.to_string() << detail::shape_text(device.shape) << " instead of "
           << host.type.to_string() << detail::shape_text(host.shape);
  }
  const Tensor got = on_host(device);
  const Tensor wanted = Tensor::copy_of(host);
  const std::size_t size = wanted.size();
  const std::size_t bytes = wanted.type.bytes;
  if (size == 0 || std::memcmp(got.data, wanted.data, size * bytes) == 0) {
    return testing::AssertionSuccess();
  }
  testing::AssertionResult failure = testing::AssertionFailure();
  std::size_t differences = 0;
  for (std::size_t i = 0; i < size; ++i) {
    std::uint64_t got_bits = 0;
    std::uint64_t wanted_bits = 0;
    std::memcpy(&got_bits, got.data + i * bytes, bytes);
    std::memcpy(&wanted_bits, wanted.data + i * bytes, bytes);
    if (got_bits != wanted_bits && differences++ < 4) {
      failure << (testing::Message() << detail::index_text(host.shape, i) << std::hex << " is 0x"
                                     << got_bits << " on the GPU, not 0x" << wanted_bits << "; ");
    }
  }
  return failure << differences << " of " << size << " differ";
}

}  // namespace fewbits::test
