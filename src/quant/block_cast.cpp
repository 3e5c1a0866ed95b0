#include "quant/block_cast.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <optional>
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
constexpr std::size_t kTileWidth = 512;  // Columns that are worked on side by side.
constexpr std::size_t kBlockGrain = std::size_t{1} << 16;

template <class T>
struct alignas(64) Span : std::array<T, kSpan> {};

/// Turns one number per block into one per element of rows that are `width` long.
template <class T>
void spread_over_rows(T* numbers, std::size_t across, std::size_t width, std::size_t count) {
  for (std::size_t block = ceil_div(width, across); across > 1 && block-- > 0;) {
    const std::size_t first = block * across;
    std::fill_n(numbers + first, std::min(across, width - first), T{numbers[block]});
  }
  for (; width < count; width *= 2) {
    std::copy_n(numbers, std::min(width, count - width), numbers + width);
  }
}

/// The common cases have a kernel that needs no scale per element.
template <class T>
bool encodes_whole_blocks(const BlockCast& cast) {
  const bool simple =
      cast.format.is_floating() ? cast.rule.is_coded() : cast.format.code_bytes() == 1;
  return std::is_same_v<T, float> && simple && is_nearest_even(cast.caster.plan()) &&
         !cast.has_zero_points && !cast.passes_over_specials;
}

/// One thread's buffers and steps. T is the precision of the cast.
template <class T>
class Worker {
 public:
  Worker(const BlockCast& cast, const TensorView& values, const BlockOutput& out)
      : cast_(cast), values_(values), out_(out) {
    if (cast.has_zero_points) to_codes_.emplace(cast.format);
  }

  /// As the result of `cast_in_blocks`.
  [[nodiscard]] bool held_all() const { return held_; }

  /// Blocks of consecutive elements. The last one may be short.
  void cast_run(std::size_t first, std::size_t count, std::size_t first_block) {
    const std::size_t length = cast_.layout.block;
    const T* run = read_run(values_, first, count, buffer_.data());
    const std::size_t whole = count / length;
    const std::size_t rest = count - whole * length;
    if (rest > 0) {
      std::fill_n(work_.data(), length, T{0});
      std::copy_n(run + whole * length, rest, work_.data());
    }
    for_each_side([&](Counted counted, T* maxima) {
      block_magnitudes(run, whole, length, counted, maxima);
      if (rest > 0) block_magnitudes(work_.data(), 1, length, counted, maxima + whole);
    });
    choose_scales(first_block, ceil_div(count, length));

    auto* codes = static_cast<std::uint8_t*>(place_for_codes(first));
    if (cast_.has_zero_points) spread_scales(zeros_.data(), length, count, spread_zeros_.data());
    if (encodes_whole_blocks<T>(cast_)) {
      encode_nearest(run, 0, whole, codes, run + count);
      if (rest > 0) {
        encode_nearest(work_.data(), whole, 1, bytes_.data(), run + count);
        std::copy_n(bytes_.data(), rest, codes + whole * length);
      }
    } else {
      spread_scales(divisors_.data(), length, count, maxima_.data());
      encode(run, first, count, maxima_.data(), spread_zeros_.data(), codes);
    }
    clear_void_blocks(codes, count, length);
    if (out_.real == nullptr) return;
    spread_scales(scales_.data(), length, count, spread_scales_.data());
    store(codes, first, count, spread_scales_.data(), spread_zeros_.data());
  }

