#include "quant/block_kernels.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/block_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_bytes-inl.hpp"
#include "cast/lanes/lane_integers-inl.hpp"
#include "cast/lanes/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

using DF = hn::ScalableTag<float>;
using L = LaneBits<DF>;
constexpr std::size_t kFloats = hn::MaxLanes(DF{});

struct LaneScales {
  L::Bits codes;
  L::Values divisors;
};

HWY_INLINE LaneScales mx_scales(const BlockRule& rule, L::Values largest) {
  // Doubling gives the top binade of the subnormals a normal fraction. Lower ones get code 0.
  const L::Bits bits = L::bits_of(largest);
  const L::Bits normalised = bits + L::min(bits - L::power(-126), L::word(0));
  const L::Bits carried = normalised + L::word(static_cast<std::int64_t>(rule.carry >> 29));
  const L::Bits field = hn::BitCast(L::DU{}, hn::ShiftRight<23>(hn::BitCast(L::DI{}, carried)));
  const L::Bits codes =
      L::min(L::max(field - L::word(rule.top_exponent), L::word(0)), L::word(254));
  return {codes, L::values_of(L::max(hn::ShiftLeft<23>(codes), L::bits_of(0x1p-127F)))};
}

HWY_INLINE LaneScales nvfp4_scales(const BlockRule& rule, L::Values largest) {
  const LaneCast<DF> cast(nvfp4_scale_plan());
  const L::Values tensor_scale = hn::Set(DF{}, rule.tensor_scale);
  const L::Values wanted = rule.multiplies() ? largest * hn::Set(DF{}, rule.to_block_scale)
                                             : largest / hn::Set(DF{}, 6) / tensor_scale;
  L::Values scale = cast.round<LaneMethod::by_addition>(wanted) * tensor_scale;
  if (rule.multiplies()) {
    const L::Values inverse = hn::Min(hn::Set(DF{}, 1) / scale, hn::Set(DF{}, FLT_MAX));
    scale = hn::IfThenZeroElse(scale == hn::Zero(DF{}), inverse);
  }
  return {cast.encode<LaneMethod::by_addition>(wanted), scale};
}

/// True if a divisor is zero.
HWY_INLINE bool choose_vector(const BlockRule& rule, const float* maxima, std::uint8_t* codes,
                              float* divisors) {
  const L::Values largest = hn::LoadU(DF{}, maxima);
  const LaneScales scales =
      rule.is_nvfp4() ? nvfp4_scales(rule, largest) : mx_scales(rule, largest);
  const L::Mask finite = L::less(L::bits_of(largest), L::infinity());
  const L::Bits nan = L::word(rule.is_nvfp4() ? kNvfp4NanScale : kMxNanScale);
  store_narrowed(L::DU{}, hn::IfThenElse(finite, scales.codes, nan), codes);
  const L::Bits kept = hn::IfThenElseZero(finite, L::bits_of(scales.divisors));
  hn::StoreU(L::values_of(kept), DF{}, divisors);
  return !hn::AllFalse(L::DU{}, kept == L::word(0));
}

/// Gives an encoder of single vectors the interface of ByteEncoder.
template <class Encoder>
struct FourAtATime {
  Encoder encoder;

  HWY_INLINE explicit FourAtATime(const Format& format) : encoder(format) {}

  HWY_INLINE void store(const bytes::FourVectors& x, std::uint8_t* out) const {
    store_four_narrowed(
        L::DU{}, {encoder.code(x[0]), encoder.code(x[1]), encoder.code(x[2]), encoder.code(x[3])},
        out);
  }
};

template <class Encoder, bool Multiplies>
void encode_as(const Format& format, const float* values, const BlockRows rows,
               const float* factors, std::uint8_t* codes, const float* upcoming) {
  constexpr std::size_t kPiece = BlockRows::kBlockMultiple;
  // A block's index in fixed point. It is exact as far as a row goes.
  constexpr int kPlaces = 16;
  const std::size_t per_piece = ((kPiece << kPlaces) + rows.block - 1) / rows.block;
  const std::size_t blocks_in_row = rows.blocks_in_row();
  const Encoder encoder(format);
  const std::uintptr_t distance =
      reinterpret_cast<std::uintptr_t>(upcoming) - reinterpret_cast<std::uintptr_t>(values);
  for (std::size_t row = 0; row < rows.rows; ++row) {
    std::size_t index = row * blocks_in_row << kPlaces;
    for (std::size_t i = row * rows.length; i < (row + 1) * rows.length; i += bytes::kGroup) {
      bytes::FourVectors x;
      HWY_UNROLL(4)
      for (std::size_t k = 0; k < x.size(); ++k) {
        const float* from = values + i + k * kFloats;
        if (k * kFloats % kPiece == 0) {
          // Fetches the run after this one, whose maxima would otherwise wait for memory.
          const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(from) + distance;
          hwy::Prefetch(reinterpret_cast<const float*>(ahead));  // NOLINT(*-int-to-ptr)
        }
        const L::Values factor = hn::Set(DF{}, factors[index >> kPlaces]);
        x[k] = Multiplies ? hn::LoadU(DF{}, from) * factor : hn::LoadU(DF{}, from) / factor;
        if ((k + 1) * kFloats % kPiece == 0) index += per_piece;
      }
      encoder.store(x, codes + i);
    }
  }
}

