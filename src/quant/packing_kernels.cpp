#include "quant/packing_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/packing_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "core/highway-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {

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
namespace fewbits::detail {
namespace {

std::size_t without_vectors(const std::uint8_t* /*from*/, std::size_t /*count*/, int /*bits*/,
                            std::uint8_t* /*to*/) {
  return 0;
}

}  // namespace

std::size_t pack_vectors(const std::uint8_t* codes, std::size_t count, int bits,
                         std::uint8_t* out) {
  return FEWBITS_DISPATCH(pack_kernel, &without_vectors)(codes, count, bits, out);
}

std::size_t unpack_vectors(const std::uint8_t* packed, std::size_t count, int bits,
                           std::uint8_t* codes) {
  return FEWBITS_DISPATCH(unpack_kernel, &without_vectors)(packed, count, bits, codes);
}

}  // namespace fewbits::detail
#endif
