#include "matmul/chain/chain.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.hpp"
#include "matmul/chain/chain_definition.hpp"

namespace fewbits::detail {
namespace {

// Each tile widens all of its part of b, so it should be tall.
constexpr std::size_t kChainRows = 768;

class ChainEngine final : public Engine {
 public:
  explicit ChainEngine(std::optional<PartialRounding> rounding) : rounding_(std::move(rounding)) {}

  [[nodiscard]] TileLimits limits() const override {
    return {kChainRows, kChainColumns, kChainScratchFloats * sizeof(float)};
  }
  [[nodiscard]] std::size_t step_length() const override {
    return rounding_ ? rounding_->interval : 1;
  }
  [[nodiscard]] bool uses_scales() const override { return rounding_.has_value(); }

  void accumulate(const Tile& tile, Range depth, float* sums) const override {
    run_chains(tile, depth, rounding_ ? &*rounding_ : nullptr, sums);
  }

  [[nodiscard]] bool folds_blocks_of(std::size_t length) const override {
    return !rounding_ && length % 2 == 0 && length >= kShortestPiece && length <= kChainDepth;
  }
  bool fold_blocks(const Tile& tile, std::size_t length, float* sums) const override {
    return fold_nibbles(tile, length, sums) || fold_chains(tile, length, sums);
  }

  void add(const Tile& tile, std::size_t index, const float* part, float* sums) const override {
    const std::size_t rows = tile.rows.size();
    for (std::size_t i = 0; i < rows * tile.stride; ++i) sums[i] += part[i];
    if (!rounding_) return;
    const std::size_t step = tile.product->a.columns + index;
    rounding_->round_block(tile, {0, rows}, {0, tile.columns.size()}, step, sums);
  }

 private:
  std::optional<PartialRounding> rounding_;
};

}  // namespace

void PartialRounding::round_block(const Tile& tile, Range rows, Range columns, std::size_t step,
                                  float* sums) const {
  const Product& product = *tile.product;
  std::array<float, kChainColumns> grid;
  for (std::size_t i = rows.begin; i < rows.end; ++i) {
    const std::size_t offset = i * tile.stride + columns.begin;
    const float* const scales = tile.scales != nullptr ? tile.scales + offset : nullptr;
    const std::size_t output = product.first_output + (tile.rows.begin + i) * product.b.columns +
                               tile.columns.begin + columns.begin;
    const std::uint64_t first = partial_draw_index(output, step);
    if (in_normal_range && in_normal_range->round(sums + offset, scales, columns.size(), first))
      continue;
    if (scales != nullptr) {
      std::transform(scales, scales + columns.size(), grid.begin(),
                     [](float scale) { return inverse_power_of(scale); });
    }
    caster.quantize(sums + offset, columns.size(), sums + offset, first,
                    scales != nullptr ? grid.data() : nullptr);
  }
}

std::unique_ptr<Engine> make_fp32_engine() { return std::make_unique<ChainEngine>(std::nullopt); }

std::unique_ptr<Engine> make_rounded_engine(const NumberType& partials, std::size_t interval) {
  if (const auto* stochastic = std::get_if<Stochastic>(&partials.rounding);
      stochastic != nullptr && stochastic->random) {
    fail("an accumulator cannot take its random numbers from a tensor; give it a seed");
  }
  const auto* mode = std::get_if<Round>(&partials.rounding);
  const bool native_half = partials.format == Format::fp16() && mode != nullptr &&
                           *mode == Round::nearest_even &&
                           partials.overflow_policy() == Overflow::ieee;
  NumberType seeded = partials;
  seeded.rounding = with_seed(partials.rounding);
  return std::make_unique<ChainEngine>(
      PartialRounding{Caster(seeded), interval, native_half, StochasticSums::of(seeded)});
}

}  // namespace fewbits::detail
