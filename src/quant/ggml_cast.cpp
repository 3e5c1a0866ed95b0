#include "quant/ggml_cast.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/axes.hpp"
#include "tensor/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quant/ggml_cast.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#ifndef FEWBITS_GGML_CAST_ONCE
#define FEWBITS_GGML_CAST_ONCE
namespace fewbits::detail {
namespace {

constexpr std::size_t kGgmlBlock = 32;
/// The kernel chooses the scales of this many elements at once, and leaves fewer to the definition.
constexpr std::size_t kGgmlGroup = 8 * kGgmlBlock;
constexpr std::size_t kGgmlRun = 2 * kRunLength;

/// Blocks that follow each other, but for the last, which may lie in a padded copy.
struct GgmlRun {
  std::size_t blocks;
  const float* values;
  std::uint8_t* codes;
  float* scales;
  const float* last_values = values + (blocks - 1) * kGgmlBlock;
  std::uint8_t* last_codes = codes + (blocks - 1) * kGgmlBlock;

  [[nodiscard]] const float* values_of(std::size_t block) const {
    return block + 1 < blocks ? values + block * kGgmlBlock : last_values;
  }
  [[nodiscard]] std::uint8_t* codes_of(std::size_t block) const {
    return block + 1 < blocks ? codes + block * kGgmlBlock : last_codes;
  }
};

/// The definition. Returns the scale, which is rounded to fp16 only after the codes are chosen.
[[gnu::noinline]] float encode_ggml_block(bool is_q4, const float* values, std::uint8_t* codes) {
  float extreme = 0;  // The first of the largest magnitude.
  for (std::size_t i = 0; i < kGgmlBlock; ++i) {
    if (!std::isfinite(values[i])) {
      std::fill_n(codes, kGgmlBlock, is_q4 ? 8 : 0);
      return NAN;
    }
    if (std::abs(values[i]) > std::abs(extreme)) extreme = values[i];
  }
  const float scale = is_q4 ? extreme / -8 : std::abs(extreme) / 127;
  // ggml leaves the codes undefined where this overflows. The scale is 0 in fp16 there.
  const float inverse = std::isfinite(1 / scale) ? 1 / scale : 0;
  for (std::size_t i = 0; i < kGgmlBlock; ++i) {
    const float scaled = values[i] * inverse;
    codes[i] = static_cast<std::uint8_t>(is_q4 ? std::min(static_cast<int>(scaled + 8.5F), 15)
                                               : static_cast<int>(std::round(scaled)));
  }
  return scale;
}

}  // namespace
}  // namespace fewbits::detail
#endif

#if FEWBITS_VECTOR_TARGET
#include "quant/lane_maxima-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

using Capped = hn::CappedTag<float, 8>;
using CappedSigned = hn::RebindToSigned<Capped>;
using CappedUnsigned = hn::RebindToUnsigned<Capped>;
constexpr std::size_t kAtOnce = hn::MaxLanes(Capped{});
constexpr std::size_t kVectors = kGgmlBlock / kAtOnce;

HWY_INLINE void store_codes(const hn::Vec<CappedSigned>* words, std::int8_t most,
                            std::uint8_t* codes) {
  auto* bytes = reinterpret_cast<std::int8_t*>(codes);
#if HWY_TARGET == HWY_AVX2
  // A third of the shuffles that four DemoteTo take.
  const hn::ScalableTag<std::int8_t> d;
  const __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32(words[0].raw, words[1].raw),
                                           _mm256_packs_epi32(words[2].raw, words[3].raw));
  const hn::Vec<decltype(d)> ordered{
      _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7))};
  hn::StoreU(hn::Min(ordered, hn::Set(d, most)), d, bytes);
#else
  const hn::Rebind<std::int8_t, Capped> d;
  for (std::size_t i = 0; i < kVectors; ++i) {
    hn::StoreU(hn::Min(hn::DemoteTo(d, words[i]), hn::Set(d, most)), d, bytes + i * kAtOnce);
  }
#endif
}

/// Each of the two passes fetches half of the run after this one, which need not exist.
HWY_INLINE void fetch_next_run(const float* values) {
  const std::uintptr_t ahead = reinterpret_cast<std::uintptr_t>(values) + kGgmlRun * sizeof(float);
  hwy::Prefetch(reinterpret_cast<const float*>(ahead));  // NOLINT(*-int-to-ptr)
}

/// The largest bits as signed integers are those of the largest positive value, and as unsigned
/// ones those of the lowest negative value, wherever there is such a value.
struct Extremes {
  hn::Vec<CappedSigned> above;
  hn::Vec<CappedUnsigned> below;
};