  /// Whole rows whose last block is short, padded to whole blocks so that they go as one run. Only
  /// for `encodes_whole_blocks`, whose codes do not depend on an element's index.
  void cast_padded_rows(std::size_t first_row, std::size_t rows) {
    const std::size_t length = cast_.layout.length;
    const std::size_t block = cast_.layout.block;
    const std::size_t padded = round_up(length, block);
    const T* run = read_run(values_, first_row * length, rows * length, work_.data());
    for (std::size_t row = 0; row < rows; ++row) {
      std::fill_n(&buffer_[(row + 1) * padded - block], block, T{0});
      std::copy_n(run + row * length, length, &buffer_[row * padded]);
    }
    const std::size_t blocks = rows * padded / block;
    block_magnitudes(buffer_.data(), blocks, block, {}, maxima_.data());
    choose_scales(first_row * padded / block, blocks);
    encode_nearest(buffer_.data(), 0, blocks, bytes_.data(), run + rows * length);
    clear_void_blocks(bytes_.data(), rows * padded, block);
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(out_.codes + (first_row + row) * length, &bytes_[row * padded], length);
    }
  }

  /// Blocks that stand side by side in `width` columns of `rows` rows.
  void cast_band(std::size_t first, std::size_t rows, std::size_t width, std::size_t first_block) {
    const std::size_t inner = cast_.layout.inner;
    const std::size_t across = cast_.layout.across;
    const std::size_t blocks = ceil_div(width, across);
    // Rows that continue each other are taken several at a time.
    const std::size_t step = width == inner ? std::min(kSpan / width, rows) : 1;
    const auto for_each_part = [&](const auto& visit) {
      for (std::size_t row = 0; row < rows; row += step) {
        const std::size_t count = std::min(step, rows - row) * width;
        const std::size_t at = first + row * inner;
        visit(read_run(values_, at, count, buffer_.data()), at, count);
      }
    };

    for_each_side([&](Counted counted, T* maxima) {
      std::fill_n(maxima, width == 1 ? 1 : step * width, T{0});
      for_each_part([&](const T* run, std::size_t /*at*/, std::size_t count) {
        if (width > 1) return fold_magnitudes(run, count, counted, maxima);
        const T largest = largest_in_run(run, count, counted);
        fold_magnitudes(&largest, 1, {}, maxima);
      });
      for (std::size_t left = width == 1 ? 1 : step; left > 1; left -= left / 2) {
        fold_magnitudes(maxima + (left - left / 2) * width, left / 2 * width, {}, maxima);
      }
      for (std::size_t i = 0; across > 1 && i < blocks; ++i) {
        maxima[i] = largest_in_run(maxima + i * across, std::min(across, width - i * across), {});
      }
    });
    choose_scales(first_block, blocks);
    spread_over_rows(divisors_.data(), across, width, step * width);
    if (cast_.has_zero_points) spread_over_rows(zeros_.data(), across, width, step * width);
    if (out_.real != nullptr) spread_over_rows(scales_.data(), across, width, step * width);

    for_each_part([&](const T* run, std::size_t at, std::size_t count) {
      auto* codes = static_cast<std::uint8_t*>(place_for_codes(at));
      encode(run, at, count, divisors_.data(), zeros_.data(), codes);
      clear_void_blocks(codes, count, 1);
      if (out_.real != nullptr) store(codes, at, count, scales_.data(), zeros_.data());
    });
  }

 private:
  /// Has `find(counted, maxima)` fill in `maxima_`, and for zero points `below_` too.
  template <class Find>
  void for_each_side(const Find& find) {
    const bool finite_only = cast_.passes_over_specials;
    if (!cast_.has_zero_points) return find({finite_only}, maxima_.data());
    find({finite_only, Counted::Side::above_zero}, maxima_.data());
    find({finite_only, Counted::Side::below_zero}, below_.data());
  }

  /// From the maxima: sets `divisors_`, `zeros_`, and either `scales_` or the output's levels.
  void choose_scales(std::size_t first_block, std::size_t count) {
    if (!cast_.rule.is_coded()) return choose_float_scales(first_block, count);
    auto* codes = out_.real != nullptr ? bytes_.data()
                                       : reinterpret_cast<std::uint8_t*>(out_.scales) + first_block;
    any_void_ = choose_block_scales(cast_.rule, maxima_.data(), count, codes, divisors_.data());
    if (out_.real != nullptr) decode_codes(cast_.rule.format, codes, count, scales_.data());
  }

  void choose_float_scales(std::size_t first_block, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      ScaleAndZero chosen{1, 0};
      if (!std::isfinite(maxima_[i]) || (cast_.has_zero_points && !std::isfinite(below_[i]))) {
        held_ = false;
      } else if (cast_.has_zero_points) {
        chosen = scale_and_zero(cast_.rule, below_[i], maxima_[i]);
      } else {
        chosen.scale = float_scale(cast_.rule, maxima_[i]);
      }
      divisors_[i] = scales_[i] = chosen.scale;
      zeros_[i] = chosen.zero;
    }
    if (out_.real != nullptr) return;
    std::memcpy(out_.scales + first_block * sizeof(float), scales_.data(), count * sizeof(float));
    if (!to_codes_) return;
    to_codes_->encode(zeros_.data(), count,
                      out_.zero_points + first_block * cast_.format.code_bytes());
  }

  void encode_nearest(const T* run, std::size_t first_block, std::size_t blocks,
                      std::uint8_t* codes, const T* upcoming) const {
    if constexpr (std::is_same_v<T, float>) {
      encode_blocks(cast_.caster.plan(), cast_.rule, run, blocks, cast_.layout.block,
                    &divisors_[first_block], codes, upcoming);
    }
  }

  /// With a divisor and a zero for each element.
  void encode(const T* run, std::size_t first, std::size_t count, const T* divisors,
              const float* zeros, void* codes) {
    bool held = true;
    if (to_codes_) {
      held = cast_.caster.round(run, count, work_.data(), first, divisors);
      for (std::size_t i = 0; i < count; ++i) work_[i] += zeros[i];
      to_codes_->encode(work_.data(), count, codes);
    } else if (cast_.rule.multiplies()) {
      for (std::size_t i = 0; i < count; ++i) work_[i] = run[i] * divisors[i];
      cast_.caster.encode(work_.data(), count, codes, first);
    } else {
      held = cast_.caster.encode(run, count, codes, first, divisors);
    }
    held_ = held_ && (held || cast_.rule.is_coded());
  }

  void* place_for_codes(std::size_t first) {
    if (out_.real != nullptr) return codes_.data();
    return out_.codes + first * cast_.format.code_bytes();
  }

  /// `length` codes in a row share a divisor.
  void clear_void_blocks(std::uint8_t* codes, std::size_t count, std::size_t length) const {
    for (std::size_t i = 0, block = 0; any_void_ && i < count; i += length, ++block) {
      if (divisors_[block] == 0) std::fill_n(codes + i, std::min(length, count - i), 0);
    }
  }

  void store(const void* codes, std::size_t first, std::size_t count, const float* scales,
             const float* zeros) const {
    const std::array<LevelRun, 2> levels{
        LevelRun{Level::Role::scale, scales},
        cast_.has_zero_points ? LevelRun{Level::Role::zero, zeros}
                              : LevelRun{Level::Role::scale, nullptr, cast_.rule.tensor_scale}};
    store_real(cast_.format, codes, levels, first, count, *out_.real);
  }

  Span<T> buffer_;
  Span<T> work_;
  Span<T> maxima_;
  Span<T> divisors_;
  Span<float> scales_;
  Span<float> spread_scales_;
  Span<std::uint32_t> codes_;
  Span<std::uint8_t> bytes_;
  Span<T> below_;
  Span<float> zeros_;
  Span<float> spread_zeros_;
  const BlockCast& cast_;
  const TensorView& values_;
  const BlockOutput& out_;
  std::optional<Caster> to_codes_;  ///< With zero points, from whole numbers.
  bool any_void_ = false;
  bool held_ = true;
};

