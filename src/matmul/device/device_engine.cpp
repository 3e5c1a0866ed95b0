#include <algorithm>
#include <functional>

#include "matmul/device/device_kernel.hpp"
#include "matmul/device/scaled_step.hpp"
#include "matmul/engine.hpp"
#include "matmul/late/late_cast.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kDepth = DeviceBlock::kDepth;
constexpr std::size_t kRowStride = DeviceBlock::kRowStride;
constexpr std::size_t kMostRows = 192;
constexpr std::size_t kMostColumns = 512;
constexpr std::size_t kFewRows = 3;
constexpr std::size_t kFewRowsDepth = 64;

constexpr std::size_t kGroups = DeviceBlock::kGroups;

template <std::size_t kCount>
struct GroupMemory {
  std::array<float, kCount> scales;
  std::array<std::int32_t, kCount> labels;
  std::array<float, kCount> significands;
  std::array<std::int32_t, kCount> nonzero;

  GroupArrays arrays() {
    return {scales.data(), labels.data(), significands.data(), nonzero.data()};
  }
};

/// Where the groups of a's rows, or of b's columns, lie in a block's arrays.
struct GroupLayout {
  std::size_t line_values;
  std::size_t k_values;
  std::size_t line_groups;
  std::size_t k_groups;
};
constexpr GroupLayout kGroupsOfA{kRowStride, 1, kGroups, 1};
constexpr GroupLayout kGroupsOfB{1, kPanelColumns, 1, kPanelColumns};

/// Describes the groups of `count` lines. Those beyond the operand's `lines` and `depth` are empty.
template <const GroupLayout& kLayout>
void describe_groups(const DeviceRow& row, const Scales& scales, Range lines, std::size_t count,
                     Range depth, const float* values, const GroupArrays& out) {
  const std::size_t padded = round_up(depth.size(), static_cast<std::size_t>(row.length));
  for (std::size_t k = 0; k < padded; k += kGroupLength) {
    const std::size_t block = (depth.begin + k) / scales.k_block;
    for (std::size_t line = 0; line < count; ++line) {
      const std::size_t at = line * kLayout.line_groups + k / kGroupLength * kLayout.k_groups;
      const float scale =
          line < lines.size() && k < depth.size()
              ? scales.values[(lines.begin + line) * scales.line_stride + block * scales.k_stride]
              : 0;
      const int label = step::label(scale, row.scale_min_exponent);
      const bool is_nan = std::isnan(scale);
      out.scales[at] = scale;
      out.labels[at] = is_nan ? kSpecialLabel : (scale == 0 ? kZeroLabel : label);
      out.significands[at] =
          is_nan ? scale : static_cast<float>(scale * step::power_of_two(-label));
    }
    if (row.unit != Unit::fp4_groups) continue;
    for (std::size_t line = 0; line < count; ++line) {
      const float* const group = values + line * kLayout.line_values + k * kLayout.k_values;
      std::int32_t nonzero = 0;
      for (std::size_t i = 0; i < kGroupLength; ++i) {
        nonzero |= static_cast<std::int32_t>(group[i * kLayout.k_values] != 0) << i;
      }
      out.nonzero[line * kLayout.line_groups + k / kGroupLength * kLayout.k_groups] = nonzero;
    }
  }
}

struct Scratch {
  std::array<float, kDepth * kPanelColumns> b;
  DeviceBlock::Work work;
  std::array<float, kMostRows * kRowStride> a;
  std::array<std::uint32_t, kMostRows * kRowStride> a_gaps;
  std::array<std::int8_t, kMostRows * DeviceBlock::kMostSteps> a_bases;
  GroupMemory<kMostRows * kGroups> a_groups;
  GroupMemory<kGroups * kPanelColumns> b_groups;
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

  [[nodiscard]] bool applies_block_scales() const override { return row_.takes_scales(); }