/// As `folded_maxima` has them. The last block lies at `last`.
template <std::size_t Blocks>
HWY_INLINE Extremes extremes_of(const float* values, const float* last) {
  if constexpr (Blocks == 1) {
    fetch_next_run(values);
    const auto first = hn::LoadU(Capped{}, last);
    Extremes found{hn::BitCast(CappedSigned{}, first), hn::BitCast(CappedUnsigned{}, first)};
    HWY_UNROLL(8)
    for (std::size_t i = kAtOnce; i < kGgmlBlock; i += kAtOnce) {
      const auto x = hn::LoadU(Capped{}, last + i);
      found = {hn::Max(found.above, hn::BitCast(CappedSigned{}, x)),
               hn::Max(found.below, hn::BitCast(CappedUnsigned{}, x))};
    }
    return found;
  } else {
    const float* middle = values + Blocks / 2 * kGgmlBlock;
    const Extremes a = extremes_of<Blocks / 2>(values, middle - kGgmlBlock);
    const Extremes b = extremes_of<Blocks / 2>(middle, last);
    return {folded_maxima<Blocks>(a.above, b.above), folded_maxima<Blocks>(a.below, b.below)};
  }
}

/// Of `kAtOnce` blocks. The inverse is 0 for the rare block that is left to the definition.
template <bool IsQ4>
HWY_INLINE void choose_scales(const float* values, const float* last, float* scales,
                              float* inverses) {
  const Capped d;
  const Extremes found = extremes_of<kAtOnce>(values, last);
  // Negative where the block has no value on that side.
  const auto above = found.above;
  const auto below = hn::BitCast(CappedSigned{}, found.below) ^ hn::Set(CappedSigned{}, INT32_MIN);
  const auto largest = hn::BitCast(d, hn::Max(above, below));
  auto is_usual = hn::And(largest > hn::Set(d, 0x1p-100F), largest < hn::Set(d, INFINITY));
  auto scale = IsQ4 ? largest * hn::Set(d, 0.125F) : largest / hn::Set(d, 127);
  if constexpr (IsQ4) {
    is_usual = hn::AndNot(hn::RebindMask(d, above == below), is_usual);
    scale = hn::IfThenElse(hn::RebindMask(d, above > below), hn::Neg(scale), scale);
  }
  hn::StoreU(scale, d, scales);
  hn::StoreU(hn::IfThenElseZero(is_usual, hn::Set(d, 1) / scale), d, inverses);
}

template <bool IsQ4>
HWY_INLINE void encode_block(const float* values, float inverse, std::uint8_t* codes) {
  const Capped d;
  hn::Vec<CappedSigned> words[kVectors];
  HWY_UNROLL(8)
  for (std::size_t i = 0; i < kVectors; ++i) {
    const auto scaled = hn::LoadU(d, values + i * kAtOnce) * hn::Set(d, inverse);
    // Truncation after adding the float below a half rounds ties away from zero, and no others.
    const auto added =
        IsQ4 ? hn::Set(d, 8.5F) : hn::CopySignToAbs(hn::Set(d, 0x1.fffffep-2F), scaled);
    words[i] = convert_in_range(CappedSigned{}, scaled + added);
  }
  store_codes(words, IsQ4 ? 15 : 127, codes);
}

template <bool IsQ4>
void encode_run(const GgmlRun& run) {
  std::array<float, kGgmlRun / kGgmlBlock> inverses;
  std::fill_n(inverses.data(), kAtOnce, 0);  // For too few blocks to fill a vector.
  for (std::size_t done = 0; run.blocks >= kAtOnce && done < run.blocks; done += kAtOnce) {
    const std::size_t i = std::min(done, run.blocks - kAtOnce);  // The last group may overlap.
    choose_scales<IsQ4>(run.values + i * kGgmlBlock, run.values_of(i + kAtOnce - 1), run.scales + i,
                        &inverses[i]);
  }
  const auto encode = [&](std::size_t i, std::size_t end, const float* values, std::uint8_t* codes)
                          HWY_ATTR {
                            for (; i < end; ++i, values += kGgmlBlock, codes += kGgmlBlock) {
                              fetch_next_run(values + kGgmlBlock / 2);
                              if (HWY_LIKELY(std::bit_cast<std::uint32_t>(inverses[i]) != 0)) {
                                encode_block<IsQ4>(values, inverses[i], codes);
                              } else {
                                run.scales[i] = encode_ggml_block(IsQ4, values, codes);
                              }
                            }
                          };
  encode(0, run.blocks - 1, run.values, run.codes);
  encode(run.blocks - 1, run.blocks, run.last_values, run.last_codes);
}

}  // namespace

