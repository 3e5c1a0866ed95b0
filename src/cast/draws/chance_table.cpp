#include "cast/draws/chance_table.hpp"

#include <algorithm>
#include <vector>

#include "cast/draws/noise_definition.hpp"

namespace fewbits::detail {
namespace {

/// Each limit is one unit wider than it need be, which is far more than the formula's errors.
ChanceTable::Row row_between(double least, double most) {
  const auto units = [](double chance) {
    return static_cast<int>(std::clamp(chance, 0.0, 1.0) * (1 << ChanceTable::kDrawBits));
  };
  return static_cast<ChanceTable::Row>(units(most) + 2) << 16 | std::max(units(least) - 1, 0);
}

}  // namespace

const ChanceTable& ChanceTable::of(const ShapedNoise& noise) {
  // A training step may take turns between noises, for weights, activations and gradients.
  constexpr std::size_t kKept = 4;
  thread_local std::vector<ChanceTable> tables;
  const auto found = std::ranges::find(tables, noise, &ChanceTable::noise_);
  if (found != tables.end()) return *found;
  if (tables.size() == kKept) tables.erase(tables.begin());
  tables.emplace_back().fill(noise);
  return tables.back();
}

void ChanceTable::fill(const ShapedNoise& noise) {
  noise_ = noise;
  double most = shaped::chance_toward_zero(noise, 0, true);
  for (int row = 0; row < kExactRow; ++row) {
    const double least = shaped::chance_toward_zero(noise, (row + 1) * two_to_the(-kRowBits), true);
    rows_[row] = row_between(least, most);
    most = least;
  }
  const double exact = shaped::chance_toward_zero(noise, 0, false);
  rows_[kExactRow] = row_between(exact, exact);
}

template <class Word>
void ChanceTable::decide(const std::uint32_t* draws, const Word* rows, Word* positions,
                         std::size_t count) const {
  for (std::size_t i = 0; i < count; ++i) {
    const Row limits = rows_[rows[i]];
    const Row draw = draws[i] >> (32 - kDrawBits);
    const Row first_open = limits & 0xFFFF;
    const bool is_open = draw - first_open < (limits >> 16) - first_open;
    positions[i] = is_open ? goes_away_under(noise_, static_cast<double>(positions[i]) * 0x1p-32,
                                             rows[i] != kExactRow, draws[i])
                           : draw >= first_open;
  }
}

template void ChanceTable::decide(const std::uint32_t*, const std::uint32_t*, std::uint32_t*,
                                  std::size_t) const;
template void ChanceTable::decide(const std::uint32_t*, const std::uint64_t*, std::uint64_t*,
                                  std::size_t) const;

}  // namespace fewbits::detail
