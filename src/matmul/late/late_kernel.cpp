#include <array>
#include <cstring>

#include "cast/caster.hpp"
#include "matmul/late/late_cast.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/late/late_kernel.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "matmul/turn-inl.hpp"
#include "matmul/widen-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace late {
namespace {

constexpr FloatLanes kFloats;
constexpr hn::RebindToSigned<FloatLanes> kInts;
using Ints = hn::Vec<decltype(kInts)>;
using Words = hn::Vec<hn::RebindToUnsigned<FloatLanes>>;
/// A vector of columns in each of four rows.
using Rows = std::array<FloatVector, 4>;

HWY_INLINE FloatVector floats_with(std::uint32_t bits) {
  return hn::Set(kFloats, std::bit_cast<float>(bits));
}

/// The four rows from `first` on, among those in words that `load_turned` gave.
template <class Widener>
HWY_INLINE Rows rows_in(const std::array<Words, 4>& words, std::size_t first) {
  Rows rows;
  FEWBITS_UNROLL
  for (std::size_t i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<Widener, FloatWidener>) {
      rows[i] = hn::BitCast(kFloats, words[i]);
    } else if constexpr (const Words pair = words[(first + i) / 2];
                         std::is_same_v<Widener, BrainWidener>) {
      rows[i] = i % 2 == 0 ? hn::BitCast(kFloats, hn::ShiftLeft<16>(pair))
                           : hn::And(hn::BitCast(kFloats, pair), floats_with(0xFFFF0000));
    } else {
      const Words half = hn::ShiftRight<16>(i % 2 == 0 ? hn::ShiftLeft<16>(pair) : pair);
      const auto bits =
          hn::DemoteTo(hn::Rebind<std::uint16_t, FloatLanes>(), hn::BitCast(kInts, half));
      rows[i] = hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, FloatLanes>(), bits));
    }
  }
  return rows;
}

/// What is done with the values. The sums have a loop for each kind of cast, since they have no
/// register to spare.
enum class Use : std::uint8_t { store, sum, round_and_sum, scale_and_sum };

/// The definition's cast, and where its results go: into rows of `out`, or into the chains of the
/// row `a`. Rows and columns count from the window's first.
template <Use kUse>
class Reader {
  static constexpr bool kStores = kUse == Use::store;

 public:
  /// What is held in registers for a vector of columns.
  struct Columns {
    std::size_t first;
    FloatVector sums;
    Ints largest;
  };

  HWY_INLINE Reader(const LateCast& cast, std::size_t column, const float* a, float* out,
                    std::size_t stride)
      : binade_mask_(floats_with(cast.rounder.binade_mask)),
        least_binade_(hn::Set(kFloats, cast.rounder.least_binade)),
        shifter_(hn::Set(kFloats, cast.rounder.shifter)),
        sign_mask_(floats_with(cast.rounder.sign_mask)),
        scales_(cast.scales != nullptr ? cast.scales + column : nullptr),
        largest_(cast.rounds ? cast.largest + column : nullptr),
        a_(a),
        out_(out),
        stride_(stride) {}

  [[nodiscard]] HWY_INLINE Columns open(std::size_t first) const {
    return {first, kStores ? hn::Zero(kFloats) : hn::LoadU(kFloats, out_ + first),
            rounds() ? hn::LoadU(kInts, largest_ + first) : hn::Zero(kInts)};
  }

  HWY_INLINE void close(const Columns& columns) const {
    if (!kStores) hn::StoreU(columns.sums, kFloats, out_ + columns.first);
    const Ints below = hn::Set(kInts, kUse == Use::round_and_sum ? 0x7FFFFF : 0);
    if (rounds()) hn::StoreU(hn::Or(columns.largest, below), kInts, largest_ + columns.first);
  }

