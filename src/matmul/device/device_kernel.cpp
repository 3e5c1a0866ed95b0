#include "matmul/device/device_kernel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/device/device_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"
#include "matmul/device/device_step.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/device/device_step-inl.hpp"
#include "matmul/device/fp4_groups-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace device {
namespace {

constexpr std::size_t kDepth = DeviceBlock::kDepth;
// Each row keeps a scale and a sum in registers.
constexpr std::size_t kGroupRows = HWY_TARGET == HWY_AVX2 ? 4 : 6;

/// `operand_label` for two rows at a time, from the upper halves of their values.
template <bool kHasLowSubnormals>
void label_pairs(int least, const DeviceBlock& block) {
  const auto shorts = [](int value)
                          HWY_ATTR { return hn::Set(kShorts, static_cast<std::int16_t>(value)); };
  const float* values = block.b;
  std::int32_t* labels = block.b_labels;
  const std::size_t columns = block.columns;
  for (std::size_t k = block.depth; k > 0;
       k -= 2, values += 2 * kPanelColumns, labels += kPanelColumns) {
    for (std::size_t j = 0; j < columns; j += kLanes) {
      const Ints even = hn::BitCast(kInts, hn::Load(kFloats, values + j));
      const Ints odd = hn::BitCast(kInts, hn::Load(kFloats, values + kPanelColumns + j));
      const auto halves = [](Ints low, Ints high) HWY_ATTR {
        return hn::OddEven(hn::BitCast(kShorts, high), hn::BitCast(kShorts, low));
      };
      const Shorts upper = hn::And(halves(hn::ShiftRight<16>(even), odd), shorts(0x7FFF));
      const Shorts any =
          kHasLowSubnormals ? hn::Or(upper, halves(even, hn::ShiftLeft<16>(odd))) : upper;
      const Shorts field = hn::ShiftRight<7>(upper);
      Shorts pair = hn::Max(hn::Sub(field, shorts(127)), shorts(least));
      pair = hn::IfThenElse(hn::Eq(any, shorts(0)), shorts(kZeroLabel), pair);
      pair = hn::IfThenElse(hn::Eq(field, shorts(255)), shorts(kSpecialLabel), pair);
      hn::Store(hn::BitCast(kInts, pair), kInts, labels + j);
    }
  }
}

void label_b(const DeviceRow& row, const DeviceBlock& block) {
  // tf32's smallest values have no bit in the upper half.
  const bool low = row.b_min_exponent - row.b_man < step::kFloatMinExponent - Format::bf16().man();
  (low ? label_pairs<true> : label_pairs<false>)(row.b_min_exponent, block);
}

void label_a(const DeviceRow& row, const float* a, std::size_t depth, std::int16_t* labels) {
  const hn::Rebind<std::int16_t, decltype(kInts)> narrow;
  for (std::size_t k = 0; k < depth; k += kLanes) {
    const Ints wide = operand_label(hn::Load(kFloats, a + k), row.a_min_exponent);
    hn::Store(hn::DemoteTo(narrow, wide), narrow, labels + k);
  }
}

/// Stores one row's results of a step, with the definition's in the lanes that are in doubt.
HWY_NOINLINE void store_mended(const DeviceRow& row, const StepLanes<1>& lanes, Floats results,
                               Ints doubt, float* sums) {
  const float* const a = lanes.a;
  const float* const b = lanes.b;
  const Floats before = hn::Load(kFloats, sums);
  const auto length = static_cast<std::size_t>(row.length);
  // Once a sum is special, every later step is in doubt, so that case is kept quick.
  Floats plain = before;
  for (std::size_t k = 0; k < length; ++k) {
    const Floats of_a = hn::Set(kFloats, a[k]);
    const Floats of_b = hn::Load(kFloats, b + k * kPanelColumns);
    // On mi300 a product overflows by itself.
    plain = row.unit == Unit::mi300 ? hn::Add(hn::Mul(of_a, of_b), plain)
                                    : hn::MulAdd(of_a, of_b, plain);
  }
  const float* a_scale = nullptr;
  const float* b_scales = nullptr;
  if (row.takes_scales()) {
    a_scale = lanes.block->a_groups.scales + lanes.a_group;
    b_scales = lanes.block->b_groups.scales + lanes.b_group;
    // Of a scale, only a NaN can change an infinite sum.
    plain = hn::MulAdd(hn::Load(kFloats, b_scales), hn::Set(kFloats, *a_scale * 0), plain);
  }
  const auto decided = hn::Or(hn::IsNaN(before), hn::And(hn::IsInf(before), hn::IsInf(plain)));
  const auto settled = row.unit == Unit::mma_sync ? hn::IsNaN(before) : decided;
  hn::Store(hn::IfThenElse(settled, before, results), kFloats, sums);

  HWY_ALIGN std::array<float, kLanes> c{};
  hn::Store(before, kFloats, c.data());
  auto open = hn::AndNot(hn::RebindMask(kInts, settled), hn::Ne(doubt, ints(0)));
  for (auto lane = hn::FindFirstTrue(kInts, open); lane >= 0;
       lane = hn::FindFirstTrue(kInts, open)) {
    const auto j = static_cast<std::size_t>(lane);
    const Products products{a, 1, b + j, kPanelColumns, length};
    sums[j] = a_scale != nullptr
                  ? step::mx(row, {products, {a_scale, 0, length}, {b_scales + j, 0, length}}, c[j])
                  : device_step(row, products, c[j]);
    open = hn::AndNot(hn::FirstN(kInts, j + 1), open);
  }
}

template <Unit kUnit, bool kHalf, std::size_t kRows>
HWY_INLINE void run_step(const DeviceRow& row, const StepLanes<kRows>& lanes, float* sums,
                         std::size_t stride);

template <Unit kUnit, bool kHalf>
HWY_NOINLINE void run_step_on_row(const DeviceRow& row, const StepLanes<1>& lanes, float* sums) {
  run_step<kUnit, kHalf>(row, lanes, sums, 0);
}

template <Unit kUnit, bool kHalf, std::size_t kRows>
HWY_INLINE void run_step(const DeviceRow& row, const StepLanes<kRows>& lanes, float* sums,
                         std::size_t stride) {
  std::array<Floats, kRows> c;
  FEWBITS_UNROLL
  for (std::size_t r = 0; r < kRows; ++r) c[r] = hn::Load(kFloats, sums + r * stride);
  Ints doubt = ints(0);
  if constexpr (kUnit == Unit::nvidia || kUnit == Unit::mx) {
    lanes.template nvidia<kHalf, 1, kUnit == Unit::mx>(row, 0, c, doubt);
  } else if constexpr (kUnit == Unit::rdna3) {
    lanes.rdna3(row, c, doubt);
  } else if constexpr (kUnit == Unit::mma_sync) {
    lanes.template mma_sync<kHalf>(row, c, doubt);
  } else {
    lanes.template mi300<kUnit == Unit::mi300_fp8>(row, c, doubt);
  }
  if (HWY_LIKELY(hn::AllTrue(kInts, hn::Eq(doubt, ints(0))))) {
    FEWBITS_UNROLL
    for (std::size_t r = 0; r < kRows; ++r) hn::Store(c[r], kFloats, sums + r * stride);
  } else if constexpr (kRows == 1) {
    store_mended(row, lanes, c[0], doubt, sums);
  } else {
    for (std::size_t r = 0; r < kRows; ++r) {
      run_step_on_row<kUnit, kHalf>(row, lanes.row_alone(r), sums + r * stride);
    }
  }
}

template <Unit kUnit, bool kHalf, std::size_t kRows>
void run_rows(const DeviceRow& row, const DeviceBlock& whole, std::size_t first_row) {
  // Stores cannot change a copy, so it stays in registers.
  const DeviceBlock block = whole;
  const float* a = block.a + first_row * kDepth;
  HWY_ALIGN std::array<std::int16_t, kRows * kDepth> a_labels;
  for (std::size_t r = 0; r < kRows; ++r) {
    label_a(row, a + r * kDepth, block.depth, &a_labels[r * kDepth]);
  }
  for (std::size_t k = 0; k < block.depth; k += static_cast<std::size_t>(row.length)) {
    for (std::size_t j = 0; j < block.columns; j += kLanes) {
      const StepLanes<kRows> lanes{a + k,
                                   &a_labels[k],
                                   block.b + k * kPanelColumns + j,
                                   block.b_labels + k / 2 * kPanelColumns + j,
                                   &whole,
                                   first_row * DeviceBlock::kGroups + k / kGroupLength,
                                   k / kGroupLength * kPanelColumns + j};
      float* sums = block.sums + first_row * block.stride + j;
      if constexpr (kRows == 1) {
        run_step_on_row<kUnit, kHalf>(row, lanes, sums);
      } else {
        run_step<kUnit, kHalf>(row, lanes, sums, block.stride);
      }
    }
  }
}

template <Unit kUnit, bool kHalf = false>
void run(const DeviceRow& row, const DeviceBlock& block) {
  label_b(row, block);
  std::size_t i = 0;
  for (; i + kGroupRows <= block.rows; i += kGroupRows) {
    run_rows<kUnit, kHalf, kGroupRows>(row, block, i);
  }
  for (; i < block.rows; ++i) run_rows<kUnit, kHalf, 1>(row, block, i);
}

}  // namespace
}  // namespace device

