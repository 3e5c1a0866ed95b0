#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "fewbits/format.hpp"
#include "fewbits/rounding.hpp"

namespace fewbits {

/// A matrix unit whose instruction is reproduced bit for bit.
enum class Device : std::uint8_t {
  v100,
  a100,
  ada,
  h100,
  b200,
  mi300,
  h100_mma_sync,
  b200_mma_sync,
  rdna3,
};

/// How the products of a matrix multiplication are summed.
struct Accumulator {
  enum class Kind : std::uint8_t {
    fp32,     ///< One float32 FMA chain per output, in ascending k.
    exact,    ///< The exact sum, with scales and bias, rounded once to the output type.
    rounded,  ///< "FORMAT/N": the fp32 chain, rounded to `partials` every `interval` products.
    ipu,      ///< fp16/16 for 16-bit operands, fp16/32 for FP8.
    device,   ///< The instruction of `device`, chained in ascending k.
  };

  /// Which tiles of k a split takes.
  enum class Cut : std::uint8_t {
    contiguous,   ///< Neighbours.
    interleaved,  ///< Tile t goes to split t mod `split_k`.
  };

  /// The order in which the splits' sums p[0] ... p[S-1] are added.
  enum class Reduce : std::uint8_t {
    ascending,
    folded,  ///< p[S-1], then each p[i] + p[i+h] of the others, with h = ceil(S/2).
  };

  Kind kind = Kind::fp32;
  Device device = Device::h100;
  /// The format of the running sum. A device has fp32 or fp16.
  Format partials;
  std::size_t interval = 0;
  /// How `rounded` and `ipu` cast their running sum, with a number type's defaults.
  Rounding rounding = Round::nearest_even;
  std::optional<Overflow> overflow;
  /// Unless 0, restart from zero after this many products, and add the pieces in float32.
  std::size_t promote = 0;
  /// Sum this many splits of k separately, then add them in the format of the running sum.
  std::size_t split_k = 1;
  /// Unless 0, k makes T tiles of this length, and a contiguous split takes ceil(T / split_k).
  std::size_t tile = 0;
  Cut cut = Cut::contiguous;
  Reduce reduce = Reduce::ascending;

  /// fp32.
  Accumulator() = default;
  // NOLINTBEGIN(google-explicit-constructor): any argument of this type takes a text.
  Accumulator(const char* text) : Accumulator(parse(text)) {}
  Accumulator(const std::string& text) : Accumulator(parse(text)) {}
  // NOLINTEND(google-explicit-constructor)

  /// NAME[,key=value...]: "exact", "fp16/16,rounding=up", "h100,promote=128", "a100,partials=fp16".
  static Accumulator parse(std::string_view text);

  /// The spelling that `parse` reads. Of a stochastic rounding, only the seed has one.
  [[nodiscard]] std::string to_string() const;
};

}  // namespace fewbits
