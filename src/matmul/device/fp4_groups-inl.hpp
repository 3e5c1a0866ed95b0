// `step::fp4_groups` on vectors of output columns. A group's sum is exact in float32, so it takes
// plain multiply-adds. Include this after highway.h, where FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_MATMUL_FP4_GROUPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_FP4_GROUPS_INL
#undef FEWBITS_MATMUL_FP4_GROUPS_INL
#else
#define FEWBITS_MATMUL_FP4_GROUPS_INL
#endif

#include <hwy/highway.h>

#include <array>

#include "matmul/device/device_lanes-inl.hpp"
#include "matmul/fma_tile-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE::device {

/// Whole numbers of up to 48 bits, which only float64 adds exactly.
class WideSum {
 public:
  HWY_INLINE WideSum() : low_(hn::Zero(Doubles())), high_(low_) {}

  HWY_INLINE void add_whole_part(Floats term) {
    const Floats whole = hn::Trunc(term);
    low_ = hn::Add(low_, hn::PromoteTo(Doubles(), hn::LowerHalf(Halves(), whole)));
    high_ = hn::Add(high_, hn::PromoteTo(Doubles(), hn::UpperHalf(Halves(), whole)));
  }

  [[nodiscard]] HWY_INLINE Floats toward_zero() const {
    const hn::RebindToSigned<Doubles> longs;
    const auto kept = hn::BitCast(Doubles(), hn::Set(longs, -(std::int64_t{1} << (52 - 23))));
    return hn::Combine(kFloats, hn::DemoteTo(Halves(), hn::And(high_, kept)),
                       hn::DemoteTo(Halves(), hn::And(low_, kept)));
  }

 private:
  using Doubles = hn::ScalableTag<double>;
  using Halves = hn::Rebind<float, Doubles>;

  hn::Vec<Doubles> low_;
  hn::Vec<Doubles> high_;
};

/// The step at `k` for outputs [i, j] onward, given the groups' sums of stored values.
HWY_NOINLINE inline void join_groups(const DeviceRow& row, const DeviceBlock& block, std::size_t i,
                                     std::size_t j, std::size_t k, const float* group_sums,
                                     std::size_t group_stride) {
  const GroupArrays& of_a = block.a_groups;
  const GroupArrays& of_b = block.b_groups;
  const std::size_t a_group = i * DeviceBlock::kGroups + k / kGroupLength;
  const std::size_t b_group = k / kGroupLength * kPanelColumns + j;
  float* const sums = block.sums + i * block.stride + j;
  const Floats c = hn::Load(kFloats, sums);

  std::array<Ints, kGroupsInStep> labels;
  Ints top = label(c, step::kFloatMinExponent);
  FEWBITS_UNROLL
  for (std::size_t g = 0; g < kGroupsInStep; ++g) {
    const std::size_t in_b = b_group + g * kPanelColumns;
    labels[g] = hn::Add(ints(of_a.labels[a_group + g]), hn::Load(kInts, of_b.labels + in_b));
    const Ints met = hn::And(ints(of_a.nonzero[a_group + g]), hn::Load(kInts, of_b.nonzero + in_b));
    top = hn::Max(top, hn::IfThenElse(hn::Eq(met, ints(0)), ints(kZeroLabel), labels[g]));
  }
  Ints doubt = ints(0);
  top = usable(top, doubt);

  const Floats power = power_of_two(top);
  const Floats units = power_of_two(ints(row.fraction_bits));
  WideSum sum;
  sum.add_whole_part(hn::Mul(hn::Mul(c, inverse(power)), units));
  FEWBITS_UNROLL
  for (std::size_t g = 0; g < kGroupsInStep; ++g) {
    const Floats significand =
        hn::Mul(hn::Mul(hn::Set(kFloats, of_a.significands[a_group + g]), units),
                hn::Load(kFloats, of_b.significands + b_group + g * kPanelColumns));
    const Ints shift = hn::Min(hn::Max(hn::Sub(labels[g], top), ints(kLeastLabel)), ints(0));
    const Floats stored = hn::Load(kFloats, group_sums + g * group_stride);
    sum.add_whole_part(hn::Mul(hn::Mul(stored, significand), power_of_two(shift)));
  }
  hn::Store(hn::Mul(hn::Mul(sum.toward_zero(), inverse(units)), power), kFloats, sums);

  // An infinity or a NaN in c has come through by itself.
  const auto open = hn::And(hn::Ne(doubt, ints(0)), hn::RebindMask(kInts, hn::IsFinite(c)));
  if (HWY_LIKELY(hn::AllFalse(kInts, open))) return;
  HWY_ALIGN std::array<float, kLanes> before{};
  hn::Store(c, kFloats, before.data());
  for (std::size_t lane = 0; lane < kLanes && j + lane < block.columns; ++lane) {
    sums[lane] = block.defined(row, i, j + lane, k, before[lane]);
  }
}

template <std::size_t kRows>
void run_fp4_rows(const DeviceRow& row, const DeviceBlock& block, std::size_t first_row) {
  constexpr std::size_t kColumns = 16;
  constexpr std::size_t kOutputs = kRows * kColumns;
  HWY_ALIGN static constexpr std::array<float, kColumns> kZeros{};
  HWY_ALIGN std::array<float, kGroupsInStep * kOutputs> group_sums;
  const float* const a = block.a + first_row * DeviceBlock::kRowStride;
  for (std::size_t k = 0; k < block.depth; k += kGroupsInStep * kGroupLength) {
    for (std::size_t j = 0; j < block.columns; j += kColumns) {
      for (std::size_t g = 0; g < kGroupsInStep; ++g) {
        const std::size_t first = k + g * kGroupLength;
        FmaTile<float, kRows, kColumns / kLanes> tile;
        tile.load(kZeros.data(), 0);
        tile.add_products(a + first, DeviceBlock::kRowStride, block.b + first * kPanelColumns + j,
                          kPanelColumns, kGroupLength);
        tile.store(&group_sums[g * kOutputs], kColumns);
      }
      for (std::size_t at = 0; at < kOutputs; at += kLanes) {
        join_groups(row, block, first_row + at / kColumns, j + at % kColumns, k, &group_sums[at],
                    kOutputs);
      }
    }
  }
}

inline void run_fp4_groups(const DeviceRow& row, const DeviceBlock& block) {
  std::size_t i = 0;
  for (; i + kTileRows <= block.rows; i += kTileRows) run_fp4_rows<kTileRows>(row, block, i);
  for (; i < block.rows; ++i) run_fp4_rows<1>(row, block, i);
}

}  // namespace fewbits::detail::HWY_NAMESPACE::device
HWY_AFTER_NAMESPACE();

#endif
