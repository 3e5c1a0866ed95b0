#pragma once

// The element casts. A body is plain data, and is called once for each item of its launch.

#include <cmath>
#include <cstdint>

#include "cast/draws/noise_definition.hpp"
#include "cast/draws/philox.hpp"
#include "cuda/elements.hpp"
#include "quant/scale_rules.hpp"

namespace fewbits::detail::gpu {

/// Where the draws of a stochastic cast come from.
struct Draws {
  int bits = 0;  ///< 0 for a deterministic cast.
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  Elements given{};  ///< If it has data, it replaces the seed's stream.

  /// Each draw in the top bits of a 32-bit word.
  [[nodiscard]] FEWBITS_PORTABLE Group of_group(std::uint64_t number, std::uint64_t size) const {
    Group words{};
    if (bits == 0) return words;
    if (given.data != nullptr) {
      words = given.load_group(number, size);
      FEWBITS_UNROLL
      for (std::size_t i = 0; i < kGroup; ++i) words[i] <<= 32 - bits;
      return words;
    }
    const std::uint64_t first = offset + number * kGroup;
    const std::uint64_t skipped = first % kGroup;
    const auto front = philox(seed, first / kGroup);
    const auto back = skipped == 0 ? front : philox(seed, (first + kGroup) / kGroup);
    // Choosing among constant indices keeps the words in registers.
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kGroup; ++i) {
      FEWBITS_UNROLL
      for (std::size_t j = 0; j < kGroup; ++j) {
        if ((i + skipped) % kGroup == j) words[i] = j < skipped ? back[j] : front[j];
      }
    }
    return words;
  }
};

/// How a value becomes a code.
struct Encoder {
  CastPlan plan{};
  bool shaped = false;
  ShapedNoise noise{};
  Draws draws{};

  [[nodiscard]] FEWBITS_OUT_OF_LINE std::uint32_t with_noise(double value,
                                                             std::uint32_t word) const {
    return encode_shaped(plan, noise, value, word);
  }

  [[nodiscard]] FEWBITS_PORTABLE std::uint32_t code_of(double value, std::uint64_t draw) const {
    const auto word = static_cast<std::uint32_t>(draw);
    return shaped ? with_noise(value, word) : encode_value(plan, value, word);
  }
};

/// A tensor of real values, of any floating-point type.
struct RealOutput {
  Elements elements{};
  CastPlan plan{};  ///< To the elements' format, if that is narrower than float32.

  /// The bits of a code's real value. A product of two floats is exact as a double, so it rounds
  /// once on its way to a narrow type.
  [[nodiscard]] FEWBITS_PORTABLE std::uint64_t bits_of(const Decoding& decoding, std::uint32_t code,
                                                       double scale) const {
    const ElementType& type = elements.type;
    const bool wide = type.kind == ElementType::Kind::float64;
    if (!wide && type.format == Format::fp32()) {
      const float real = real_value(decoding, code, static_cast<float>(scale));
      if (!std::isnan(real)) return std::bit_cast<std::uint32_t>(real);
    } else {
      const auto real =
          real_value<double>(decoding, code, wide ? scale : static_cast<float>(scale));
      if (!std::isnan(real)) return wide ? std::bit_cast<std::uint64_t>(real) : narrowed(real);
    }
    return nan_bits(type, is_negative_nan(decoding.format, code));
  }

  [[nodiscard]] FEWBITS_OUT_OF_LINE std::uint32_t narrowed(double real) const {
    return encode_value(plan, real);
  }
};

/// One number, or a tensor that is broadcast to the data's shape.
struct GivenScales {
  double fixed = 1;
  Elements tensor{};

  [[nodiscard]] FEWBITS_PORTABLE std::array<double, kGroup> of_group(std::uint64_t number,
                                                                     std::uint64_t size) const {
    std::array<double, kGroup> scales{fixed, fixed, fixed, fixed};
    if (tensor.data == nullptr) return scales;
    const Group bits = tensor.load_group(number, size);
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kGroup; ++i) scales[i] = value_of<double>(tensor.type, bits[i]);
    return scales;
  }
};

