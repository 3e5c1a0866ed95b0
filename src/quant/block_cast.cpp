#include "quant/block_cast.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <type_traits>
#include <utility>

#include "cast/runs.hpp"
#include "core/parallel.hpp"
#include "quant/block_kernels.hpp"
#include "quant/magnitudes.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kSpan = 2048;      // Elements that are worked on at once.
constexpr std::size_t kTileWidth = 512;  // Blocks that stand side by side in one tile.
constexpr std::size_t kLongestBlock = block_length(Scaling::mx);
constexpr std::size_t kBlockGrain = std::size_t{1} << 16;

template <class T>
struct alignas(64) Span : std::array<T, kSpan> {};

/// Repeats the first `period` elements until there are `count`.
template <class T>
void repeat(T* values, std::size_t period, std::size_t count) {
  for (; period < count; period *= 2) {
    std::copy_n(values, std::min(period, count - period), values + period);
  }
}

bool is_nearest_even(const CastPlan& plan) {
  return plan.random_bits == 0 && plan.mode == Round::nearest_even;
}

/// One thread's buffers and steps. T is the precision of the cast.
template <class T>
class Worker {
 public:
  Worker(const BlockCast& cast, const TensorView& values, const BlockOutput& out)
      : cast_(cast),
        values_(values),
        out_(out),
        whole_rows_(cast.scaling == Scaling::per_row),
        format_max_(whole_rows_ ? cast.caster.format().max() : 0) {}

  /// Blocks of consecutive elements. The last one may be short.
  void cast_run(std::size_t first, std::size_t count, std::size_t first_block) {
    const std::size_t length = cast_.layout.block;
    const std::size_t blocks = ceil_div(count, length);
    const T* run = read_run(values_, first, count, buffer_.data());
    const std::size_t whole = count / length;
    block_magnitudes(run, whole, length, maxima_.data());
    if (whole < blocks) {
      short_block_.fill(0);
      std::copy(run + whole * length, run + count, short_block_.data());
      block_magnitudes(short_block_.data(), 1, length, &maxima_[whole]);
    }
    choose_scales(first_block, blocks);

    auto* codes = static_cast<std::uint8_t*>(place_for_codes(first));
    if (!encode_nearest(run, count, codes, run + count)) {
      spread_scales(divisors_.data(), length, count, maxima_.data());
      cast_.caster.encode(run, count, codes, first, maxima_.data());
    }
    if (out_.real != nullptr) spread_scales(scales_.data(), length, count, spread_.data());
    finish(codes, first, count, length, spread_.data());
  }

