// AVX-512's VDPBF16PS is defined as two float32 FMAs in a row on a pair of bfloat16 values, the
// high half first, with subnormals taken as zero. Where the operands fit bfloat16 and no subnormal
// can arise, it therefore gives the chain's own bits. AMD's processors issue it as often as one
// FMA, which doubles their speed; Intel's gain nothing. Include this where HWY_TARGET is HWY_AVX3.

#ifndef FEWBITS_MATMUL_CHAIN_PAIRS_INL
#define FEWBITS_MATMUL_CHAIN_PAIRS_INL

#include <algorithm>
#include <array>
#include <cstdint>

#include "matmul/chain/chain.hpp"
#include "matmul/widen-inl.hpp"
#include "tensor/layout.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

/// A pair travels in the place of one float.
struct PairStep {
  static HWY_INLINE FloatVector apply(FloatVector a, FloatVector b, FloatVector sum) {
    // Not the intrinsic, which would let the compiler use the extension anywhere in this target.
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};

/// The smallest magnitude but zero among floats or bfloat16s. Doubling their bits drops the sign,
/// and subtracting 1 then makes a zero the largest.
template <class Bits>
class LeastMagnitude {
 public:
  HWY_INLINE LeastMagnitude() : least_(hn::Set(D(), static_cast<Bits>(~0U))) {}

  HWY_INLINE void add(const void* values, std::size_t count) {
    const auto* bits = static_cast<const Bits*>(values);
    for (std::size_t i = 0; i < count; i += hn::Lanes(D())) {
      const auto present = hn::FirstN(D(), std::min(count - i, hn::Lanes(D())));
      const auto lanes = hn::MaskedLoad(present, D(), bits + i);
      least_ = hn::Min(least_, hn::Sub(hn::Add(lanes, lanes), hn::Set(D(), 1)));
    }
  }
  /// A lower bound of its exponent field; 255 if all were zero.
  [[nodiscard]] HWY_INLINE int exponent_field() const {
    alignas(64) std::array<Bits, hn::MaxLanes(D())> lanes;
    hn::Store(least_, D(), lanes.data());
    return *std::min_element(lanes.begin(), lanes.end()) >> (8 * sizeof(Bits) - 8);
  }

 private:
  using D = hn::ScalableTag<Bits>;
  hn::Vec<D> least_;
};

/// log2 of a step that every value of the window is a multiple of.
HWY_INLINE int grid_exponent(const StoredMatrix& matrix, Range rows, Range columns) {
  const Format& format = matrix.format;
  if (format != Format::bf16()) return format.min_exponent() - format.man();
  LeastMagnitude<std::uint16_t> least;
  const std::size_t run = matrix.in_panels ? kPanelColumns : columns.size();
  for (std::size_t column = columns.begin; column < columns.end; column += run) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      least.add(matrix.at(row, column), std::min(run, columns.end - column));
    }
  }
  return least.exponent_field() - format.bias() - format.man();
}

struct Pairs {
  using Step = PairStep;
  static constexpr std::size_t kProducts = 2;

  static bool are_exact_and_faster(const Tile& tile, Range depth, const PartialRounding* rounding,
                                   const float* sums) {
    constexpr int kLeastNormal = -126;
    constexpr std::size_t kLeastRows = 4;
    static const bool fast = __builtin_cpu_is("amd") && __builtin_cpu_supports("avx512bf16");
    const Product& product = *tile.product;
    const int most_man = std::max(product.a.format.man(), product.b.format.man());
    if (!fast || tile.rows.size() < kLeastRows || most_man > Format::bf16().man()) return false;
    // There are no codes yet to search for the smallest.
    if (product.b.late != nullptr && product.b.format == Format::bf16()) return false;
    if (rounding != nullptr) {
      // Saturating a scaled sum could leave a subnormal one.
      const bool stays_normal =
          rounding->native_half || (tile.scales == nullptr && rounding->caster.format().max() >= 1);
      if (rounding->interval % 2 != 0 || !stays_normal) return false;
    }

    // Sums of multiples of the smallest normal are never subnormal.
    const int a = grid_exponent(product.a, tile.rows, depth);
    const int b = grid_exponent(product.b, depth, tile.columns);
    if (std::min({a, b, a + b}) < kLeastNormal) return false;
    LeastMagnitude<std::uint32_t> first;
    first.add(sums, tile.rows.size() * tile.stride);
    return first.exponent_field() > Format::fp32().man();
  }

  /// Writes a strip of b as rows of `kPanelColumns` pairs. A missing last value is -0, whose
  /// product with a's +0 leaves every sum as it is. `spare` has room for `kChainDepth` x 8 floats.
  static void pack_b(const StoredMatrix& b, Range depth, std::size_t first_column, float* spare,
                     float* out) {
    constexpr std::size_t kRowsAtOnce = kChainDepth * 8 / kPanelColumns;
    const hn::RebindToUnsigned<FloatLanes> du;
    for (std::size_t k = depth.begin; k < depth.end; k += kRowsAtOnce) {
      const std::size_t count = std::min(kRowsAtOnce, depth.end - k);
      widen(b, {k, k + count}, {first_column, first_column + kPanelColumns}, spare, kPanelColumns);
      if (count % 2 != 0) std::fill_n(spare + count * kPanelColumns, kPanelColumns, -0.0F);
      for (std::size_t row = 0; row < count; row += 2, out += kPanelColumns) {
        for (std::size_t j = 0; j < kPanelColumns; j += kFloatLanes) {
          const float* from = spare + row * kPanelColumns + j;
          const auto earlier = hn::BitCast(du, hn::Load(FloatLanes(), from));
          const auto later = hn::BitCast(du, hn::Load(FloatLanes(), from + kPanelColumns));
          const auto pairs = hn::Or(earlier, hn::ShiftRight<16>(later));
          hn::Store(hn::BitCast(FloatLanes(), pairs), FloatLanes(), out + j);
        }
      }
    }
  }

  /// Writes rows of a as pairs, `kChainDepth` apart. `spare` has room for as many rows of floats.
  static void pack_a(const StoredMatrix& a, Range rows, Range depth, float* spare, float* out) {
    constexpr std::size_t kSpareStride = 2 * kChainDepth;
    const FloatLanes d;
    const hn::RebindToUnsigned<FloatLanes> du;
    widen(a, rows, depth, spare, kSpareStride);
    const std::size_t padded = round_up(depth.size(), 2 * kFloatLanes);
    for (std::size_t i = 0; i < rows.size(); ++i, spare += kSpareStride, out += kChainDepth) {
      std::fill(spare + depth.size(), spare + padded, 0.0F);
      for (std::size_t k = 0; k < padded; k += 2 * kFloatLanes) {
        const auto low = hn::BitCast(du, hn::Load(d, spare + k));
        const auto high = hn::BitCast(du, hn::Load(d, spare + k + kFloatLanes));
        const auto pairs =
            hn::Or(hn::ConcatEven(du, high, low), hn::ShiftRight<16>(hn::ConcatOdd(du, high, low)));
        hn::Store(hn::BitCast(d, pairs), d, out + k / 2);
      }
    }
  }
};

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
