#include "quant/histogram.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>

#include "cast/definition.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr int kFloatFraction = 23;
constexpr int kDoubleFraction = 52;

// A tally has the count in its top bits. Below is the sum of how many places the magnitudes lie
// above the bin's lower edge.
constexpr int kOffsetBits = 43;
constexpr std::size_t kTalliedAtOnce = std::size_t{1} << 20;

/// The binades up to a point, with all below the knee as one, and the last in part.
double binades_up_to(double point, double knee) {
  if (point < knee) return point / knee;
  const auto steps = std::bit_cast<std::int64_t>(point) - std::bit_cast<std::int64_t>(knee);
  return 1 + static_cast<double>(steps) * two_to_the(-kDoubleFraction);
}

}  // namespace

int MagnitudeHistogram::Layout::bits() const {
  return std::ilogb(static_cast<double>(most_bins) / (two_sides ? 2 : 1) /
                    binades_up_to(largest, knee));
}

MagnitudeHistogram::MagnitudeHistogram(const ElementRange& range, const Layout& layout)
    : knee_(layout.knee),
      bin_bits_(layout.bits()),
      sides_(layout.two_sides ? 2 : 1),
      bins_(static_cast<std::size_t>(binades_up_to(layout.largest, knee_) * (1 << bin_bits_)) + 3),
      // As many as 32 bits hold, and as a float converts to.
      place_bits_(std::min(30, 32 - static_cast<int>(std::bit_width(sides_ * bins_ >> bin_bits_)))),
      least_step_(knee_ * two_to_the(-place_bits_)),
      rounding_(0x1p-53 *
                static_cast<double>(bins_ + ceil_div(range.count, kRunLength) + kRunLength)),
      totals_(sides_ * bins_) {
  std::mutex mutex;
  bool is_first = true;
  parallel_for(range.count, kTalliedAtOnce, [&](std::size_t begin, std::size_t end) {
    const Buffer<std::uint64_t> tallies(totals_.size());
    for (; begin < end; begin += kTalliedAtOnce) {
      tally({range.values, range.first + begin, std::min(kTalliedAtOnce, end - begin)},
            tallies.data());
      const std::scoped_lock lock(mutex);
      add(tallies.data(), std::exchange(is_first, false));
    }
  });
}

double MagnitudeHistogram::lower_edge(std::size_t bin) const {
  const auto above_knee = static_cast<std::int64_t>(bin) - (1 << bin_bits_);
  if (above_knee < 0) return static_cast<int>(bin) * two_to_the(-bin_bits_) * knee_;
  return std::bit_cast<double>(std::bit_cast<std::int64_t>(knee_) +
                               (above_knee << (kDoubleFraction - bin_bits_)));
}

void MagnitudeHistogram::tally(const ElementRange& range, std::uint64_t* tallies) const {
  constexpr std::int32_t kInfinity = 0x7F800000;
  std::fill_n(tallies, totals_.size(), 0);
  const auto knee = static_cast<float>(knee_);
  const int shift = place_bits_ - bin_bits_;
  const int to_places = place_bits_ - kFloatFraction;
  // Less the bits of a power of two, those of 2^place_bits over it.
  const std::uint32_t inverter = static_cast<std::uint32_t>(2 * 127 + place_bits_)
                                 << kFloatFraction;
  const auto other_side = static_cast<std::uint32_t>((sides_ - 1) * bins_ << shift);
  const std::uint64_t in_bin = (1 << shift) - 1;
  alignas(64) std::array<float, kRunLength> buffer;
  alignas(64) std::array<std::uint32_t, kRunLength> places;
  for (std::size_t done = 0; done < range.count; done += kRunLength) {
    const std::span<const float> run = padded_run(range, done, buffer.data());
    // Apart, since this loop can use vectors and the next cannot.
    for (std::size_t i = 0; i < run.size(); ++i) {
      const auto bits = std::bit_cast<std::int32_t>(run[i]);
      const std::int32_t magnitude =
          bits & INT32_MAX & -std::int32_t{(bits & INT32_MAX) < kInfinity};
      const auto binade = static_cast<std::uint32_t>(
          std::max(magnitude & kInfinity, std::bit_cast<std::int32_t>(knee)));
      const float in_binade =
          std::bit_cast<float>(magnitude) * std::bit_cast<float>(inverter - binade);
      places[i] = static_cast<std::int32_t>(in_binade) +
                  ((binade - std::bit_cast<std::uint32_t>(knee)) << to_places) +
                  (bits >> 31 & other_side);
    }
    for (std::size_t i = 0; i < run.size(); i += 4) {
      for (std::size_t k = i; k < i + 4; ++k) {
        tallies[places[k] >> shift] += std::uint64_t{1} << kOffsetBits | (places[k] & in_bin);
      }
    }
  }
}

/// Summed from the top, so that each total is precise beside the magnitudes that it holds.
void MagnitudeHistogram::add(const std::uint64_t* tallies, bool is_first) {
  const double to_step = two_to_the(bin_bits_ - place_bits_);
  for (std::size_t side = 0; side < sides_; ++side) {
    Totals above{0, 0};
    double upper = lower_edge(bins_);
    for (std::size_t bin = bins_, at = (side + 1) * bins_; at--, bin-- > 0;) {
      const double lower = lower_edge(bin);
      const auto count = static_cast<double>(static_cast<std::int64_t>(tallies[at] >> kOffsetBits));
      const auto steps = static_cast<std::int64_t>(tallies[at] % (std::uint64_t{1} << kOffsetBits));
      above.count += count;
      above.sum += count * lower + static_cast<double>(steps) * ((upper - lower) * to_step);
      Totals& totals = totals_[at];
      totals = is_first ? above : Totals{totals.count + above.count, totals.sum + above.sum};
      upper = lower;
    }
  }
}

MagnitudeHistogram::Beyond MagnitudeHistogram::beyond(double point, std::size_t side) const {
  // Below the knee and above it, this has the bin in its top bits and the way through it below.
  const auto place = std::bit_cast<std::uint64_t>(point + std::max(point, knee_));
  const int in_bin = kDoubleFraction - bin_bits_;
  const std::size_t bin = (place - std::bit_cast<std::uint64_t>(knee_)) >> in_bin;
  const Totals* bottom = &totals_[side * bins_];
  if (bin >= bins_ - 2) return {{}, bottom[bins_ - 3].count};
  const Totals* here = bottom + bin;
  const std::uint64_t edge = place >> in_bin << in_bin;
  const double lower =
      std::min(std::bit_cast<double>(edge) - knee_, std::bit_cast<double>(edge) / 2);
  const double passed =
      static_cast<double>(static_cast<std::int64_t>(place - edge)) * two_to_the(-in_bin);
  const double count = here[0].count - here[1].count;
  const double sum = here[0].sum - here[1].sum;
  const double above = here[1].sum - point * here[1].count;
  // The excess is convex: least with all of the bin at its mean, and most with all at its edges.
  const double at_mean = sum - count * point;
  return {
      {above + (at_mean + std::fabs(at_mean)) / 2, above + (sum - count * lower) * (1 - passed)},
      here[bin > 0 ? -1 : 0].count - here[2].count};
}

}  // namespace fewbits::detail
