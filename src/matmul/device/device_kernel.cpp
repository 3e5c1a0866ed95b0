#include "matmul/device/device_kernel.hpp"

#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/device/device_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"
#include "core/float_flags.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/device/device_step-inl.hpp"
#include "matmul/device/fp4_groups-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace device {
namespace {

/// Puts the definition's results where the step at `k` has doubts. It began at output [i, j].
HWY_NOINLINE void mend(const DeviceRow& row, const DeviceBlock& block, const StripStep& at,
                       std::size_t i, std::size_t j, std::size_t k) {
  for (std::size_t place = 0; place < at.rows * kStrip; place += kLanes) {
    const Floats before = hn::Load(kFloats, at.c + place);
    const Ints top = hn::Load(kInts, at.tops + place);
    auto open = row.unit == Unit::mi300 || row.unit == Unit::mi300_fp8
                    ? doubted(with_zero_last(magnitude_of(before)), top, kGreatestMi300Label)
                    : doubted(with_zero_last(top), top, kGreatestLabel);
    const std::size_t r = place / kStrip;
    const std::size_t column = place % kStrip;
    if (hn::AllFalse(kInts, open) || j + column >= block.columns) continue;
    // Once a sum is special, every later step is in doubt, so that case is kept quick.
    auto settled = hn::IsNaN(before);
    if (row.unit != Unit::mma_sync && !hn::AllFalse(kFloats, hn::IsInf(before))) {
      Floats plain = before;
      for (std::size_t n = 0; n < static_cast<std::size_t>(row.length); ++n) {
        const Floats of_a = hn::Set(kFloats, at.a[r * DeviceBlock::kRowStride + n]);
        const Floats of_b = hn::Load(kFloats, at.b + n * kPanelColumns + column);
        // On mi300 a product overflows by itself.
        plain = row.unit == Unit::mi300 ? hn::Add(hn::Mul(of_a, of_b), plain)
                                        : hn::MulAdd(of_a, of_b, plain);
      }
      if (row.takes_scales()) {
        // Of a scale, only a NaN can change an infinite sum.
        const std::size_t group = k / kGroupLength;
        const float of_a = block.a_groups.scales[(i + r) * DeviceBlock::kGroups + group];
        const float* const of_b = block.b_groups.scales + group * kPanelColumns + j + column;
        plain = hn::MulAdd(hn::Load(kFloats, of_b), hn::Set(kFloats, of_a * 0), plain);
      }
      settled = hn::Or(settled, hn::And(hn::IsInf(before), hn::IsInf(plain)));
    }
    float* const results = at.results + place;
    hn::Store(hn::IfThenElse(settled, before, hn::Load(kFloats, results)), kFloats, results);
    open = hn::And(hn::AndNot(hn::RebindMask(kInts, settled), open),
                   hn::FirstN(kInts, std::min(kLanes, block.columns - j - column)));
    for (auto lane = hn::FindFirstTrue(kInts, open); lane >= 0;
         lane = hn::FindFirstTrue(kInts, open)) {
      results[lane] = block.defined(row, i + r, j + column + lane, k, at.c[place + lane]);
      open = hn::AndNot(hn::FirstN(kInts, lane + 1), open);
    }
  }
}

bool mma_sync_step(const DeviceRow& row, const StripStep& whole) {
  const StepKernel part = row.half_partials ? nvidia_step<true, false> : nvidia_step<false, false>;
  const std::size_t count = whole.rows * kStrip;
  HWY_ALIGN PerOutput<float> early;
  HWY_ALIGN PerOutput<std::int32_t> early_tops;
  std::fill_n(whole.results, count, 0.0F);
  bool has_doubt = false;
  {
    const RoundingTowardZero rounding(!row.half_partials);
    StripStep at = whole;
    at.places = {0, 1, 4};
    at.c = whole.results;
    at.results = early.data();
    at.tops = early_tops.data();
    has_doubt = part(row, at);
    at = whole;
    at.places = {2, 1, 4};
    at.c = early.data();
    has_doubt = part(row, at) || has_doubt;
  }
  for (std::size_t i = 0; i < count; i += kLanes) {
    const Floats sum =
        hn::Add(hn::Load(kFloats, whole.c + i), hn::Load(kFloats, whole.results + i));
    hn::Store(row.half_partials ? to_half(sum) : sum, kFloats, whole.results + i);
    if (!has_doubt) continue;
    const Ints top = hn::Load(kInts, &early_tops[i]);
    const auto open = doubted(with_zero_last(top), top, kGreatestLabel);
    hn::Store(hn::IfThenElse(open, top, hn::Load(kInts, whole.tops + i)), kInts, whole.tops + i);
  }
  return has_doubt;
}

StepKernel kernel_for(const DeviceRow& row) {
  switch (row.unit) {
    case Unit::mma_sync: return mma_sync_step;
    case Unit::mi300: return mi300_step<false>;
    case Unit::mi300_fp8: return mi300_step<true>;
    case Unit::rdna3: return rdna3_step;
    case Unit::mx: return nvidia_step<false, true>;
    default: break;
  }
  if (row.half_partials) return nvidia_step<true, false>;
  // The devices that keep fewer bits of a result keep as few of a product.
  return row.result_bits < Format::fp32().man() ? narrow_step : nvidia_step<false, false>;
}

HWY_INLINE void split_by_sign(const float* b, std::size_t length, float* out) {
  for (; length > 0; --length, b += kPanelColumns, out += 2 * kStrip) {
    for (std::size_t j = 0; j < kStrip; j += kLanes) {
      const Floats values = hn::Load(kFloats, b + j);
      hn::Store(hn::Max(values, hn::Zero(kFloats)), kFloats, out + j);
      hn::Store(hn::Min(values, hn::Zero(kFloats)), kFloats, out + kStrip + j);
    }
  }
}

/// All steps of the band at row i and the strip at column j. The first band prepares b.
HWY_NOINLINE void run_band(const DeviceRow& row, const DeviceBlock& block, StepKernel kernel,
                           std::size_t i, std::size_t j) {
  constexpr std::size_t kCount = kBandRows * kStrip;
  HWY_ALIGN std::array<float, 2 * kCount> sums;
  HWY_ALIGN std::array<std::int32_t, kCount> tops;
  const std::size_t rows = std::min(kBandRows, block.rows - i);
  const auto length = static_cast<std::size_t>(row.length);
  float* const outputs = block.sums + i * block.stride + j;
  float* c = sums.data();
  float* results = c + kCount;
  for (std::size_t r = 0; r < rows; ++r) {
    hwy::CopyBytes<kStrip * sizeof(float)>(outputs + r * block.stride, c + r * kStrip);
  }
  for (std::size_t k = 0, index = 0; k < block.depth; k += length, ++index) {
    // What no other band needs is not kept.
    const std::size_t slot = block.rows > kBandRows ? index : 0;
    const float* const b = block.b + k * kPanelColumns + j;
    std::uint8_t* const gaps = &block.work->gaps[slot * length * kStrip];
    std::int8_t* const bases = &block.work->bases[slot * kStrip];
    float* const by_sign = &block.work->by_sign[2 * slot * length * kStrip];
    if (i == 0) label_strip(row, b, gaps, bases);
    if (i == 0 && kernel == narrow_step) split_by_sign(b, length, by_sign);
    const std::size_t in_a = i * DeviceBlock::kRowStride + k;
    const std::size_t group = k / kGroupLength;
    const StripStep at{
        rows,
        block.a + in_a,
        b,
        by_sign,
        {block.a_gaps + in_a, block.a_bases + i * DeviceBlock::kMostSteps + index, gaps, bases},
        {},
        block.a_groups.labels + i * DeviceBlock::kGroups + group,
        block.b_groups.labels + group * kPanelColumns + j,
        c,
        results,
        tops.data()};
    if (HWY_UNLIKELY(kernel(row, at))) mend(row, block, at, i, j, k);
    std::swap(c, results);
  }
  for (std::size_t r = 0; r < rows; ++r) {
    hwy::CopyBytes<kStrip * sizeof(float)>(c + r * kStrip, outputs + r * block.stride);
  }
}

}  // namespace
}  // namespace device