  HWY_INLINE void take(Rows rows, std::size_t row, Columns& columns) const {
    if (rounds()) cast(rows, columns);
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if constexpr (kStores) {
        hn::StoreU(rows[i], kFloats, out_ + (row + i) * stride_ + columns.first);
      } else {
        columns.sums = hn::MulAdd(hn::Set(kFloats, a_[row + i]), rows[i], columns.sums);
      }
    }
  }

 private:
  [[nodiscard]] HWY_INLINE bool rounds() const {
    return kStores ? largest_ != nullptr : kUse != Use::sum;
  }

  HWY_INLINE void cast(Rows& rows, Columns& columns) const {
    const auto track = [&](const auto& magnitude) HWY_ATTR {
      columns.largest = hn::Max(columns.largest, hn::Max(hn::Max(magnitude(0), magnitude(1)),
                                                         hn::Max(magnitude(2), magnitude(3))));
    };
    const auto binade_of = [&](std::size_t i) HWY_ATTR {
      return hn::BitCast(kInts, hn::And(rows[i], binade_mask_));
    };
    if constexpr (kUse == Use::round_and_sum) {
      track(binade_of);
    } else {
      track([&](std::size_t i) HWY_ATTR { return hn::BitCast(kInts, hn::Abs(rows[i])); });
    }
    if (kStores ? scales_ != nullptr : kUse == Use::scale_and_sum) {
      const FloatVector scales = hn::LoadU(kFloats, scales_ + columns.first);
      FEWBITS_UNROLL
      for (FloatVector& value : rows) value = hn::Div(value, scales);
    }
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const auto binade =
          hn::BitCast(kFloats, hn::Max(binade_of(i), hn::BitCast(kInts, least_binade_)));
      const FloatVector rounded =
          hn::NegMulAdd(binade, shifter_, hn::MulAdd(binade, shifter_, rows[i]));
      rows[i] = kStores ? hn::OrAnd(rounded, rows[i], sign_mask_) : rounded;
    }
  }

  FloatVector binade_mask_;
  FloatVector least_binade_;
  FloatVector shifter_;
  FloatVector sign_mask_;
  const float* scales_;
  std::int32_t* largest_;
  const float* a_;
  float* out_;
  std::size_t stride_;
};

/// Columns that lie a multiple of this apart compete for the same cache sets, so parts of them are
/// copied first.
constexpr std::ptrdiff_t kCrowdedStep = 4096;
constexpr std::size_t kCopyBytes = 1024;
constexpr std::ptrdiff_t kCopyStep = kCopyBytes + kCacheLine;

HWY_NOINLINE const std::byte* gathered(const std::byte* from, std::ptrdiff_t step,
                                       std::size_t bytes, std::byte* copy) {
  const hn::ScalableTag<std::uint8_t> d;
  for (std::ptrdiff_t line = 0; line < std::ptrdiff_t{LateCast::kColumnUnit};
       ++line, from += step) {
    if (bytes != kCopyBytes) {
      std::memcpy(copy + line * kCopyStep, from, bytes);
      continue;
    }
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kCopyBytes; i += hn::MaxLanes(d)) {
      hn::Store(hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(from + i)), d,
                reinterpret_cast<std::uint8_t*>(copy + line * kCopyStep + i));
    }
  }
  return copy;
}

