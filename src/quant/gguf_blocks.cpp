#include "quant/gguf_blocks.hpp"

#include <bit>
#include <utility>

#include "cast/definition.hpp"
#include "fewbits/format.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/gguf_blocks.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#ifndef FEWBITS_GGUF_BLOCKS_ONCE
#define FEWBITS_GGUF_BLOCKS_ONCE
namespace fewbits::detail {
namespace {

/// The integer that each code of a table stands for. e2m1's are doubled, and its scales halved,
/// which is how ggml reads the exponent 255 as a number.
std::array<std::int8_t, 16> gguf_table(GgufValues values) {
  std::array<std::int8_t, 16> table{};
  for (std::uint32_t code = 0; code < table.size(); ++code) {
    table[code] =
        static_cast<std::int8_t>(values == GgufValues::e2m1 ? 2 * decode_value(Format::e2m1(), code)
                                                            : Format::iq4_nl().table()[code]);
  }
  return table;
}

/// 2^(exponent - 128)
[[gnu::always_inline]] inline float halved_scale(std::uint32_t exponent) {
  return std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23U);
}

}  // namespace
}  // namespace fewbits::detail
#endif

#if FEWBITS_VECTOR_TARGET
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

// No type changes its scale, or its place within a byte, more often.
constexpr unsigned kPiece = 16;

using Floats = hn::CappedTag<float, kPiece>;
using Codes = hn::FixedTag<std::uint8_t, kPiece>;

HWY_INLINE hn::Vec<Floats> spread_half(const std::uint8_t* bytes) {
  const auto bits = hn::Set(hn::Rebind<std::uint16_t, Floats>(), half_at(bytes));
  return hn::PromoteTo(Floats(), hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
}

/// The fields of elements [First, First + kPiece), moved up by `Above` bits.
template <GgufBits Bits, unsigned First, int Above>
HWY_INLINE hn::Vec<Codes> fields_of(const std::uint8_t* block) {
  const Codes d;
  const std::uint8_t* bytes = block + Bits.byte(First);
  if constexpr (Bits.run == 1) {
    static_assert(Bits.width == 1);
    alignas(16) static constexpr std::uint8_t kByte[]{0, 0, 0, 0, 0, 0, 0, 0,
                                                      1, 1, 1, 1, 1, 1, 1, 1};
    alignas(16) static constexpr std::uint8_t kBit[]{1, 2, 4, 8, 16, 32, 64, 128,
                                                     1, 2, 4, 8, 16, 32, 64, 128};
    const auto both =
        hn::BitCast(d, hn::Set(hn::Repartition<std::uint16_t, Codes>(), half_at(bytes)));
    const auto own = hn::TableLookupBytes(both, hn::Load(d, kByte));
    return hn::IfThenElseZero(hn::TestBit(own, hn::Load(d, kBit)), hn::Set(d, 1 << Above));
  } else {
    // Bits that cross into a neighbouring byte are masked off.
    constexpr int kDown = static_cast<int>(Bits.shift(First)) - Above;
    auto pairs = hn::BitCast(hn::Repartition<std::uint16_t, Codes>(), hn::LoadU(d, bytes));
    if constexpr (kDown > 0) pairs = hn::ShiftRight<kDown>(pairs);
    if constexpr (kDown < 0) pairs = hn::ShiftLeft<-kDown>(pairs);
    return hn::BitCast(d, pairs) & hn::Set(d, Bits.mask() << Above);
  }
}

template <std::size_t Type, unsigned First>
HWY_INLINE void decode_piece(const std::uint8_t* HWY_RESTRICT block, hn::Vec<Codes> table,
                             hn::Vec<Floats> d, hn::Vec<Floats> m, float* HWY_RESTRICT out) {
  static constexpr GgufBlock kType = kGgufBlocks[Type];
  static constexpr GgufNumbers kQ = kType.q;
  alignas(16) std::uint8_t unpacked[kPiece];
  const std::uint8_t* integers = block + kQ.low.byte(First);
  if constexpr (!kQ.is_signed()) {
    auto codes = fields_of<kQ.low, First, 0>(block);
    if constexpr (kQ.high.width > 0) codes = codes | fields_of<kQ.high, First, kQ.low.width>(block);
    if constexpr (kQ.zero != 0) codes = codes - hn::Set(Codes(), kQ.zero);
    if constexpr (kType.values != GgufValues::integers) codes = hn::TableLookupBytes(table, codes);
    hn::Store(codes, Codes(), unpacked);
    integers = unpacked;
  }
  const Floats floats;
  const hn::RebindToSigned<Floats> words;
  if constexpr (kType.parts > 1) {
    constexpr unsigned kPart = First / (kType.elements / kType.parts);
    d = d * hn::ConvertTo(floats, hn::Set(words, kType.s.value(block, kPart)));
    if constexpr (kType.m.has_value()) {
      m = m * hn::ConvertTo(floats, hn::Set(words, kType.t.value(block, kPart)));
    }
  }
  HWY_UNROLL(4)
  for (std::size_t i = 0; i < kPiece; i += hn::MaxLanes(floats)) {
    const auto q = hn::LoadU(hn::Rebind<std::int8_t, Floats>(),
                             reinterpret_cast<const std::int8_t*>(integers) + i);
    auto values = hn::ConvertTo(floats, hn::PromoteTo(words, q)) * d;
    if constexpr (kType.m.has_value()) values = kType.parts > 1 ? values - m : values + m;
    hn::StoreU(values, floats, out + First + i);
  }
}

template <std::size_t Type, unsigned... Piece>
HWY_INLINE void decode_pieces(const std::uint8_t* block, hn::Vec<Codes> table, float* out,
                              std::integer_sequence<unsigned, Piece...> /*pieces*/) {
  static constexpr GgufBlock kType = kGgufBlocks[Type];
  const auto d = kType.values == GgufValues::e2m1 ? hn::Set(Floats(), halved_scale(block[kType.d]))
                                                  : spread_half(block + kType.d);
  constexpr unsigned kOffset = kType.m.value_or(0);
  const auto m = spread_half(block + kOffset);
  (decode_piece<Type, Piece * kPiece>(block, table, d, m, out), ...);
}

template <std::size_t Type>
void decode_type(const std::uint8_t* blocks, std::size_t count, float* out) {
  static constexpr GgufBlock kType = kGgufBlocks[Type];
  const auto entries = gguf_table(kType.values);
  const auto table = hn::LoadU(Codes(), reinterpret_cast<const std::uint8_t*>(entries.data()));
  for (; count > 0; --count, blocks += kType.bytes, out += kType.elements) {
    decode_pieces<Type>(blocks, table, out,
                        std::make_integer_sequence<unsigned, kType.elements / kPiece>());
  }
}

template <std::size_t... Type>
constexpr auto decoders(std::index_sequence<Type...> /*types*/) {
  return std::array{&decode_type<Type>...};
}

}  // namespace

