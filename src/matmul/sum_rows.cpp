#include "matmul/sum_rows.hpp"

#include <limits>

#include "matmul/sum_definition.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/sum_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

void fold_piece_kernel(float* piece, float row_scale, const float* column_scales, float* total,
                       std::size_t count) {
  const hn::ScalableTag<float> d;
  for (std::size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto scale = hn::Mul(hn::Set(d, row_scale), hn::LoadU(d, column_scales + i));
    hn::StoreU(hn::MulAdd(hn::LoadU(d, piece + i), scale, hn::LoadU(d, total + i)), d, total + i);
    hn::StoreU(hn::Zero(d), d, piece + i);
  }
}

void scale_and_add_bias_kernel(Epilogue epilogue, float* sums, float row_scale,
                               const float* column_scales, const float* bias, std::size_t count) {
  const hn::ScalableTag<float> d;
  for (std::size_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto scale = hn::Mul(hn::Set(d, row_scale), hn::LoadU(d, column_scales + i));
    const auto addend = bias != nullptr ? hn::LoadU(d, bias + i) : hn::Zero(d);
    auto value = hn::LoadU(d, sums + i);
    if (epilogue == Epilogue::fused) {
      value = hn::MulAdd(value, scale, addend);
    } else {
      value = hn::Mul(value, scale);
      if (bias != nullptr) value = hn::Add(value, addend);
    }
    hn::StoreU(value, d, sums + i);
  }
}

void copy_with_one_nan_kernel(const float* values, std::size_t count, float* out) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const hn::ScalableTag<float> d;
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    const auto value = hn::LoadU(d, values + i);
    hn::StoreU(hn::IfThenElse(hn::IsNaN(value), hn::Set(d, kNan), value), d, out + i);
  }
  for (; i < count; ++i) out[i] = with_one_nan(values[i]);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void fold_piece_definition(float* piece, float row_scale, const float* column_scales, float* total,
                           std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    total[i] = folded(total[i], piece[i], row_scale, column_scales[i]);
    piece[i] = 0;
  }
}

void scale_and_add_bias_definition(Epilogue epilogue, float* sums, float row_scale,
                                   const float* column_scales, const float* bias,
                                   std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    if (epilogue == Epilogue::fused) {
      sums[i] = fused_sum(sums[i], row_scale, column_scales[i], bias != nullptr ? bias[i] : 0);
    } else {
      sums[i] = scaled_sum(sums[i], row_scale, column_scales[i]);
      if (bias != nullptr) sums[i] += bias[i];
    }
  }
}

void copy_with_one_nan_definition(const float* values, std::size_t count, float* out) {
  for (std::size_t i = 0; i < count; ++i) out[i] = with_one_nan(values[i]);
}

}  // namespace

void fold_piece(float* piece, float row_scale, const float* column_scales, float* total,
                std::size_t count) {
  FEWBITS_DISPATCH(fold_piece_kernel, &fold_piece_definition)
  (piece, row_scale, column_scales, total, count);
}

void scale_and_add_bias(Epilogue epilogue, float* sums, float row_scale, const float* column_scales,
                        const float* bias, std::size_t count) {
  FEWBITS_DISPATCH(scale_and_add_bias_kernel, &scale_and_add_bias_definition)
  (epilogue, sums, row_scale, column_scales, bias, count);
}

void copy_with_one_nan(const float* values, std::size_t count, float* out) {
  FEWBITS_DISPATCH(copy_with_one_nan_kernel, &copy_with_one_nan_definition)(values, count, out);
}

void copy_with_one_nan(const double* values, std::size_t count, float* out) {
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<float>(values[i]);
  copy_with_one_nan(out, count, out);
}

}  // namespace fewbits::detail
#endif