/// Goes down `kColumnUnit` columns at a time, and fetches later ones meanwhile.
template <class Widener, Use kUse>
HWY_NOINLINE void down_columns(const LateCast& cast, Range rows, Range columns, const float* a,
                               float* out, std::size_t stride) {
  constexpr std::size_t kBytes = sizeof(typename Widener::Code);
  constexpr std::size_t kVectors = LateCast::kColumnUnit / kFloatLanes;
  constexpr std::ptrdiff_t kUnit = LateCast::kColumnUnit;
  const Reader<kUse> reader(cast, columns.begin, a, out, stride);
  const std::ptrdiff_t step = cast.line_step;
  const std::size_t bytes = rows.size() * kBytes;
  const bool crowded = step % kCrowdedStep == 0;
  const std::size_t part_bytes = crowded ? kCopyBytes : bytes;
  HWY_ALIGN std::array<std::byte, kUnit * kCopyStep> copy;
  // Memory is quickest in order. So the next window's columns are fetched as two long runs, which
  // windows that go down the same columns continue.
  const auto width = static_cast<std::ptrdiff_t>(kUse == Use::store ? columns.size() : kUnit);
  const std::ptrdiff_t half = width / 2 * step;
  const std::ptrdiff_t offset = static_cast<std::ptrdiff_t>(rows.begin * kBytes) * width / 2;
  const std::byte* ahead = cast.at(0, columns.begin) + width * step + offset;
  for (std::size_t j = 0; j < columns.size(); j += kUnit) {
    const std::byte* const first = cast.at(rows.begin, columns.begin + j);
    if (kUse != Use::store) ahead = cast.at(0, columns.begin + j) + kUnit * step + offset;
    std::array<typename Reader<kUse>::Columns, kVectors> held;
    FEWBITS_UNROLL
    for (std::size_t v = 0; v < kVectors; ++v) held[v] = reader.open(j + v * kFloatLanes);
    for (std::size_t part = 0; part < bytes; part += part_bytes) {
      const std::size_t length = std::min(part_bytes, bytes - part);
      const std::byte* const from =
          crowded ? gathered(first + part, step, length, copy.data()) : first + part;
      const std::ptrdiff_t from_step = crowded ? kCopyStep : step;
      for (std::size_t at = 0; at < length; at += kTurnBytes, ahead += kUnit * kTurnBytes / 2) {
        FEWBITS_UNROLL
        for (std::size_t i = 0; i < kUnit * kTurnBytes / 2; i += kCacheLine) {
          __builtin_prefetch(ahead + i, 0, 2);
          __builtin_prefetch(ahead + half + i, 0, 2);
        }
        FEWBITS_UNROLL
        for (std::size_t v = 0; v < kVectors; ++v) {
          const auto line = static_cast<std::ptrdiff_t>(v * kFloatLanes);
          const auto words = load_turned<std::uint32_t>(from + line * from_step + at, from_step);
          FEWBITS_UNROLL
          for (std::size_t i = 0; i < kTurnBytes / kBytes; i += 4) {
            reader.take(rows_in<Widener>(words, i), (part + at) / kBytes + i, held[v]);
          }
        }
      }
    }
    FEWBITS_UNROLL
    for (const auto& vector : held) reader.close(vector);
  }
}

/// Goes along a few rows at a time, and fetches the next ones meanwhile.
template <class Widener, Use kUse>
HWY_NOINLINE void along_rows(const LateCast& cast, Range rows, Range columns, const float* a,
                             float* out, std::size_t stride) {
  using Code = typename Widener::Code;
  constexpr std::ptrdiff_t kRows = 8;
  const Reader<kUse> reader(cast, columns.begin, a, out, stride);
  const std::ptrdiff_t step = cast.line_step;
  // Short runs belong to a window that moves sideways.
  const std::size_t width = columns.size();
  const std::ptrdiff_t ahead = width <= kPanelColumns
                                   ? static_cast<std::ptrdiff_t>(kPanelColumns * sizeof(Code))
                                   : kRows * step;
  for (std::size_t k = 0; k < rows.size(); k += kRows) {
    const std::byte* first = cast.at(rows.begin + k, columns.begin);
    for (std::size_t j = 0; j < width; j += kFloatLanes, first += kFloatLanes * sizeof(Code)) {
      auto held = reader.open(j);
      if (j * sizeof(Code) % kCacheLine == 0) {
        FEWBITS_UNROLL
        for (std::ptrdiff_t i = 0; i < kRows; ++i)
          __builtin_prefetch(first + i * step + ahead, 0, 2);
      }
      FEWBITS_UNROLL
      for (std::ptrdiff_t row = 0; row < kRows; row += 4) {
        Rows values;
        FEWBITS_UNROLL
        for (std::ptrdiff_t i = 0; i < 4; ++i) {
          values[i] = Widener::load(reinterpret_cast<const Code*>(first + (row + i) * step));
        }
        reader.take(values, k + row, held);
      }
      reader.close(held);
    }
  }
}