void device_steps_kernel(const DeviceRow& row, const DeviceBlock& block) {
  using device::run;
  const bool half = row.half_partials;
  switch (row.unit) {
    case Unit::nvidia: (half ? run<Unit::nvidia, true> : run<Unit::nvidia>)(row, block); break;
    case Unit::mma_sync:
      (half ? run<Unit::mma_sync, true> : run<Unit::mma_sync>)(row, block);
      break;
    case Unit::mi300: run<Unit::mi300>(row, block); break;
    case Unit::mi300_fp8: run<Unit::mi300_fp8>(row, block); break;
    case Unit::rdna3: run<Unit::rdna3>(row, block); break;
    case Unit::mx: run<Unit::mx>(row, block); break;
    case Unit::fp4_groups: device::run_fp4_groups(row, block); break;
  }
}

void round_half_partials_kernel(float* values, std::size_t count) {
  using device::kFloats;
  for (std::size_t i = 0; i < count; i += device::kLanes) {
    hn::StoreU(device::to_half(hn::LoadU(kFloats, values + i)), kFloats, values + i);
  }
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void device_steps_definition(const DeviceRow& row, const DeviceBlock& block) {
  for (std::size_t i = 0; i < block.rows; ++i) {
    for (std::size_t j = 0; j < block.columns; ++j) {
      float& sum = block.sums[i * block.stride + j];
      const float* a = block.a + i * DeviceBlock::kDepth;
      sum = row.takes_scales()
                ? scaled_chain(row, block.products(i, j), sum)
                : device_chain(row, {a, 1, block.b + j, kPanelColumns, block.depth}, sum);
    }
  }
}

void round_half_partials_definition(float* values, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) values[i] = step::to_half(values[i]);
}

}  // namespace

void run_device_steps(const DeviceRow& row, const DeviceBlock& block) {
  FEWBITS_DISPATCH(device_steps_kernel, &device_steps_definition)(row, block);
}

void round_half_partials(float* values, std::size_t count) {
  FEWBITS_DISPATCH(round_half_partials_kernel, &round_half_partials_definition)(values, count);
}

}  // namespace fewbits::detail
#endif
