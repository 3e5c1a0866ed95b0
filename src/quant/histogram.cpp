#include "quant/histogram.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

#include "cast/runs.hpp"
#include "core/parallel.hpp"

namespace fewbits::detail {
namespace {

constexpr int kFloatFraction = 23;
constexpr std::int32_t kInfinityBits = 0x7F800000;

// A tally has the count in its top bits. Below is the sum of how many float32 steps the magnitudes
// lie above the bin's lower edge.
constexpr int kOffsetBits = 43;
constexpr std::size_t kTalliedAtOnce = std::size_t{1} << (kOffsetBits - kFloatFraction);

}  // namespace

MagnitudeHistogram::MagnitudeHistogram(const ElementRange& range, const Layout& layout)
    : shift_(kFloatFraction - layout.bits),
      first_bits_(((std::bit_cast<std::uint32_t>(layout.least) >> shift_) - 1) << shift_),
      bins_(((std::bit_cast<std::uint32_t>(layout.largest) - first_bits_) >> shift_) + 3),
      sides_(layout.two_sides ? 2 : 1),
      rounding_(0x1p-53 * static_cast<double>(bins_ + range.count / kRunLength + kRunLength)),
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
  return std::bit_cast<float>(first_bits_ + static_cast<std::uint32_t>(bin << shift_));
}

void MagnitudeHistogram::tally(const ElementRange& range, std::uint64_t* tallies) const {
  std::fill_n(tallies, totals_.size(), 0);
  const auto first = static_cast<std::int32_t>(first_bits_);
  const auto other_side = static_cast<std::int32_t>((sides_ - 1) * bins_ << shift_);
  const int shift = shift_;
  const std::uint64_t in_bin = (1 << shift) - 1;
  alignas(64) std::array<float, kRunLength> buffer;
  alignas(64) std::array<std::uint32_t, kRunLength> places;
  for (std::size_t done = 0; done < range.count; done += kRunLength) {
    const std::span<const float> run = padded_run(range, done, buffer.data());
    // Apart, since this loop can use vectors and the next cannot.
    for (std::size_t i = 0; i < run.size(); ++i) {
      const auto bits = std::bit_cast<std::int32_t>(run[i]);
      const std::int32_t magnitude = bits & INT32_MAX;
      const bool is_in_range = (magnitude > first) & (magnitude < kInfinityBits);
      places[i] = ((magnitude - first) & -std::int32_t{is_in_range}) + (bits >> 31 & other_side);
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
  const double to_step = 1.0 / (1 << shift_);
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
  const Totals* totals = &totals_[side * bins_];
  if (point < lower_edge(1)) {
    const double above = totals[1].sum - point * totals[1].count;
    const double within = (totals[0].count - totals[1].count) * (lower_edge(1) - point);
    return {{above, above + within}, totals[0].count - totals[2].count};
  }
  if (point >= lower_edge(bins_ - 2)) return {{}, totals[bins_ - 3].count};
  // Cutting a double's fraction, unlike rounding it, keeps it in its bin.
  constexpr std::uint64_t kRebias = std::uint64_t{1023 - 127} << kFloatFraction;
  const std::uint64_t bits =
      (std::bit_cast<std::uint64_t>(point) >> (52 - kFloatFraction)) - kRebias;
  const std::size_t bin = (bits - first_bits_) >> shift_;
  const double lower = lower_edge(bin);
  const double upper = lower_edge(bin + 1);
  const double count = totals[bin].count - totals[bin + 1].count;
  const double sum = totals[bin].sum - totals[bin + 1].sum;
  const double above = totals[bin + 1].sum - point * totals[bin + 1].count;
  // The excess is convex: least with all of the bin at its mean, and most with all at its edges.
  return {{above + std::max(sum - count * point, 0.0),
           above + (sum - count * lower) * (upper - point) / (upper - lower)},
          totals[bin - 1].count - totals[bin + 2].count};
}

}  // namespace fewbits::detail