std::size_t device_strip_kernel() { return device::kStrip; }

void label_rows_kernel(const DeviceRow& row, const DeviceBlock& block) {
  for (std::size_t i = 0; i < block.rows; ++i) {
    const std::size_t first = i * DeviceBlock::kRowStride;
    device::label_row(row, block.a + first, block.depth, block.a_gaps + first,
                      block.a_bases + i * DeviceBlock::kMostSteps);
  }
}

void device_steps_kernel(const DeviceRow& row, const DeviceBlock& block) {
  if (row.unit == Unit::fp4_groups) return device::run_fp4_groups(row, block);
  const device::StepKernel kernel = device::kernel_for(row);
  // The definitions of these steps never round, so `mend` may run under it too.
  const RoundingTowardZero rounding((row.unit == Unit::nvidia || row.unit == Unit::mx) &&
                                    !row.half_partials);
  for (std::size_t j = 0; j < block.columns; j += device::kStrip) {
    for (std::size_t i = 0; i < block.rows; i += device::kBandRows) {
      device::run_band(row, block, kernel, i, j);
    }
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
      for (std::size_t k = 0; k < block.depth; k += static_cast<std::size_t>(row.length)) {
        sum = block.defined(row, i, j, k, sum);
      }
    }
  }
}

void round_half_partials_definition(float* values, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) values[i] = step::to_half(values[i]);
}

}  // namespace

std::size_t device_strip_columns() {
  const auto kernel = FEWBITS_DISPATCH(device_strip_kernel, decltype(&device_strip_columns){});
  return kernel != nullptr ? kernel() : kPanelColumns;
}

void label_rows(const DeviceRow& row, const DeviceBlock& block) {
  const auto kernel = FEWBITS_DISPATCH(label_rows_kernel, decltype(&label_rows){});
  if (kernel != nullptr && row.unit != Unit::fp4_groups) kernel(row, block);
}

void run_device_steps(const DeviceRow& row, const DeviceBlock& block) {
  FEWBITS_DISPATCH(device_steps_kernel, &device_steps_definition)(row, block);
}

void round_half_partials(float* values, std::size_t count) {
  FEWBITS_DISPATCH(round_half_partials_kernel, &round_half_partials_definition)(values, count);
}

}  // namespace fewbits::detail
#endif
