#include "fewbits/packing.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "cast/codes.hpp"
#include "cast/kernels.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/parallel.hpp"
#include "quant/packing_kernels.hpp"
#include "tensor/layout.hpp"

namespace fewbits {
namespace detail {
namespace {

constexpr std::size_t kPackingStep = 4096;  // A multiple of 8, so that each run starts a byte.
constexpr std::size_t kPackingGrain = 64 * kPackingStep;

std::size_t packed_bytes(std::size_t count, int bits) {
  return count / 8 * bits + ceil_div(count % 8 * bits, 8);
}

template <class Code>
void pack_run(const Code* codes, std::size_t count, int bits, std::uint8_t* out) {
  std::size_t i = 0;
  if constexpr (sizeof(Code) == 1) {
    i = pack_vectors(codes, count, bits, out);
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
    i = unpack_vectors(packed, count, bits, codes);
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
void for_each_code_run(const Format& format, std::size_t count, const Visit& visit) {
  parallel_for(count, kPackingGrain, [&](std::size_t begin, std::size_t end) {
    for (std::size_t first = begin; first < end; first += kPackingStep) {
      with_code_type(format,
                     [&](auto code) { visit(code, first, std::min(kPackingStep, end - first)); });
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
  for_each_code_run(
      format, codes.size(), [&]<class Code>(Code, std::size_t first, std::size_t count) {
        alignas(64) std::array<Code, kPackingStep> run;
        if (!in_place) load_codes(codes, format, first, count, run.data());
        pack_run(in_place ? reinterpret_cast<const Code*>(codes.data) + first : run.data(), count,
                 bits, out + packed_bytes(first, bits));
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
  for_each_code_run(format, count, [&]<class Code>(Code, std::size_t first, std::size_t length) {
    alignas(64) std::array<std::uint8_t, kPackingStep * sizeof(Code)> run;
    load_low_bits(packed, packed_bytes(first, bits), packed_bytes(length, bits), 1, run.data());
    unpack_run(run.data(), length, bits, reinterpret_cast<Code*>(codes.data) + first);
  });
  return codes;
}

}  // namespace fewbits