void gguf_blocks_kernel(const GgufBlock& type, const std::uint8_t* blocks, std::size_t count,
                        float* out) {
  static constexpr auto kDecoders = decoders(std::make_index_sequence<kGgufBlocks.size()>());
  kDecoders.at (&type - kGgufBlocks.data())(blocks, count, out);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void gguf_blocks_definition(const GgufBlock& type, const std::uint8_t* block, std::size_t count,
                            float* out) {
  const auto table = gguf_table(type.values);
  const auto half = [&](unsigned at) {
    return static_cast<float>(decode_value(Format::fp16(), half_at(block + at)));
  };
  for (; count > 0; --count, block += type.bytes) {
    const float d = type.values == GgufValues::e2m1 ? halved_scale(block[type.d]) : half(type.d);
    const float m = half(type.m.value_or(0));
    for (unsigned i = 0; i < type.elements; ++i, ++out) {
      const unsigned part = i / (type.elements / type.parts);
      const auto q =
          static_cast<float>(type.values == GgufValues::integers ? type.q.value(block, i)
                                                                 : table[type.q.code(block, i)]);
      if (type.parts == 1) {
        *out = type.m ? d * q + m : d * q;
      } else {
        *out = d * static_cast<float>(type.s.value(block, part)) * q;
        if (type.m) *out -= m * static_cast<float>(type.t.value(block, part));
      }
    }
  }
}

}  // namespace

void decode_gguf_blocks(const GgufBlock& type, const std::uint8_t* blocks, std::size_t count,
                        float* out) {
  FEWBITS_DISPATCH(gguf_blocks_kernel, &gguf_blocks_definition)(type, blocks, count, out);
}

}  // namespace fewbits::detail
#endif
