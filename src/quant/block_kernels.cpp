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
#include "cast/lanes/lane_rounder-inl.hpp"
#include "cast/lanes/lane_stores-inl.hpp"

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
  constexpr CastPlan kPlan = nvfp4_scale_plan();
  const LaneRounder<DF> rounder(kPlan);
  const L::Values tensor_scale = hn::Set(DF{}, rule.tensor_scale);
  const L::Values wanted = rule.multiplies() ? largest * hn::Set(DF{}, rule.to_block_scale)
                                             : largest / hn::Set(DF{}, 6) / tensor_scale;
  const L::Bits clamped = L::min(L::bits_of(wanted), L::bits_of(448.0F));
  L::Values scale = L::values_of(rounder.value_by_addition(clamped)) * tensor_scale;
  if (rule.multiplies()) {
    const L::Values inverse = hn::Min(hn::Set(DF{}, 1) / scale, hn::Set(DF{}, FLT_MAX));
    scale = hn::IfThenZeroElse(scale == hn::Zero(DF{}), inverse);
  }
  return {rounder.code<LaneMethod::by_addition>(clamped, L::word(0)), scale};
}

/// Gives an encoder of single vectors the interface of ByteEncoder.
template <class Encoder>
struct FourAtATime {
  Encoder encoder;

  HWY_INLINE explicit FourAtATime(const Format& format) : encoder(format) {}

  static void flush() {}

  HWY_INLINE void push(const bytes::FourVectors& x, std::uint8_t* out) const {
    store_four_narrowed(
        L::DU{}, {encoder.code(x[0]), encoder.code(x[1]), encoder.code(x[2]), encoder.code(x[3])},
        out);
  }
};

using Integers = FourAtATime<IntegerEncoder<DF>>;

template <class Encoder, bool Multiplies>
void encode_as(const Format& format, const float* values, const BlockRows rows,
               const float* factors, const float* zeros, std::uint8_t* codes) {
  constexpr std::size_t kPiece = BlockRows::kBlockMultiple;
  // A block's index in fixed point. It is exact as far as a row goes.
  constexpr int kPlaces = 16;
  const std::size_t per_piece = ((kPiece << kPlaces) + rows.block - 1) / rows.block;
  const std::size_t blocks_in_row = rows.blocks_in_row();
  Encoder encoder(format);
  const std::size_t distance = rows.size() * sizeof(float);
  // One loop for all rows, since a short row would spend as long on entering another.
  const std::size_t end = rows.size();
  std::size_t row_end = rows.length;
  std::size_t row_index = 0;
  for (std::size_t i = 0, index = 0; i < end;) {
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
      if (std::is_same_v<Encoder, Integers> && zeros != nullptr) {
        // The quotient is rounded before the zero is added.
        const L::Values whole = hn::Set(DF{}, 0x1.8p23F);
        x[k] = (x[k] + whole) - (whole - hn::Set(DF{}, zeros[index >> kPlaces]));
      }
      if ((k + 1) * kFloats % kPiece == 0) index += per_piece;
    }
    encoder.push(x, codes + i);
    i += bytes::kGroup;
    if (i < row_end) continue;
    i = row_end;
    row_end += rows.length;
    index = row_index += blocks_in_row << kPlaces;
  }
  encoder.flush();
}

}  // namespace

bool block_scales_kernel(const BlockRule& given, const float* maxima, std::size_t count,
                         std::uint8_t* codes, float* divisors) {
  const BlockRule rule = given;  // No store can change a copy.
  const bool is_nvfp4 = rule.is_nvfp4();
  const L::Bits nan = L::word(is_nvfp4 ? kNvfp4NanScale : kMxNanScale);
  std::array<std::uint8_t, BlockRows::kMostElements + kFloats> all_codes;
  auto zeros = hn::FirstN(L::DU{}, 0);
  for (std::size_t i = 0; i < count; i += kFloats) {
    L::Values largest = hn::LoadU(DF{}, maxima + i);
    if (count - i < kFloats) {
      largest = hn::IfThenElse(hn::FirstN(DF{}, count - i), largest, hn::Set(DF{}, maxima[i]));
    }
    const LaneScales scales = is_nvfp4 ? nvfp4_scales(rule, largest) : mx_scales(rule, largest);
    const L::Mask finite = L::less(L::bits_of(largest), L::infinity());
    store_narrowed(L::DU{}, hn::IfThenElse(finite, scales.codes, nan), &all_codes[i]);
    const L::Bits kept = hn::IfThenElseZero(finite, L::bits_of(scales.divisors));
    hn::StoreU(L::values_of(kept), DF{}, divisors + i);
    zeros = hn::Or(zeros, kept == L::word(0));
  }
  std::copy_n(all_codes.data(), count, codes);
  return !hn::AllFalse(L::DU{}, zeros);
}

void encode_blocks_kernel(const Format& format, const BlockRule& rule, const float* values,
                          const BlockRows& rows, const float* divisors, const float* zeros,
                          std::uint8_t* codes) {
  if (format.is_table()) {
    using Table = FourAtATime<TableEncoder<DF>>;
    return encode_as<Table, false>(format, values, rows, divisors, zeros, codes);
  }
  HWY_ALIGN std::array<float, BlockRows::kMostBlocks + kFloats> inverses;
  if (rule.gives_powers()) {  // The inverse of a power of two is exact.
    for (std::size_t i = 0, end = rows.blocks() + bytes::kGroup / BlockRows::kBlockMultiple;
         i < end; i += kFloats) {
      hn::Store(hn::Set(DF{}, 1) / hn::LoadU(DF{}, divisors + i), DF{}, &inverses[i]);
    }
    divisors = inverses.data();
  }
  const bool multiplies = rule.gives_powers() || rule.multiplies();
  const auto encode =
      format.is_integer()
          ? (multiplies ? &encode_as<Integers, true> : &encode_as<Integers, false>)
          : (multiplies ? &encode_as<ByteEncoder, true> : &encode_as<ByteEncoder, false>);
  encode(format, values, rows, divisors, zeros, codes);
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

void encode_blocks_definition(const Format& format, const BlockRule& rule, const float* values,
                              const BlockRows& rows, const float* divisors, const float* zeros,
                              std::uint8_t* codes) {
  const CastPlan plan = make_plan(format, Round::nearest_even, Overflow::saturate);
  rows.for_each_block([&](std::size_t block, std::size_t first, std::size_t count) {
    for (std::size_t i = first; i < first + count; ++i) {
      const double quotient = block_quotient(rule.multiplies(), values[i], divisors[block]);
      codes[i] =
          encode_value(plan, zeros != nullptr ? std::nearbyint(quotient) + zeros[block] : quotient);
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

void encode_blocks(const Format& format, const BlockRule& rule, const float* values,
                   const BlockRows& rows, const float* divisors, const float* zeros,
                   std::uint8_t* codes) {
  FEWBITS_DISPATCH(encode_blocks_kernel, &encode_blocks_definition)
  (format, rule, values, rows, divisors, zeros, codes);
}

}  // namespace fewbits::detail
#endif