/// Calls `work(worker, i)` for each i below `count`, on every thread.
template <class T, class Work>
bool run_workers(const BlockCast& cast, const TensorView& values, const BlockOutput& out,
                 std::size_t count, std::size_t elements_each, const Work& work) {
  std::atomic<bool> held = true;
  parallel_for(count, ceil_div(kBlockGrain, elements_each),
               [&](std::size_t begin, std::size_t end) {
                 Worker<T> worker(cast, values, out);
                 for (std::size_t i = begin; i < end; ++i) work(worker, i);
                 if (!worker.held_all()) held = false;
               });
  return held;
}

template <class T>
bool cast_along(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  BlockLayout layout = cast.layout;
  if (layout.length % layout.block == 0) layout.length *= std::exchange(layout.outer, 1);
  const std::size_t rows = kSpan / round_up(layout.length, layout.block);
  if (encodes_whole_blocks<T>(cast) && out.real == nullptr && layout.outer > 1 && rows >= 2) {
    return run_workers<T>(cast, values, out, ceil_div(layout.outer, rows), rows * layout.length,
                          [&](Worker<T>& worker, std::size_t i) {
                            worker.cast_padded_rows(i * rows,
                                                    std::min(rows, layout.outer - i * rows));
                          });
  }
  const std::size_t span = std::min(kSpan - kSpan % layout.block, layout.length);
  const std::size_t runs = ceil_div(layout.length, span);
  const std::size_t blocks = ceil_div(layout.length, layout.block);
  return run_workers<T>(
      cast, values, out, layout.outer * runs, span, [&](Worker<T>& worker, std::size_t i) {
        const std::size_t row = i / runs;
        const std::size_t column = i % runs * span;
        worker.cast_run(row * layout.length + column, std::min(span, layout.length - column),
                        row * blocks + column / layout.block);
      });
}

