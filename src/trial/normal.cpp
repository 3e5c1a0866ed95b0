#include "trial/normal.hpp"

#include <array>
#include <cmath>
#include <numbers>

#include "cast/draws/philox.hpp"
#include "core/parallel.hpp"

namespace fewbits::detail {
namespace {

// The system's log may differ in its last bit between machines. This is 2 atanh((m - 1) / (m + 1)).
double logarithm(double x) {
  constexpr int kLastPower = 19;
  int exponent = 0;
  double m = std::frexp(x, &exponent);
  if (m < std::numbers::sqrt2 / 2) {
    m *= 2;
    --exponent;
  }
  const double z = (m - 1) / (m + 1);
  double series = 0;
  for (int power = kLastPower; power > 0; power -= 2) series = series * (z * z) + 1.0 / power;
  return 2 * z * series + exponent * std::numbers::ln2;
}

// Marsaglia's polar method. A counter holds the stream, the attempt and the pair's number.
std::array<double, 2> normal_pair(std::uint64_t seed, std::uint64_t stream, std::uint64_t pair) {
  for (std::uint64_t attempt = 0;; ++attempt) {
    const auto words = philox(seed, stream << 56 | attempt << 48 | pair);
    for (std::size_t i = 0; i < words.size(); i += 2) {
      const double u = (words[i] + 0.5) * 0x1p-31 - 1;
      const double v = (words[i + 1] + 0.5) * 0x1p-31 - 1;
      const double square = u * u + v * v;
      if (square >= 1) continue;
      const double factor = std::sqrt(-2 * logarithm(square) / square);
      return {u * factor, v * factor};
    }
  }
}

}  // namespace

Tensor normal_tensor(const Shape& shape, double variance, std::uint64_t seed, std::uint8_t stream) {
  constexpr std::size_t kGrain = 1 << 14;
  Tensor tensor(ElementType::of<float>(), shape);
  const auto values = tensor.values<float>();
  parallel_for(values.size(), kGrain, [&](std::size_t begin, std::size_t end) {
    const double deviation = std::sqrt(variance);
    for (std::size_t i = begin; i < end; i += 2) {
      const auto pair = normal_pair(seed, stream, i / 2);
      values[i] = static_cast<float>(pair[0] * deviation);
      if (i + 1 < end) values[i + 1] = static_cast<float>(pair[1] * deviation);
    }
  });
  return tensor;
}

}  // namespace fewbits::detail
