// Integers and tables, a vector at a time. Include this after highway.h, where
// FEWBITS_VECTOR_TARGET holds, and make each of these outside the loop.

#if defined(FEWBITS_CAST_LANE_INTEGERS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_CAST_LANE_INTEGERS_INL
#undef FEWBITS_CAST_LANE_INTEGERS_INL
#else
#define FEWBITS_CAST_LANE_INTEGERS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>

#include "cast/lanes/lane_decoder-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// The nearest-even `encode_integer`. A NaN gets any code.
template <class D>
class IntegerEncoder {
  using L = LaneBits<D>;
  using T = typename L::T;

 public:
  HWY_INLINE explicit IntegerEncoder(const Format& format)
      : least_(steps(format, cast_range(format).least)),
        most_(steps(format, cast_range(format).most)),
        addend_(steps(format, 1.5 * two_to_the(L::kMan))),
        zero_(L::word(format.zero())),
        mask_(L::word(code_mask(format))) {}

  /// The addend's last place is one step, so the sum's low bits are the rounded integer.
  [[nodiscard]] HWY_INLINE typename L::Bits code(typename L::Values x) const {
    return (L::bits_of(hn::Min(hn::Max(x, least_), most_) + addend_) + zero_) & mask_;
  }

 private:
  static HWY_INLINE typename L::Values steps(const Format& format, double count) {
    return hn::Set(D{}, static_cast<T>(count * two_to_the(format.min_exponent() - format.man())));
  }

  typename L::Values least_;
  typename L::Values most_;
  typename L::Values addend_;
  typename L::Bits zero_;
  typename L::Bits mask_;
};

/// The nearest-even `encode_in_table`. A NaN gets any code.
template <class D>
class TableEncoder {
  using L = LaneBits<D>;
  using T = typename L::T;

 public:
  HWY_INLINE explicit TableEncoder(const Format& format) {
    const auto table = format.table();
    for (std::size_t code = 0; code < limits_.size(); ++code) {
      const double middle = (double{table[code]} + table[code + 1]) / 2;
      const auto near = static_cast<T>(middle);
      const bool goes_up = near > middle || (near == middle && code % 2 != 0);
      limits_[code] = goes_up ? std::nextafter(near, std::numeric_limits<T>::lowest()) : near;
    }
  }

  [[nodiscard]] HWY_INLINE typename L::Bits code(typename L::Values x) const {
    typename L::Bits passed = L::word(0);
    HWY_UNROLL(15)
    for (std::size_t i = 0; i < Format::kTableSize - 1; ++i) {
      passed -= L::bits_of(hn::VecFromMask(D{}, x > hn::Set(D{}, limits_[i])));
    }
    return passed;
  }

 private:
  std::array<T, Format::kTableSize - 1> limits_;  ///< The last value that each code takes.
};

/// `decode_integer`.
class IntegerDecoder {
  using D = hn::ScalableTag<float>;
  using L = LaneBits<D>;

 public:
  HWY_INLINE explicit IntegerDecoder(const Format& format)
      : mask_(L::word(code_mask(format))),
        sign_(L::word(sign_bit(format))),
        zero_(L::word(std::int64_t{sign_bit(format)} + format.zero())),
        step_(L::values_of(L::power(format.min_exponent() - format.man()))) {}

  [[nodiscard]] HWY_INLINE L::Values value(L::Bits codes) const {
    return hn::ConvertTo(D{}, hn::BitCast(L::DI{}, ((codes & mask_) ^ sign_) - zero_)) * step_;
  }

 private:
  L::Bits mask_;
  L::Bits sign_;
  L::Bits zero_;
  L::Values step_;
};

/// Holds the table in as many vectors as it takes.
class TableDecoder {
  using D = hn::ScalableTag<float>;
  using L = LaneBits<D>;
  static constexpr std::size_t kLanes = hn::MaxLanes(D{});

 public:
  HWY_INLINE explicit TableDecoder(const Format& format) {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      parts_[i] = hn::LoadU(D{}, &format.table()[i * kLanes]);
    }
  }

  [[nodiscard]] HWY_INLINE L::Values value(L::Bits codes) const {
    const auto lanes = hn::IndicesFromVec(D{}, hn::BitCast(L::DI{}, codes & L::word(kLanes - 1)));
    const L::Bits part = codes & L::word(Format::kTableSize - kLanes);
    L::Values values = hn::TableLookupLanes(parts_[0], lanes);
    for (std::size_t i = 1; i < parts_.size(); ++i) {
      const auto here = hn::RebindMask(D{}, part == L::word(static_cast<std::int64_t>(i * kLanes)));
      values = hn::IfThenElse(here, hn::TableLookupLanes(parts_[i], lanes), values);
    }
    return values;
  }

 private:
  std::array<L::Values, Format::kTableSize / kLanes> parts_;
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
