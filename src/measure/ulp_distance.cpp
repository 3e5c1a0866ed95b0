#include "measure/ulp_distance.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/parallel.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kUlpBlockElements = std::size_t{1} << 16;
constexpr std::ptrdiff_t kFewestToTell = 32;

/// Numbers a format's values ..., -1, 0, 1, ... in ascending order. A value between two of them
/// gets a fraction, and the numbering goes on past the largest.
class Ruler {
 public:
  explicit Ruler(const Format& format)
      : smallest_normal_(std::ldexp(1.0, format.min_exponent())),
        steps_per_binade_(std::ldexp(1.0, format.man())) {}

  [[nodiscard]] double position(double value) const {
    const double size = std::abs(value);
    const auto above =
        std::bit_cast<std::int64_t>(size) - std::bit_cast<std::int64_t>(smallest_normal_);
    const double binades =
        above < 0 ? size / smallest_normal_ : 1 + static_cast<double>(above) * 0x1p-52;
    return std::copysign(binades * steps_per_binade_, value);
  }

 private:
  double smallest_normal_;
  double steps_per_binade_;
};

struct UlpBlock {
  double max = 0;
  double sum = 0;
  std::array<std::size_t, 64> histogram{};
};

// Half a step is what a correctly rounded value may be off, so it counts as none.
std::size_t bin_of(double distance) {
  if (distance <= 0.5) return 0;
  const auto steps = static_cast<std::uint64_t>(std::ceil(distance - 0.5));
  return 1 + std::bit_width(steps - 1);
}

}  // namespace

template <class T>
Format narrowest_format(std::span<const T> values) {
  const DefaultFloatFlags flags;
  const auto tells = [](T value) { return value != 0 && std::isfinite(value); };
  if (std::ranges::count_if(values, tells) < kFewestToTell) return Format::fp32();
  for (const Format format :
       {Format::e4m3fn(), Format::e4m3fnuz(), Format::e5m2(), Format::bf16(), Format::fp16()}) {
    const auto holds = [ruler = Ruler(format), largest = format.max()](double value) {
      const double position = ruler.position(value);
      return !std::isfinite(value) ||
             (std::abs(value) <= largest && position == std::trunc(position));
    };
    bool holds_all = true;
    for (std::size_t first = 0; holds_all && first < values.size(); first += kUlpBlockElements) {
      check_interrupt();
      const std::size_t count = std::min(kUlpBlockElements, values.size() - first);
      holds_all = std::ranges::all_of(values.subspan(first, count), holds);
    }
    if (holds_all) return format;
  }
  return Format::fp32();
}

template <class T>
UlpDistance ulp_distance(std::span<const T> actual, std::span<const T> reference,
                         const Format& format) {
  const DefaultFloatFlags flags;
  const Ruler ruler(format);
  std::vector<UlpBlock> blocks(ceil_div(actual.size(), kUlpBlockElements));
  parallel_for(actual.size(), kUlpBlockElements, [&](std::size_t begin, std::size_t end) {
    for (std::size_t i = begin; i < end; ++i) {
      if (!std::isfinite(actual[i]) || !std::isfinite(reference[i])) continue;
      const double distance = std::abs(ruler.position(actual[i]) - ruler.position(reference[i]));
      UlpBlock& block = blocks[i / kUlpBlockElements];
      block.max = std::max(block.max, distance);
      block.sum += distance;
      ++block.histogram[bin_of(distance)];
    }
  });

  UlpBlock total;
  for (const UlpBlock& block : blocks) {
    total.max = std::max(total.max, block.max);
    total.sum += block.sum;
    std::ranges::transform(total.histogram, block.histogram, total.histogram.begin(), std::plus{});
  }
  const auto count = std::reduce(total.histogram.begin(), total.histogram.end());
  if (count == 0) return {.format = format};
  return {.format = format,
          .max = total.max,
          .mean = total.sum / static_cast<double>(count),
          .histogram = {total.histogram.begin(), total.histogram.begin() + bin_of(total.max) + 1}};
}

template Format narrowest_format(std::span<const float>);
template Format narrowest_format(std::span<const double>);
template UlpDistance ulp_distance(std::span<const float>, std::span<const float>, const Format&);
template UlpDistance ulp_distance(std::span<const double>, std::span<const double>, const Format&);

}  // namespace fewbits::detail