  void accumulate(const Tile& tile, Range depth, float* sums) const override {
    round_partials(tile, sums);
    // With few rows the time goes to reading b, so the blocks follow its memory.
    const StoredMatrix& b = tile.product->b;
    const bool few_rows = tile.rows.size() <= kFewRows;
    const bool downward = few_rows && (b.in_panels || (b.late != nullptr && b.late->by_columns));
    const std::size_t block_depth = few_rows && !downward ? kFewRowsDepth : kDepth;
    // Columns that are read as they lie are fetched one sweep ahead, and two sweeps must fit a
    // cache.
    const std::size_t width = b.in_panels ? kPanelColumns : device_strip_columns();
    const std::size_t sweep = downward ? width : tile.columns.size();
    for (std::size_t j = 0; j < tile.columns.size(); j += sweep) {
      const Range columns{j, std::min(j + sweep, tile.columns.size())};
      for (std::size_t k = depth.begin; k < depth.end; k += block_depth) {
        accumulate_block(tile, {k, std::min(k + block_depth, depth.end)}, columns, sums);
      }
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

  void read(const StoredMatrix& matrix, Range rows, Range columns, float* out,
            std::size_t stride) const {
    widen(matrix, rows, columns, out, stride);
    if (row_.unit != Unit::rdna3 || matrix.format != Format::bf16()) return;
    for (std::size_t i = 0; i < rows.size(); ++i, out += stride) {
      std::transform(out, out + columns.size(), out, [](float x) { return step::flushed(x); });
    }
  }

  // `part` counts from the tile's first column.
  void accumulate_block(const Tile& tile, Range depth, Range part, float* sums) const {
    Scratch& scratch = *new (tile.scratch) Scratch;
    float* a = scratch.a.data();
    float* b = scratch.b.data();
    const std::size_t padded = round_up(depth.size(), step_length());
    read(tile.product->a, tile.rows, depth, a, kRowStride);
    for (std::size_t i = 0; i < tile.rows.size(); ++i) {
      std::fill(a + i * kRowStride + depth.size(),
                a + i * kRowStride + round_up(padded, kLongestStep), 0.0F);
    }
    if (row_.takes_scales()) {
      describe_groups<kGroupsOfA>(row_, tile.product->a_scales, tile.rows, tile.rows.size(), depth,
                                  a, scratch.a_groups.arrays());
    }
    std::fill(b + depth.size() * kPanelColumns, b + padded * kPanelColumns, 0.0F);
    DeviceBlock block{.rows = tile.rows.size(),
                      .depth = padded,
                      .a = a,
                      .a_gaps = scratch.a_gaps.data(),
                      .a_bases = scratch.a_bases.data(),
                      .b = b,
                      .work = &scratch.work,
                      .stride = tile.stride,
                      .a_groups = scratch.a_groups.arrays(),
                      .b_groups = scratch.b_groups.arrays()};
    label_rows(row_, block);
    for (std::size_t j = part.begin; j < part.end; j += kPanelColumns) {
      check_interrupt();
      const std::size_t first = tile.columns.begin + j;
      block.columns = std::min(kPanelColumns, part.end - j);
      block.sums = sums + j;
      const std::size_t width = round_up(block.columns, device_strip_columns());
      read(tile.product->b, depth, {first, first + width}, b, kPanelColumns);
      if (row_.takes_scales()) {
        describe_groups<kGroupsOfB>(row_, tile.product->b_scales, {first, first + block.columns},
                                    width, depth, b, block.b_groups);
      }
      run_device_steps(row_, block);
    }
  }

  DeviceRow row_;
};

}  // namespace

float DeviceBlock::defined(const DeviceRow& row, std::size_t i, std::size_t j, std::size_t k,
                           float c) const {
  const ScaledProducts all{{a + i * kRowStride, 1, b + j, kPanelColumns, depth},
                           {a_groups.scales + i * kGroups, 1, kGroupLength},
                           {b_groups.scales + j, kPanelColumns, kGroupLength}};
  const ScaledProducts part = all.part(k, static_cast<std::size_t>(row.length));
  return row.takes_scales() ? scaled_chain(row, part, c) : device_step(row, part.products, c);
}

std::unique_ptr<Engine> make_device_engine(const DeviceRow& row) {
  return std::make_unique<DeviceEngine>(row);
}

}  // namespace fewbits::detail
