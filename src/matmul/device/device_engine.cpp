#include <algorithm>
#include <functional>

#include "matmul/device/device_kernel.hpp"
#include "matmul/device/devices.hpp"
#include "matmul/engine.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kDepth = DeviceBlock::kDepth;
constexpr std::size_t kMostRows = 192;
constexpr std::size_t kMostColumns = 512;

struct Scratch {
  std::array<float, kDepth * kPanelColumns> b;
  std::array<std::int32_t, kDepth / 2 * kPanelColumns> b_labels;
  std::array<float, kMostRows * kDepth> a;
};

class DeviceEngine final : public Engine {
 public:
  explicit DeviceEngine(const DeviceRow& row) : row_(row) {}

  [[nodiscard]] TileLimits limits() const override {
    return {.rows = kMostRows, .columns = kMostColumns, .scratch_bytes = sizeof(Scratch)};
  }

  [[nodiscard]] std::size_t step_length() const override {
    return static_cast<std::size_t>(row_.length);
  }

  void accumulate(const Tile& tile, Range depth, float* sums) const override {
    round_partials(tile, sums);
    for (std::size_t k = depth.begin; k < depth.end; k += kDepth) {
      accumulate_block(tile, {k, std::min(k + kDepth, depth.end)}, sums);
    }
  }

  void add(const Tile& tile, std::size_t /*index*/, const float* part, float* sums) const override {
    std::transform(sums, sums + tile.rows.size() * tile.stride, part, sums, std::plus<>());
    round_partials(tile, sums);
  }

 private:
  void round_partials(const Tile& tile, float* sums) const {
    if (row_.half_partials) round_half_partials(sums, tile.rows.size() * tile.stride);
  }

  void accumulate_block(const Tile& tile, Range depth, float* sums) const {
    Scratch& scratch = *new (tile.scratch) Scratch;
    float* a = scratch.a.data();
    float* b = scratch.b.data();
    const std::size_t padded = round_up(depth.size(), step_length());
    widen(tile.product->a, tile.rows, depth, a, kDepth);
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      std::fill(a + i * kDepth + depth.size(), a + i * kDepth + round_up(padded, kLongestStep),
                0.0F);
    }
    std::fill(b + depth.size() * kPanelColumns, b + padded * kPanelColumns, 0.0F);
    for (std::size_t j = 0; j < tile.columns.size(); j += kPanelColumns) {
      check_interrupt();
      const std::size_t first = tile.columns.begin + j;
      const std::size_t columns = std::min(kPanelColumns, tile.columns.size() - j);
      widen(tile.product->b, depth, {first, first + round_up(columns, DeviceBlock::kColumnUnit)}, b,
            kPanelColumns);
      run_device_steps(row_, {.rows = tile.rows.size(),
                              .columns = columns,
                              .depth = padded,
                              .a = a,
                              .b = b,
                              .b_labels = scratch.b_labels.data(),
                              .sums = sums + j,
                              .stride = tile.stride});
    }
  }

  DeviceRow row_;
};

}  // namespace

std::unique_ptr<Engine> make_device_engine(const Accumulator& accumulator, const Format& a,
                                           const Format& b) {
  return std::make_unique<DeviceEngine>(resolve(accumulator, a, b).row);
}

}  // namespace fewbits::detail