  /// Whole rows whose last block is short, padded to whole blocks so that they go as one run. Only
  /// for nearest-even codes, which do not depend on an element's index.
  void cast_padded_rows(std::size_t first_row, std::size_t rows) {
    const std::size_t length = cast_.layout.length;
    const std::size_t block = cast_.layout.block;
    const std::size_t padded = round_up(length, block);
    T* const unused_so_far = divisors_.data();
    const T* run = read_run(values_, first_row * length, rows * length, unused_so_far);
    for (std::size_t row = 0; row < rows; ++row) {
      std::fill_n(&buffer_[(row + 1) * padded - block], block, T{0});
      std::copy_n(run + row * length, length, &buffer_[row * padded]);
    }
    const std::size_t blocks = rows * padded / block;
    block_magnitudes(buffer_.data(), blocks, block, maxima_.data());
    choose_scales(first_row * padded / block, blocks);
    auto* codes = reinterpret_cast<std::uint8_t*>(codes_.data());
    encode_nearest(buffer_.data(), rows * padded, codes, run + rows * length);
    finish(codes, 0, rows * padded, block, nullptr);
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(out_.codes + (first_row + row) * length, codes + row * padded, length);
    }
  }

  /// `width` blocks side by side, each with one element in each of `rows` rows. False as for
  /// `cast_in_blocks`.
  bool cast_tile(std::size_t first, std::size_t rows, std::size_t width, std::size_t first_block) {
    const std::size_t inner = cast_.layout.inner;
    // Rows that continue each other are taken several at a time.
    const std::size_t step = width == inner ? std::min(kSpan / width, rows) : 1;
    const auto for_each_part = [&](const auto& visit) {
      for (std::size_t row = 0; row < rows; row += step) {
        const std::size_t count = std::min(step, rows - row) * width;
        const std::size_t at = first + row * inner;
        visit(read_run(values_, at, count, buffer_.data()), at, count);
      }
    };

    std::fill_n(maxima_.data(), width == 1 ? 1 : step * width, T{0});
    for_each_part([&](const T* run, std::size_t /*at*/, std::size_t count) {
      if (width == 1 && whole_rows_) {
        maxima_[0] = std::max(maxima_[0], largest_finite(run, count));
      } else {
        fold_magnitudes(run, count, whole_rows_, maxima_.data());
      }
    });
    for (std::size_t left = width == 1 ? 1 : step; left > 1; left -= left / 2) {
      const T* upper_half = maxima_.data() + (left - left / 2) * width;
      fold_magnitudes(upper_half, left / 2 * width, false, maxima_.data());
    }
    choose_scales(first_block, width);
    repeat(divisors_.data(), width, step * width);
    if (out_.real != nullptr) repeat(scales_.data(), width, step * width);

    bool held = true;
    for_each_part([&](const T* run, std::size_t at, std::size_t count) {
      void* codes = place_for_codes(at);
      held = cast_.caster.encode(run, count, codes, at, divisors_.data()) && held;
      finish(static_cast<std::uint8_t*>(codes), at, count, 1, scales_.data());
    });
    return held || !whole_rows_;
  }

 private:
  /// From `maxima_`: sets `divisors_`, and either `scales_` or the output's scales.
  void choose_scales(std::size_t first_block, std::size_t count) {
    if (whole_rows_) {
      const bool strict = needs_strict_scale(cast_.caster.plan());
      for (std::size_t i = 0; i < count; ++i) {
        divisors_[i] = scales_[i] = scale_to_fit(maxima_[i], format_max_, strict);
      }
      if (out_.real != nullptr) return;
      std::memcpy(out_.scales + first_block * sizeof(float), scales_.data(), count * sizeof(float));
      return;
    }
    auto* codes = out_.real != nullptr ? scale_codes_.data()
                                       : reinterpret_cast<std::uint8_t*>(out_.scales) + first_block;
    any_void_ = choose_block_scales(cast_.rule, maxima_.data(), count, codes, divisors_.data());
    if (out_.real == nullptr) return;
    decode_codes(block_scale_format(cast_.scaling), codes, count, scales_.data());
  }

  /// The common case has a kernel that needs no scale per element.
  bool encode_nearest(const T* run, std::size_t count, std::uint8_t* codes,
                      const T* upcoming) const {
    if constexpr (std::is_same_v<T, float>) {
      const CastPlan& plan = cast_.caster.plan();
      if (!is_nearest_even(plan)) return false;
      const std::size_t length = cast_.layout.block;
      const std::size_t whole = count / length;
      encode_blocks(plan, run, whole, length, divisors_.data(), codes, upcoming);
      if (whole * length == count) return true;
      std::array<std::uint8_t, kLongestBlock> last;
      encode_blocks(plan, short_block_.data(), 1, length, &divisors_[whole], last.data(), upcoming);
      std::copy_n(last.data(), count - whole * length, codes + whole * length);
      return true;
    }
    return false;
  }

  void* place_for_codes(std::size_t first) {
    if (out_.real != nullptr) return codes_.data();
    return out_.codes + first * cast_.caster.format().code_bytes();
  }

  /// Mends and delivers a run of codes, of which `length` in a row share a divisor.
  void finish(std::uint8_t* codes, std::size_t first, std::size_t count, std::size_t length,
              const float* scale_of_each) {
    for (std::size_t i = 0, block = 0; any_void_ && i < count; i += length, ++block) {
      if (divisors_[block] == 0) std::fill_n(codes + i, std::min(length, count - i), 0);
    }
    const bool twos_complement = cast_.scaling == Scaling::mxint8;
    if (twos_complement) std::transform(codes, codes + count, codes, to_twos_complement);
    if (out_.real != nullptr) {
      store_real({cast_.caster.format(), twos_complement, cast_.rule.tensor_scale}, codes,
                 scale_of_each, first, count, *out_.real);
    }
  }

  Span<T> buffer_;
  Span<T> maxima_;
  Span<T> divisors_;
  Span<float> scales_;
  Span<float> spread_;
  Span<std::uint32_t> codes_;
  Span<std::uint8_t> scale_codes_;
  std::array<T, kLongestBlock> short_block_;  ///< Padded with zeros.
  const BlockCast& cast_;
  const TensorView& values_;
  const BlockOutput& out_;
  bool whole_rows_;
  double format_max_;
  bool any_void_ = false;
};

