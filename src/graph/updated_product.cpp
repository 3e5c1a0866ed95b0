#include "graph/updated_product.hpp"

#include <atomic>

namespace fewbits::detail::diagnosis {
namespace {

// A multiply-add that streams a row of b takes about ten times as long as one in a product.
constexpr std::size_t kElementsPerChange = 16;
// A part of b this wide stays in the cache while the rows of a go by.
constexpr std::size_t kPanel = 256;

struct Change {
  std::size_t k;
  double by;
};

/// Nothing if they are many, or if one takes away a term that dwarfs the rest.
std::optional<std::vector<Change>> changes_in(std::span<const float> before,
                                              std::span<const float> after) {
  std::vector<Change> changes;
  float removed = 0;
  float largest = 0;
  for (std::size_t k = 0; k < after.size(); ++k) {
    largest = std::max(largest, std::abs(after[k]));
    if (before[k] == after[k]) continue;
    changes.push_back({k, double{after[k]} - before[k]});
    removed = std::max(removed, std::abs(before[k]));
  }
  if (removed > 2 * largest || changes.size() * kElementsPerChange > 4 * after.size())
    return std::nullopt;
  return changes;
}

/// Returns whether all the sums are finite.
FEWBITS_WIDE_LOOPS bool add_changes(const std::vector<Change>& changes, const float* b,
                                    std::size_t stride, std::size_t count,
                                    double* __restrict sums) {
  for (const auto [k, by] : changes) {
    for (std::size_t i = 0; i < count; ++i) sums[i] += by * b[k * stride + i];
  }
  std::uint64_t finite = 0;
  for (std::size_t i = 0; i < count; ++i) finite += std::abs(sums[i]) < kInfinity ? 1 : 0;
  return finite == count;
}

}  // namespace

std::optional<Doubles> updated_product(const Doubles& sums, const Floats& earlier, const Floats& a,
                                       const Floats& b) {
  std::vector<std::vector<Change>> rows;
  std::size_t total = 0;
  for (std::size_t row = 0; row < a.rows; ++row) {
    auto changes = changes_in({&earlier(row, 0), a.columns}, {&a(row, 0), a.columns});
    if (!changes) return std::nullopt;
    total += changes->size();
    if (total * kElementsPerChange > a.size()) return std::nullopt;
    rows.push_back(std::move(*changes));
  }
  const Doubles out = tabulate<double>(sums, [&](std::size_t i) { return sums[i]; });
  std::atomic<bool> is_finite = true;
  parallel_for(b.columns, kPanel, [&](std::size_t begin, std::size_t end) {
    for (std::size_t first = begin; first < end; first += kPanel) {
      for (std::size_t row = 0; row < a.rows; ++row) {
        if (!add_changes(rows[row], &b(0, first), b.columns, std::min(kPanel, end - first),
                         &out[row * b.columns + first]))
          is_finite = false;
      }
    }
  });
  return is_finite ? std::optional(out) : std::nullopt;
}

}  // namespace fewbits::detail::diagnosis