void ggml_run_kernel(bool is_q4, const GgmlRun& run) {
  (is_q4 ? &encode_run<true> : &encode_run<false>)(run);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

void ggml_run_definition(bool is_q4, const GgmlRun& run) {
  for (std::size_t i = 0; i < run.blocks; ++i) {
    run.scales[i] = encode_ggml_block(is_q4, run.values_of(i), run.codes_of(i));
  }
}

/// Rows whose last block is short, by way of a copy with whole blocks. Of a row that fills a group,
/// only that block is copied.
void encode_padded(decltype(&ggml_run_definition) encode, bool is_q4, const float* values,
                   std::size_t rows, std::size_t length, std::uint8_t* codes, float* scales) {
  alignas(64) std::array<float, kGgmlRun> padded;
  alignas(64) std::array<std::uint8_t, kGgmlRun> padded_codes;
  const std::size_t pitch = round_up(length, kGgmlBlock);
  if (pitch >= kGgmlGroup) {
    const std::size_t head = pitch - kGgmlBlock;
    std::fill_n(padded.data(), kGgmlBlock, 0);
    for (std::size_t row = 0; row < rows; ++row, values += length, codes += length) {
      std::copy(values + head, values + length, padded.data());
      encode(is_q4, {pitch / kGgmlBlock, values, codes, scales + row * pitch / kGgmlBlock,
                     padded.data(), padded_codes.data()});
      std::copy_n(padded_codes.data(), length - head, codes + head);
    }
    return;
  }
  for (std::size_t row = 0; row < rows; ++row) {
    std::fill_n(&padded[(row + 1) * pitch - kGgmlBlock], kGgmlBlock, 0);
    std::copy_n(values + row * length, length, &padded[row * pitch]);
  }
  encode(is_q4, {rows * pitch / kGgmlBlock, padded.data(), padded_codes.data(), scales});
  for (std::size_t row = 0; row < rows; ++row) {
    std::copy_n(&padded_codes[row * pitch], length, codes + row * length);
  }
}

/// Blocks along the last axis. A row's last one may be short.
void encode_ggml_rows(const TensorView& values, bool is_q4, const Tensor& codes,
                      const Tensor& scales) {
  const std::size_t size = values.size();
  if (size == 0) return;
  const std::size_t width = values.rank() > 0 ? values.shape.back() : 1;
  const std::size_t length = width % kGgmlBlock == 0 ? size : width;
  const std::size_t blocks_in_row = ceil_div(length, kGgmlBlock);
  // A task is several short rows, or a part of a long one.
  const std::size_t most_rows = std::max<std::size_t>(kGgmlRun / kGgmlBlock / blocks_in_row, 1);
  const std::size_t parts = ceil_div(length, kGgmlRun);
  const Caster to_half(Format::fp16());
  const auto encode = FEWBITS_DISPATCH(ggml_run_kernel, &ggml_run_definition);
  const std::size_t tasks = ceil_div(size / length, most_rows) * parts;
  parallel_for(tasks, kTaskElements / kGgmlRun, [&](std::size_t begin, std::size_t end) {
    alignas(64) std::array<float, kGgmlRun> buffer;
    std::array<float, kGgmlRun / kGgmlBlock> wide{};
    std::array<std::uint16_t, wide.size()> halves;
    for (std::size_t i = begin; i < end; ++i) {
      const std::size_t top = i / parts * most_rows;
      const std::size_t rows = std::min(most_rows, size / length - top);
      const std::size_t column = i % parts * kGgmlRun;
      const std::size_t first = top * length + column;
      const std::size_t count = std::min(kGgmlRun, length - column);
      const std::size_t pitch = round_up(count, kGgmlBlock);
      const std::size_t blocks = rows * pitch / kGgmlBlock;
      const float* run = read_run(values, first, rows * count, buffer.data());
      auto* out = reinterpret_cast<std::uint8_t*>(codes.data) + first;
      if (pitch == count) {
        encode(is_q4, {blocks, run, out, wide.data()});
      } else {
        encode_padded(encode, is_q4, run, rows, count, out, wide.data());
      }
      const std::size_t block = top * blocks_in_row + column / kGgmlBlock;
      // All of them, since whole groups are quicker than the tail of one.
      to_half.encode(wide.data(), wide.size(), halves.data());
      std::copy_n(halves.data(), blocks, reinterpret_cast<std::uint16_t*>(scales.data) + block);
    }
  });
}

/// Blocks along another axis, by way of copies that have it last.
[[gnu::cold, gnu::noinline]] void encode_ggml_columns(const TensorView& values, std::size_t axis,
                                                      bool is_q4, Tensor& codes, Tensor& scales) {
  const auto turned = [&](const auto& view) {
    return with_axes_swapped(view, axis, values.rank() - 1);
  };
  const Tensor turned_codes(codes.type, turned(TensorView(codes)).shape);
  const Tensor turned_scales(scales.type, turned(TensorView(scales)).shape);
  encode_ggml_rows(turned(values), is_q4, turned_codes, turned_scales);
  codes = Tensor::copy_of(turned(TensorView(turned_codes)));
  scales = Tensor::copy_of(turned(TensorView(turned_scales)));
}

}  // namespace

Quantized encode_as_ggml(const TensorView& values, Scheme scheme, std::size_t axis) {
  const bool is_q4 = scheme.format.bits() == 4;
  Tensor codes(ElementType::codes_of(scheme.format), values.shape);
  Tensor scales(ElementType::codes_of(Format::fp16()),
                block_counts(values.shape, scheme.levels[0].block));
  if (axis + 1 >= values.rank()) {
    encode_ggml_rows(values, is_q4, codes, scales);
  } else {
    encode_ggml_columns(values, axis, is_q4, codes, scales);
  }
  return {std::move(scheme), std::move(codes), {std::move(scales)}};
}

}  // namespace fewbits::detail
#endif
