// The common formats' codes, turned into a vector of floats by one or two instructions. Include
// this after highway.h, where FEWBITS_VECTOR_TARGET holds.

#if defined(FEWBITS_MATMUL_WIDEN_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FEWBITS_MATMUL_WIDEN_INL
#undef FEWBITS_MATMUL_WIDEN_INL
#else
#define FEWBITS_MATMUL_WIDEN_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <bit>
#include <cstdint>

#include "cast/lanes/lane_integers-inl.hpp"
#include "matmul/stored_matrix.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

using FloatLanes = hn::ScalableTag<float>;
using FloatVector = hn::Vec<FloatLanes>;
inline constexpr std::size_t kFloatLanes = hn::MaxLanes(FloatLanes());

inline constexpr std::size_t kCacheLine = 64;

/// Asks for a window within one panel, since the processor does not foresee short runs. It must be
/// inlined: GCC drops a call to a function that only prefetches.
HWY_INLINE void prefetch(const StoredMatrix& matrix, Range rows, Range columns) {
  const auto code_bytes = static_cast<std::size_t>(matrix.format.code_bytes());
  const std::size_t step = matrix.panel_of(columns.begin).size() * code_bytes;
  const std::size_t bytes = columns.size() * code_bytes;
  std::size_t offset = matrix.offset(rows.begin, columns.begin);
  for (std::size_t row = rows.begin; row < std::min(rows.end, matrix.rows); ++row, offset += step) {
    const std::byte* first = matrix.codes + offset;
    for (std::size_t i = 0; i < bytes; i += kCacheLine) __builtin_prefetch(first + i, 0, 2);
    if (bytes != step) __builtin_prefetch(first + bytes - 1, 0, 2);
  }
}

// A widener loads one vector of `Code`. A stored value is what `load` gives, times `factor()`.

struct FloatWidener {
  using Code = float;
  static constexpr float factor() { return 1; }
  static HWY_INLINE FloatVector load(const Code* codes) { return hn::LoadU(FloatLanes(), codes); }
};

struct HalfWidener {
  using Code = hwy::float16_t;
  static constexpr float factor() { return 1; }
  static HWY_INLINE FloatVector load(const Code* codes) {
    return hn::PromoteTo(FloatLanes(), hn::LoadU(hn::Rebind<Code, FloatLanes>(), codes));
  }
};

struct BrainWidener {
  using Code = std::uint16_t;
  static constexpr float factor() { return 1; }
  static HWY_INLINE FloatVector load(const Code* codes) {
    const auto words = load_widened(hn::RebindToUnsigned<FloatLanes>(), codes);
    return hn::BitCast(FloatLanes(), hn::ShiftLeft<16>(words));
  }
};

/// Moves a finite byte's sign, exponent and fraction to their places in an fp16, whose subnormals
/// then stand for the format's. Only the bias differs.
class ByteWidener {
 public:
  using Code = std::int8_t;

  static bool takes(const StoredMatrix& matrix) {
    const Format& format = matrix.format;
    const bool below_fp16_infinity =
        format.exp() < kHalfExp ||
        (format.exp() == kHalfExp && format.specials() == Specials::ieee);
    return matrix.known_finite && format.is_floating() && format.code_bytes() == 1 &&
           format.subnormals() && below_fp16_infinity && std::abs(format.bias()) <= kMostBias;
  }

  explicit ByteWidener(const Format& format)
      : to_place_(hn::Set(Halves(), static_cast<std::int16_t>(1 << (kHalfMan - format.man())))),
        mask_(hn::Set(Halves(), static_cast<std::int16_t>(0x8000 | ((0x400 << format.exp()) - 1)))),
        spare_bits_(16 - format.bits()),
        factor_(std::bit_cast<float>((127 + kHalfBias - format.bias()) << 23)) {}

  [[nodiscard]] float factor() const { return factor_; }
  HWY_INLINE FloatVector load(const Code* codes) const {
    const hn::Half<Halves> half;
    const auto halves =
        placed(half, codes, hn::LowerHalf(half, to_place_), hn::LowerHalf(half, mask_));
    return hn::PromoteTo(FloatLanes(), halves);
  }
  /// The fp16 values that `load` would widen, for two vectors.
  HWY_INLINE void store_halves(const Code* codes, hwy::float16_t* out) const {
    hn::Store(placed(Halves(), codes, to_place_, mask_), hn::Rebind<hwy::float16_t, Halves>(), out);
  }

 private:
  using Halves = hn::Repartition<std::int16_t, FloatLanes>;

  template <class D, class V>
  [[nodiscard]] HWY_INLINE hn::Vec<hn::Rebind<hwy::float16_t, D>> placed(D d, const Code* codes,
                                                                         V to_place, V mask) const {
    // The sign fills all bits above the code's, and the mask keeps the top one.
    V code = hn::PromoteTo(d, hn::LoadU(hn::Rebind<Code, D>(), codes));
    if (spare_bits_ != 8)
      code = hn::ShiftRightSame(hn::ShiftLeftSame(code, spare_bits_), spare_bits_);
    return hn::BitCast(hn::Rebind<hwy::float16_t, D>(), hn::And(hn::Mul(code, to_place), mask));
  }

  static constexpr int kHalfExp = 5;
  static constexpr int kHalfMan = 10;
  static constexpr int kHalfBias = 15;
  static constexpr int kMostBias = 64;

  hn::Vec<Halves> to_place_;
  hn::Vec<Halves> mask_;
  int spare_bits_;
  float factor_;
};

/// For integers or a table in single bytes.
template <class Decoder>
struct DecodingWidener {
  using Code = std::uint8_t;
  static constexpr float factor() { return 1; }
  HWY_INLINE FloatVector load(const Code* codes) const {
    return decoder.value(load_widened(hn::RebindToUnsigned<FloatLanes>(), codes));
  }

  Decoder decoder;
};

/// The nearest fp16 value, ties to even. Highway's own demotion truncates on some targets.
HWY_INLINE FloatVector round_to_half(FloatVector v) {
#if HWY_ARCH_X86
  return from_halves(FloatLanes(), to_halves(FloatLanes(), v));
#else
  return FloatVector(vcvt_f32_f16(vcvt_f16_f32(v.raw)));
#endif
}

/// Calls `Body::run(widener, arguments...)`. Returns false if no widener takes the matrix.
template <class Body, class... Arguments>
HWY_INLINE bool with_widener(const StoredMatrix& matrix, const Arguments&... arguments) {
  if (matrix.format == Format::fp32()) {
    Body::run(FloatWidener(), arguments...);
  } else if (matrix.format == Format::fp16()) {
    Body::run(HalfWidener(), arguments...);
  } else if (matrix.format == Format::bf16()) {
    Body::run(BrainWidener(), arguments...);
  } else if (ByteWidener::takes(matrix)) {
    Body::run(ByteWidener(matrix.format), arguments...);
  } else if (matrix.format.is_integer() && matrix.format.code_bytes() == 1) {
    Body::run(DecodingWidener<IntegerDecoder>{IntegerDecoder(matrix.format)}, arguments...);
  } else if (matrix.format.is_table()) {
    Body::run(DecodingWidener<TableDecoder>{TableDecoder(matrix.format)}, arguments...);
  } else {
    return false;
  }
  return true;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
