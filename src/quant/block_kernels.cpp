#include "quant/block_kernels.hpp"

#include <hwy/cache_control.h>

#include <algorithm>

#include "quant/magnitudes.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/block_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/lane_integers-inl.hpp"
#include "cast/lanes/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

using D = hn::ScalableTag<float>;
using L = LaneBits<D>;
constexpr std::size_t kLanes = hn::MaxLanes(D{});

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
  const LaneCast<D> cast(nvfp4_scale_plan());
  const L::Values tensor_scale = hn::Set(D{}, rule.tensor_scale);
  const L::Values wanted = rule.multiplies() ? largest * hn::Set(D{}, rule.to_block_scale)
                                             : largest / hn::Set(D{}, 6) / tensor_scale;
  L::Values scale = cast.round<LaneMethod::by_addition>(wanted) * tensor_scale;
  if (rule.multiplies()) {
    const L::Values inverse = hn::Min(hn::Set(D{}, 1) / scale, hn::Set(D{}, FLT_MAX));
    scale = hn::IfThenZeroElse(scale == hn::Zero(D{}), inverse);
  }
  return {cast.encode<LaneMethod::by_addition>(wanted), scale};
}

/// True if a divisor is zero.
HWY_INLINE bool choose_vector(const BlockRule& rule, const float* maxima, std::uint8_t* codes,
                              float* divisors) {
  const L::Values largest = hn::LoadU(D{}, maxima);
  const LaneScales scales =
      rule.is_nvfp4() ? nvfp4_scales(rule, largest) : mx_scales(rule, largest);
  const L::Mask finite = L::less(L::bits_of(largest), L::infinity());
  const L::Bits nan = L::word(rule.is_nvfp4() ? kNvfp4NanScale : kMxNanScale);
  store_narrowed(L::DU{}, hn::IfThenElse(finite, scales.codes, nan), codes);
  const L::Bits kept = hn::IfThenElseZero(finite, L::bits_of(scales.divisors));
  hn::StoreU(L::values_of(kept), D{}, divisors);
  return !hn::AllFalse(L::DU{}, kept == L::word(0));
}

/// A shorter LaneCast for the elements of block formats, which saturate, have a signed zero and
/// need no NaN. A magnitude is rounded by adding a float whose last place is the format's step
/// there, and whose low bits hold the first code of that binade. The sum's low byte is the code.
class ElementEncoder {
 public:
  HWY_INLINE explicit ElementEncoder(const Format& format)
      : largest_(L::bits_of(decode_value(format, format.max_code()))),
        first_field_(L::word(127 + format.min_exponent())),
        addend_per_field_(L::word((1 << 23) + (1 << format.man()))),
        addend_base_(
            L::word(((23 - format.man()) << 23) - ((127 + format.min_exponent()) << format.man()))),
        sign_bit_(L::word(sign_bit(format))) {}

  [[nodiscard]] HWY_INLINE L::Bits code(L::Values x) const {
    const L::Bits magnitude = L::min(L::bits_of(hn::Abs(x)), largest_);
    const L::Bits field = L::max(hn::ShiftRight<23>(magnitude), first_field_);
    const L::Values addend = L::values_of(field * addend_per_field_ + addend_base_);
    return hn::OrAnd(L::bits_of(L::values_of(magnitude) + addend), L::where_negative(L::bits_of(x)),
                     sign_bit_);
  }

 private:
  L::Bits largest_;
  L::Bits first_field_;
  L::Bits addend_per_field_;
  L::Bits addend_base_;
  L::Bits sign_bit_;
};

/// A `Length` other than 0 is the same as `length`.
template <class Encoder, bool Multiplies, std::size_t Length = 0>
void encode_as(const Format& format, const BlockRule& rule, const float* values, std::size_t blocks,
               std::size_t length, const float* divisors, std::uint8_t* codes,
               const float* upcoming) {
  if constexpr (Length != 0) length = Length;
  const Encoder encoder(format);
  const bool inverts = rule.gives_powers();  // The inverse of a power of two is exact.
  const std::uintptr_t distance =
      reinterpret_cast<std::uintptr_t>(upcoming) - reinterpret_cast<std::uintptr_t>(values);
  for (std::size_t block = 0; block < blocks; ++block) {
    const L::Values factor =
        hn::Set(D{}, Multiplies && inverts ? 1 / divisors[block] : divisors[block]);
    HWY_UNROLL(2)
    for (std::size_t done = 0; done < length; done += kBlockMultiple) {
      // Fetches the run after this one, whose maxima would otherwise wait for memory.
      const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(values) + distance;
      hwy::Prefetch(reinterpret_cast<const float*>(ahead));  // NOLINT(*-int-to-ptr)
      HWY_UNROLL(4)
      for (std::size_t i = 0; i < kBlockMultiple; i += kLanes, values += kLanes, codes += kLanes) {
        const L::Values x = hn::LoadU(D{}, values);
        store_narrowed(L::DU{}, encoder.code(Multiplies ? x * factor : x / factor), codes);
      }
    }
  }
}

template <bool Multiplies>
auto block_encoder_for(const Format& format, std::size_t length) {
  constexpr std::size_t kUsual = Multiplies ? 32 : 16;  // MX and NVFP4.
  if (format.is_integer()) return &encode_as<IntegerEncoder<D>, Multiplies>;
  if (format.is_table()) return &encode_as<TableEncoder<D>, Multiplies>;
  return length == kUsual ? &encode_as<ElementEncoder, Multiplies, kUsual>
                          : &encode_as<ElementEncoder, Multiplies>;
}

}  // namespace

bool block_scales_kernel(const BlockRule& rule, const float* maxima, std::size_t count,
                         std::uint8_t* codes, float* divisors) {
  bool any_zero = false;
  std::size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    any_zero = choose_vector(rule, maxima + i, codes + i, divisors + i) || any_zero;
  }
  if (i == count) return any_zero;
  float padded[kLanes];
  std::uint8_t padded_codes[kLanes];
  for (std::size_t lane = 0; lane < kLanes; ++lane) {
    padded[lane] = maxima[std::min(i + lane, count - 1)];
  }
  any_zero = choose_vector(rule, padded, padded_codes, padded) || any_zero;
  std::copy_n(padded_codes, count - i, codes + i);
  std::copy_n(padded, count - i, divisors + i);
  return any_zero;
}

void encode_blocks_kernel(const CastPlan& plan, const BlockRule& rule, const float* values,
                          std::size_t blocks, std::size_t length, const float* divisors,
                          std::uint8_t* codes, const float* upcoming) {
  const auto encode = rule.gives_powers() || rule.multiplies()
                          ? block_encoder_for<true>(plan.format, length)
                          : block_encoder_for<false>(plan.format, length);
  encode(plan.format, rule, values, blocks, length, divisors, codes, upcoming);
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
                              std::size_t blocks, std::size_t length, const float* divisors,
                              std::uint8_t* codes, const float* /*upcoming*/) {
  for (std::size_t i = 0; i < blocks * length; ++i) {
    codes[i] =
        encode_value(plan, block_quotient(rule.multiplies(), values[i], divisors[i / length]));
  }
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
                   std::size_t blocks, std::size_t length, const float* divisors,
                   std::uint8_t* codes, const float* upcoming) {
  FEWBITS_DISPATCH(encode_blocks_kernel, &encode_blocks_definition)
  (plan, rule, values, blocks, length, divisors, codes, upcoming);
}

}  // namespace fewbits::detail
#endif
