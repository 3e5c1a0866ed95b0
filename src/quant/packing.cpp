#include "fewbits/packing.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "cast/codes.hpp"
#include "cast/kernels.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/packing.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

// Both do the whole vectors of 4- and 6-bit codes, and return how many codes that was.

std::size_t pack_kernel(const std::uint8_t* codes, std::size_t count, int bits, std::uint8_t* out) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t lanes = hn::Lanes(d);
  hn::Vec<decltype(d)> v0, v1, v2, v3;
  std::size_t i = 0;
  for (; bits == 4 && i + 2 * lanes <= count; i += 2 * lanes, out += lanes) {
    const auto both_in_low_byte = [&](const std::uint8_t* from) HWY_ATTR {
      const auto pairs = hn::BitCast(hn::ScalableTag<std::uint16_t>{}, hn::LoadU(d, from));
      return hn::BitCast(d, pairs | hn::ShiftRight<4>(pairs));
    };
    hn::StoreU(hn::ConcatEven(d, both_in_low_byte(codes + i + lanes), both_in_low_byte(codes + i)),
               d, out);
  }
  for (; bits == 6 && i + 4 * lanes <= count; i += 4 * lanes, out += 3 * lanes) {
    hn::LoadInterleaved4(d, codes + i, v0, v1, v2, v3);
    hn::StoreInterleaved3(v0 | hn::ShiftLeft<6>(v1), hn::ShiftRight<2>(v1) | hn::ShiftLeft<4>(v2),
                          hn::ShiftRight<4>(v2) | hn::ShiftLeft<2>(v3), d, out);
  }
  return i;
}

std::size_t unpack_kernel(const std::uint8_t* packed, std::size_t count, int bits,
                          std::uint8_t* codes) {
  const hn::ScalableTag<std::uint8_t> d;
  const std::size_t lanes = hn::Lanes(d);
  const auto mask = hn::Set(d, bits == 4 ? 0x0F : 0x3F);
  hn::Vec<decltype(d)> v0, v1, v2;
  std::size_t i = 0;
  for (; bits == 4 && i + 2 * lanes <= count; i += 2 * lanes, packed += lanes) {
    v0 = hn::LoadU(d, packed);
    hn::StoreInterleaved2(v0 & mask, hn::ShiftRight<4>(v0), d, codes + i);
  }
  for (; bits == 6 && i + 4 * lanes <= count; i += 4 * lanes, packed += 3 * lanes) {
    hn::LoadInterleaved3(d, packed, v0, v1, v2);
    hn::StoreInterleaved4(v0 & mask, (hn::ShiftRight<6>(v0) | hn::ShiftLeft<2>(v1)) & mask,
                          (hn::ShiftRight<4>(v1) | hn::ShiftLeft<4>(v2)) & mask,
                          hn::ShiftRight<2>(v2), d, codes + i);
  }
  return i;
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kStep = 4096;  // A multiple of 8, so that each run starts a byte.
constexpr std::size_t kGrain = 64 * kStep;

std::size_t packed_bytes(std::size_t count, int bits) {
  return count / 8 * bits + ceil_div(count % 8 * bits, 8);
}

std::size_t without_vectors(const std::uint8_t* /*from*/, std::size_t /*count*/, int /*bits*/,
                            std::uint8_t* /*to*/) {
  return 0;
}

template <class Code>
void pack_run(const Code* codes, std::size_t count, int bits, std::uint8_t* out) {
  std::size_t i = 0;
  if constexpr (sizeof(Code) == 1) {
    i = FEWBITS_DISPATCH(pack_kernel, &without_vectors)(codes, count, bits, out);
    out += packed_bytes(i, bits);
  }
  std::uint64_t pending = 0;
  int filled = 0;
  for (; i < count; ++i) {
    pending |= std::uint64_t{codes[i]} << filled;
    for (filled += bits; filled >= 8; filled -= 8, pending >>= 8) {
      *out++ = static_cast<std::uint8_t>(pending);
    }
  }
  if (filled > 0) *out = static_cast<std::uint8_t>(pending);
}

template <class Code>
void unpack_run(const std::uint8_t* packed, std::size_t count, int bits, Code* codes) {
  std::size_t i = 0;
  if constexpr (sizeof(Code) == 1) {
    i = FEWBITS_DISPATCH(unpack_kernel, &without_vectors)(packed, count, bits, codes);
    packed += packed_bytes(i, bits);
  }
  std::uint64_t pending = 0;
  for (int filled = 0; i < count; ++i, filled -= bits, pending >>= bits) {
    for (; filled < bits; filled += 8) pending |= std::uint64_t{*packed++} << filled;
    codes[i] = static_cast<Code>(pending & ((std::uint64_t{1} << bits) - 1));
  }
}

/// Calls `visit(Code{}, first, count)` for each run of codes, on every thread.
template <class Visit>
void for_each_run(const Format& format, std::size_t count, const Visit& visit) {
  parallel_for(count, kGrain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t first = begin; first < end; first += kStep) {
      with_code_type(format, [&](auto code) { visit(code, first, std::min(kStep, end - first)); });
    }
  });
}

}  // namespace
}  // namespace detail

Tensor pack(const TensorView& codes, const Format& format) {
  using namespace detail;
  require_codes(codes, format);
  const int bits = format.bits();
  Tensor packed(ElementType::of<std::uint8_t>(), {packed_bytes(codes.size(), bits)});
  std::uint8_t* out = packed.values<std::uint8_t>().data();
  const bool in_place = codes.type == ElementType::codes_of(format) && is_dense(codes);
  for_each_run(format, codes.size(), [&]<class Code>(Code, std::size_t first, std::size_t count) {
    alignas(64) std::array<Code, kStep> run;
    if (!in_place) load_codes(codes, format, first, count, run.data());
    pack_run(in_place ? reinterpret_cast<const Code*>(codes.data) + first : run.data(), count, bits,
             out + packed_bytes(first, bits));
  });
  return packed;
}

Tensor unpack(const TensorView& packed, const Format& format, std::size_t count) {
  using namespace detail;
  const bool bytes = packed.type.bytes == 1 && packed.type.is_integer();
  if (!bytes && packed.size() > 0 && (!packed.type.is_integer() || find_wider_than(packed, 8))) {
    fail("packed codes must be bytes, not {}; view them as uint8", packed.type.to_string());
  }
  const int bits = format.bits();
  if (count / 8 > packed.size() || packed_bytes(count, bits) > packed.size()) {
    fail("{} bytes hold {} codes of {}, not {}", packed.size(), packed.size() * 8 / bits,
         format.to_string(), count);
  }
  Tensor codes(ElementType::codes_of(format), {count});
  for_each_run(format, count, [&]<class Code>(Code, std::size_t first, std::size_t length) {
    alignas(64) std::array<std::uint8_t, kStep * sizeof(Code)> run;
    load_low_bits(packed, packed_bytes(first, bits), packed_bytes(length, bits), 1, run.data());
    unpack_run(run.data(), length, bits, reinterpret_cast<Code*>(codes.data) + first);
  });
  return codes;
}

}  // namespace fewbits
#endif