template <bool Multiplies>
auto block_encoder_for(const Format& format) {
  if (format.is_integer()) return &encode_as<FourAtATime<IntegerEncoder<DF>>, Multiplies>;
  if (format.is_table()) return &encode_as<FourAtATime<TableEncoder<DF>>, Multiplies>;
  return &encode_as<ByteEncoder, Multiplies>;
}

}  // namespace

bool block_scales_kernel(const BlockRule& rule, const float* maxima, std::size_t count,
                         std::uint8_t* codes, float* divisors) {
  bool any_zero = false;
  std::size_t i = 0;
  for (; i + kFloats <= count; i += kFloats) {
    any_zero = choose_vector(rule, maxima + i, codes + i, divisors + i) || any_zero;
  }
  if (i == count) return any_zero;
  float padded[kFloats];
  std::uint8_t padded_codes[kFloats];
  for (std::size_t lane = 0; lane < kFloats; ++lane) {
    padded[lane] = maxima[std::min(i + lane, count - 1)];
  }
  any_zero = choose_vector(rule, padded, padded_codes, padded) || any_zero;
  std::copy_n(padded_codes, count - i, codes + i);
  std::copy_n(padded, count - i, divisors + i);
  return any_zero;
}

void encode_blocks_kernel(const CastPlan& plan, const BlockRule& rule, const float* values,
                          const BlockRows& rows, const float* divisors, std::uint8_t* codes,
                          const float* upcoming) {
  HWY_ALIGN std::array<float, BlockRows::kMostBlocks + kFloats> inverses;
  if (rule.gives_powers()) {  // The inverse of a power of two is exact.
    for (std::size_t i = 0, end = rows.blocks() + bytes::kGroup / BlockRows::kBlockMultiple;
         i < end; i += kFloats) {
      hn::Store(hn::Set(DF{}, 1) / hn::LoadU(DF{}, divisors + i), DF{}, &inverses[i]);
    }
    divisors = inverses.data();
  }
  const auto encode = rule.gives_powers() || rule.multiplies()
                          ? block_encoder_for<true>(plan.format)
                          : block_encoder_for<false>(plan.format);
  encode(plan.format, values, rows, divisors, codes, upcoming);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class T>
bool block_scales_definition(const BlockRule& rule, const T* maxima, std::size_t count,
                             std::uint8_t* codes, T* divisors) {
  bool any_zero = false;
  for (std::size_t i = 0; i < count; ++i) {
    const BlockScale<T> scale = block_scale(rule, maxima[i]);
    codes[i] = scale.code;
    divisors[i] = scale.divisor;
    any_zero = any_zero || scale.divisor == 0;
  }
  return any_zero;
}

void encode_blocks_definition(const CastPlan& plan, const BlockRule& rule, const float* values,
                              const BlockRows& rows, const float* divisors, std::uint8_t* codes,
                              const float* /*upcoming*/) {
  rows.for_each_block([&](std::size_t block, std::size_t first, std::size_t count) {
    for (std::size_t i = first; i < first + count; ++i) {
      codes[i] = encode_value(plan, block_quotient(rule.multiplies(), values[i], divisors[block]));
    }
  });
}

}  // namespace

bool choose_block_scales(const BlockRule& rule, const float* maxima, std::size_t count,
                         std::uint8_t* codes, float* divisors) {
  return FEWBITS_DISPATCH(block_scales_kernel, &block_scales_definition<float>)(rule, maxima, count,
                                                                                codes, divisors);
}

bool choose_block_scales(const BlockRule& rule, const double* maxima, std::size_t count,
                         std::uint8_t* codes, double* divisors) {
  return block_scales_definition(rule, maxima, count, codes, divisors);
}

void encode_blocks(const CastPlan& plan, const BlockRule& rule, const float* values,
                   const BlockRows& rows, const float* divisors, std::uint8_t* codes,
                   const float* upcoming) {
  FEWBITS_DISPATCH(encode_blocks_kernel, &encode_blocks_definition)
  (plan, rule, values, rows, divisors, codes, upcoming);
}

}  // namespace fewbits::detail
#endif