template <class Widener, Use kUse>
auto walk_in_order(const LateCast& cast) {
  return cast.by_columns ? &down_columns<Widener, kUse> : &along_rows<Widener, kUse>;
}

template <Use kUse>
auto walk_for(const LateCast& cast) {
  return cast.source == Format::fp32()   ? walk_in_order<FloatWidener, kUse>(cast)
         : cast.source == Format::bf16() ? walk_in_order<BrainWidener, kUse>(cast)
                                         : walk_in_order<HalfWidener, kUse>(cast);
}

}  // namespace
}  // namespace late

/// Without `a`, it stores.
void late_kernel(const LateCast& cast, Range rows, Range columns, const float* a, float* out,
                 std::size_t stride) {
  using late::Use;
  const auto walk = a == nullptr             ? late::walk_for<Use::store>(cast)
                    : !cast.rounds           ? late::walk_for<Use::sum>(cast)
                    : cast.scales == nullptr ? late::walk_for<Use::round_and_sum>(cast)
                                             : late::walk_for<Use::scale_and_sum>(cast);
  walk(cast, rows, columns, a, out, stride);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

using LateKernel = void (*)(const LateCast&, Range, Range, const float*, float*, std::size_t);

void read_late_definition(const LateCast& cast, Range rows, Range columns, float* out,
                          std::size_t stride) {
  constexpr std::size_t kRun = 64;
  const Range lines = cast.by_columns ? columns : rows;
  const Range places = cast.by_columns ? rows : columns;
  std::array<float, kRun> run;
  for (std::size_t line = lines.begin; line < lines.end; ++line) {
    for (std::size_t place = places.begin; place < places.end; ++place) {
      const std::size_t row = cast.by_columns ? place : line;
      const std::size_t column = cast.by_columns ? line : place;
      const std::size_t i = (place - places.begin) % kRun;
      if (i == 0) {
        decode_codes(cast.source, cast.at(row, column), std::min(kRun, places.end - place),
                     run.data());
      }
      float value = run[i];
      if (cast.rounds) {
        const auto magnitude = std::bit_cast<std::int32_t>(std::abs(value));
        cast.largest[column] = std::max(cast.largest[column], magnitude);
        value = cast.rounder.round(cast.scales != nullptr ? value / cast.scales[column] : value);
      }
      out[(row - rows.begin) * stride + column - columns.begin] = value;
    }
  }
}

}  // namespace

void read_late(const LateCast& cast, Range rows, Range columns, float* out, std::size_t stride) {
  if (rows.size() == 0 || columns.size() == 0) return;
  const LateKernel kernel = FEWBITS_DISPATCH(late_kernel, LateKernel{});
  const std::size_t height = kernel != nullptr ? rows.size() - rows.size() % LateCast::kRowUnit : 0;
  const std::size_t width = columns.size() - columns.size() % LateCast::kColumnUnit;
  const Range upper{rows.begin, rows.begin + height};
  if (height > 0) {
    kernel(cast, upper, {columns.begin, columns.begin + width}, nullptr, out, stride);
  }
  if (width < columns.size()) {
    read_late_definition(cast, upper, {columns.begin + width, columns.end}, out + width, stride);
  }
  if (height < rows.size()) {
    read_late_definition(cast, {upper.end, rows.end}, columns, out + height * stride, stride);
  }
}

void sum_late(const LateCast& cast, const float* a, Range rows, Range columns, float* sums) {
  FEWBITS_DISPATCH(late_kernel, LateKernel{})(cast, rows, columns, a, sums, 0);
}

}  // namespace fewbits::detail
#endif
