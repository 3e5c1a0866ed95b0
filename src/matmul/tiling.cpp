#include "matmul/tiling.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "core/parallel.hpp"
#include "fewbits/runtime.hpp"
#include "tensor/layout.hpp"
#include "tensor/memory.hpp"

namespace fewbits::detail {
namespace {

// A multiple of the kernels' register tiles.
constexpr std::size_t kRowUnit = 12;
// Waking a thread costs about as much as this many multiply-adds.
constexpr double kLeastWorkPerThread = 1 << 19;
// Reading a value of b costs about as much as multiplying it with this many rows.
constexpr double kRowsPerRead = 4;
// With this many tiles each, threads finish close together however the tiles fall.
constexpr std::size_t kPlentyPerThread = 16;

// One axis of the outputs, cut into parts of whole units.
struct Cut {
  std::size_t extent;
  std::size_t unit;
  std::size_t units = ceil_div(extent, unit);
  std::size_t parts = 1;

  Cut(std::size_t count, std::size_t wanted_unit, std::size_t most)
      : extent(count), unit(std::min(wanted_unit, most)), parts(ceil_div(units, most / unit)) {}

  [[nodiscard]] bool divisible() const { return parts < units; }
  [[nodiscard]] std::size_t length() const { return extent / parts; }
  [[nodiscard]] Range part(std::size_t index) const {
    const Range share = share_of(units, parts, index);
    return {share.begin * unit, std::min(share.end * unit, extent)};
  }
};

std::size_t useful_threads(const ProductSize& size) {
  const double work = static_cast<double>(size.batch * size.columns) *
                      (static_cast<double>(size.rows) + kRowsPerRead) *
                      static_cast<double>(size.depth + 1);
  return static_cast<std::size_t>(std::clamp<double>(work / kLeastWorkPerThread, 1, threads()));
}

}  // namespace

void for_each_tile(const ProductSize& size, const TileLimits& limits,
                   const std::function<void(std::size_t, Range, Range)>& body) {
  if (size.batch == 0 || size.rows == 0 || size.columns == 0) return;
  const std::size_t team = useful_threads(size);
  Cut rows(size.rows, size.keeps_rows_together ? size.rows : kRowUnit, limits.rows);
  Cut columns(size.columns, kPanelColumns, limits.columns);
  const auto count = [&] { return size.batch * rows.parts * columns.parts; };
  while (count() % team != 0 && count() < kPlentyPerThread * team &&
         (rows.divisible() || columns.divisible())) {
    // Square tiles read their operands the fewest times.
    const bool cut_rows =
        rows.divisible() && (!columns.divisible() || rows.length() > columns.length());
    ++(cut_rows ? rows : columns).parts;
  }

  std::atomic<std::size_t> next{0};
  parallel_for(std::min(team, count()), 1, [&](std::size_t /*begin*/, std::size_t /*end*/) {
    for (std::size_t tile = next++; tile < count(); tile = next++) {
      check_interrupt();
      const std::size_t strip = tile / rows.parts;
      body(strip / columns.parts, rows.part(tile % rows.parts),
           columns.part(strip % columns.parts));
    }
  });
}

std::byte* thread_scratch(std::size_t bytes) {
  // On huge pages a block spreads evenly over the second-level cache, and needs one address entry.
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  thread_local Buffer<std::byte> scratch;
  const std::size_t padded = round_up(bytes, kHugePage) + 2 * kHugePage;
  if (scratch.size() < padded) scratch = Buffer<std::byte>(padded);
  const auto address = reinterpret_cast<std::uintptr_t>(scratch.data());
  return scratch.data() + (round_up(address, kHugePage) - address);
}

}  // namespace fewbits::detail