template <class T>
void cast_along(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  BlockLayout layout = cast.layout;
  if (layout.length % layout.block == 0) layout.length *= std::exchange(layout.outer, 1);
  const std::size_t rows_at_once = kSpan / round_up(layout.length, layout.block);
  if (std::is_same_v<T, float> && is_nearest_even(cast.caster.plan()) && out.real == nullptr &&
      layout.outer > 1 && rows_at_once >= 2) {
    parallel_for(layout.outer, kBlockGrain / layout.length,
                 [&](std::size_t begin, std::size_t end) {
                   Worker<T> worker(cast, values, out);
                   for (std::size_t row = begin; row < end; row += rows_at_once) {
                     worker.cast_padded_rows(row, std::min(rows_at_once, end - row));
                   }
                 });
    return;
  }
  const std::size_t runs = ceil_div(layout.length, kSpan);
  const std::size_t blocks = ceil_div(layout.length, layout.block);
  const std::size_t grain = kBlockGrain / std::min(kSpan, layout.length);
  parallel_for(layout.outer * runs, grain, [&](std::size_t begin, std::size_t end) {
    Worker<T> worker(cast, values, out);
    for (std::size_t i = begin; i < end; ++i) {
      const std::size_t row = i / runs;
      const std::size_t column = i % runs * kSpan;
      worker.cast_run(row * layout.length + column, std::min(kSpan, layout.length - column),
                      row * blocks + column / layout.block);
    }
  });
}

template <class T>
bool cast_across(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  const BlockLayout& layout = cast.layout;
  const std::size_t blocks = ceil_div(layout.length, layout.block);
  const std::size_t tiles = ceil_div(layout.inner, kTileWidth);
  const std::size_t grain =
      ceil_div(kBlockGrain, layout.block * std::min(kTileWidth, layout.inner));
  std::atomic<bool> held = true;
  parallel_for(layout.outer * blocks * tiles, grain, [&](std::size_t begin, std::size_t end) {
    Worker<T> worker(cast, values, out);
    for (std::size_t i = begin; i < end; ++i) {
      const std::size_t band = i / tiles;
      const std::size_t column = i % tiles * kTileWidth;
      const std::size_t row = band % blocks * layout.block;
      if (!worker.cast_tile((band / blocks * layout.length + row) * layout.inner + column,
                            std::min(layout.block, layout.length - row),
                            std::min(kTileWidth, layout.inner - column),
                            band * layout.inner + column)) {
        held = false;
      }
    }
  });
  return held;
}

template <class T>
bool cast_as(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  if (cast.layout.inner > 1 || cast.scaling == Scaling::per_row) {
    return cast_across<T>(cast, values, out);
  }
  cast_along<T>(cast, values, out);
  return true;
}

}  // namespace

bool cast_in_blocks(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  if (values.size() == 0) return true;
  return exact_in_float32(values.type) ? cast_as<float>(cast, values, out)
                                       : cast_as<double>(cast, values, out);
}

}  // namespace fewbits::detail