template <class T>
bool cast_across(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  const BlockLayout& layout = cast.layout;
  const std::size_t bands = ceil_div(layout.length, layout.block);
  const std::size_t width = std::min(round_up(kTileWidth, layout.across), layout.inner);
  const std::size_t parts = ceil_div(layout.inner, width);
  const std::size_t blocks_in_band = ceil_div(layout.inner, layout.across);
  return run_workers<T>(
      cast, values, out, layout.outer * bands * parts,
      std::min(layout.block, layout.length) * width, [&](Worker<T>& worker, std::size_t i) {
        const std::size_t band = i / parts;
        const std::size_t column = i % parts * width;
        const std::size_t row = band % bands * layout.block;
        worker.cast_band((band / bands * layout.length + row) * layout.inner + column,
                         std::min(layout.block, layout.length - row),
                         std::min(width, layout.inner - column),
                         band * blocks_in_band + column / layout.across);
      });
}

template <class T>
bool cast_as(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  const BlockLayout& layout = cast.layout;
  const bool in_runs =
      layout.inner == 1 && layout.block % kBlockMultiple == 0 && layout.block <= kSpan;
  return in_runs ? cast_along<T>(cast, values, out) : cast_across<T>(cast, values, out);
}

BlockLayout layout_of(const Shape& shape, const Shape& block) {
  BlockLayout layout;
  std::size_t axis = 0;
  for (; axis < shape.size() && block[axis] == 1; ++axis) layout.outer *= shape[axis];
  // Where each element is a block, they all stand side by side.
  if (axis == shape.size()) return {.inner = layout.outer};
  layout.length = shape[axis];
  layout.block = block[axis];
  if (axis + 1 < shape.size()) layout.across = block.back();
  while (++axis < shape.size()) layout.inner *= shape[axis];
  return layout;
}

}  // namespace

BlockCast::BlockCast(const NumberType& type, const Shape& shape, const Shape& block,
                     double largest_finite)
    : format(type.format),
      has_zero_points(type.has(Level::Role::zero)),
      passes_over_specials(!type.has_coded_scales() && !refuses_infinity(type)),
      caster(has_zero_points ? signed_grid_of(format) : format, type.rounding,
             type.overflow_policy()),
      rule(make_block_rule(type, largest_finite)),
      layout(layout_of(shape, block)) {
  caster.fit_draws_to(shape);
}

bool cast_in_blocks(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  if (values.size() == 0) return true;
  return exact_in_float32(values.type) ? cast_as<float>(cast, values, out)
                                       : cast_as<double>(cast, values, out);
}

}  // namespace fewbits::detail