/// What gets rounded for an element, in the precision of T.
template <class T>
FEWBITS_PORTABLE double quotient_of(const ElementType& type, std::uint64_t bits, T scale) {
  const T value = value_of<T>(type, bits);
  if (std::isnan(value)) {
    return std::bit_cast<double>(nan_bits(ElementType::of<double>(), is_negative_nan(type, bits)));
  }
  return scale == 1 ? value : scaled_down(value, scale);
}

/// `encode` and `quantize`, in the precision of T. An item is a group.
template <class T>
struct CastBody {
  std::uint64_t size = 0;
  Elements values{};
  GivenScales scales{};
  Encoder encoder{};
  bool writes_codes = false;
  RealOutput out{};

  FEWBITS_PORTABLE void operator()(std::uint64_t number) const {
    const Format& format = encoder.plan.format;
    Group group = values.load_group(number, size);
    const auto scale = scales.of_group(number, size);
    const Group draws = encoder.draws.of_group(number, size);
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kGroup; ++i) {
      const double value = quotient_of(values.type, group[i], static_cast<T>(scale[i]));
      const std::uint32_t code = encoder.code_of(value, draws[i]);
      if (writes_codes) {
        group[i] = code;
      } else if (std::isnan(value) && !format.has_nan()) {
        group[i] = nan_bits(out.elements.type, false);
      } else {
        group[i] = out.bits_of({format}, code, scale[i]);
      }
    }
    out.elements.store_group(number, size, group);
  }
};

/// `decode` and `dequantize`. An item is a group.
struct DecodeBody {
  std::uint64_t size = 0;
  Elements codes{};
  Decoding decoding{};
  GivenScales scales{};
  RealOutput out{};

  FEWBITS_PORTABLE void operator()(std::uint64_t number) const {
    Group group = codes.load_group(number, size);
    const auto scale = scales.of_group(number, size);
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kGroup; ++i) {
      group[i] = out.bits_of(decoding, static_cast<std::uint32_t>(group[i]), scale[i]);
    }
    out.elements.store_group(number, size, group);
  }
};

/// Writes the input that each entry of a table stands for. An item is an entry.
struct KeysBody {
  Elements keys{};
  int dropped_bits = 0;

  FEWBITS_PORTABLE void operator()(std::uint64_t entry) const {
    keys.store(entry, entry << dropped_bits);
  }
};

/// A cast whose results lie ready in a table. An item is `kCount` elements of packed arrays.
template <class In, class Out>
struct LookupBody {
  static constexpr std::size_t kCount = 2 * kWidestAccess / std::max(sizeof(In), sizeof(Out));

  std::uint64_t size = 0;
  const In* in = nullptr;
  Out* out = nullptr;
  const Out* table = nullptr;
  int dropped_bits = 0;

  /// The last bit that is kept records whether any dropped one was set.
  [[nodiscard]] FEWBITS_PORTABLE Out result_of(std::uint32_t bits) const {
    const std::uint32_t dropped = (std::uint32_t{1} << dropped_bits) - 1;
    return table[(bits | ((bits & dropped) + dropped)) >> dropped_bits];
  }

  FEWBITS_PORTABLE void operator()(std::uint64_t item) const {
    const std::uint64_t first = item * kCount;
    if (first + kCount > size) {
      FEWBITS_NO_UNROLL
      for (std::uint64_t i = first; i < size; ++i) out[i] = result_of(in[i]);
      return;
    }
    const auto inputs = reinterpret_cast<const Pack<In, kCount>*>(in)[item];
    Pack<Out, kCount> results{};
    FEWBITS_UNROLL
    for (std::size_t i = 0; i < kCount; ++i) results.words[i] = result_of(inputs.words[i]);
    reinterpret_cast<Pack<Out, kCount>*>(out)[item] = results;
  }
};

}  // namespace fewbits::detail::gpu
