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

constexpr std::size_t kSpan = BlockRows::kMostElements;  // Elements that are worked on at once.
constexpr std::size_t kTileWidth = 512;                  // Columns that are worked on side by side.
constexpr std::size_t kBlockGrain = std::size_t{1} << 16;

template <class T>
struct alignas(64) Span : std::array<T, kSpan + BlockRows::kOverreach> {};

/// Turns one number per block into one per element.
template <class T>
[[gnu::noinline]] void spread_over_blocks(const T* numbers, const BlockRows& rows, T* out) {
  // A fixed length becomes a few vector stores.
  constexpr std::size_t kPiece = BlockRows::kBlockMultiple;
  rows.for_each_block([&](std::size_t block, std::size_t first, std::size_t count) {
    const T number = numbers[block];
    for (std::size_t done = 0; done < count; done += kPiece) {
      std::fill_n(out + first + done, kPiece, number);
    }
  });
}

/// Turns one number per block into one per element of rows that are `width` long.
template <class T>
[[gnu::noinline]] void spread_over_rows(T* numbers, std::size_t across, std::size_t width,
                                        std::size_t count) {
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
         !cast.passes_over_specials;
}

/// Whether one step takes values to real ones, since their divisor is also their only scale.
template <class T>
bool needs_no_codes(const BlockCast& cast, const BlockOutput& out) {
  return out.real != nullptr && out.real->type == ElementType::of<T>() && is_dense(*out.real) &&
         cast.format.is_floating() && !cast.rule.is_nvfp4();
}

/// One thread's buffers and steps. T is the precision of the cast.
template <class T>
class Worker {
 public:
  Worker(const BlockCast& cast, const TensorView& values, const BlockOutput& out)
      : cast_(cast), values_(values), out_(out), needs_no_codes_(needs_no_codes<T>(cast, out)) {
    if (cast.has_zero_points) to_codes_.emplace(cast.format);
  }

  /// As the result of `cast_in_blocks`.
  [[nodiscard]] bool held_all() const { return held_; }

  /// Blocks of consecutive elements. Those up to `limit` are this worker's to come.
  void cast_rows(std::size_t first, const BlockRows& rows, std::size_t first_block,
                 std::size_t limit) {
    const std::size_t count = rows.size();
    const bool in_place = !rows.is_ragged() || first + count + BlockRows::kOverreach <= limit;
    const T* run = read_run(values_, first, count, buffer_.data());
    if (!in_place && run != buffer_.data()) run = std::copy_n(run, count, buffer_.data()) - count;
    for_each_side(
        [&](Counted counted, T* maxima) { block_magnitudes(run, rows, counted, maxima); });
    choose_scales(first_block, rows.blocks());
    if (needs_no_codes_ && !any_void_) {
      spread_over_blocks(divisors_.data(), rows, maxima_.data());
      T* real = reinterpret_cast<T*>(out_.real->data) + first;
      held_ = cast_.caster.quantize(run, count, real, first, maxima_.data()) && held_;
      return;
    }
    decode_scales(rows.blocks());

    auto* codes = static_cast<std::uint8_t*>(place_for_codes(first));
    const bool whole_blocks = encodes_whole_blocks<T>(cast_);
    if (cast_.has_zero_points && (!whole_blocks || out_.real != nullptr)) {
      spread_over_blocks(zeros_.data(), rows, spread_zeros_.data());
    }
    if (whole_blocks) {
      const bool direct = in_place || out_.real != nullptr;
      encode_nearest(run, rows, direct ? codes : bytes_.data());
      if (!direct) std::copy_n(bytes_.data(), count, codes);
    } else {
      spread_over_blocks(divisors_.data(), rows, maxima_.data());
      encode(run, first, count, maxima_.data(), spread_zeros_.data(), codes);
    }
    clear_void_blocks(codes, rows);
    if (out_.real == nullptr) return;
    spread_over_blocks(scales_.data(), rows, spread_scales_.data());
    store(codes, first, count, spread_scales_.data(), spread_zeros_.data());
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
    decode_scales(blocks);
    spread_over_rows(divisors_.data(), across, width, step * width);
    if (cast_.has_zero_points) spread_over_rows(zeros_.data(), across, width, step * width);
    if (out_.real != nullptr) spread_over_rows(scales_.data(), across, width, step * width);

    for_each_part([&](const T* run, std::size_t at, std::size_t count) {
      auto* codes = static_cast<std::uint8_t*>(place_for_codes(at));
      encode(run, at, count, divisors_.data(), zeros_.data(), codes);
      for (std::size_t i = 0; any_void_ && i < count; ++i) {
        if (divisors_[i] == 0) codes[i] = 0;
      }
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

  /// From the maxima: sets `divisors_`, `zeros_`, and the output's levels if it has any.
  [[gnu::noinline]] void choose_scales(std::size_t first_block, std::size_t count) {
    if (!cast_.rule.is_coded()) return choose_float_scales(first_block, count);
    auto* codes = out_.real != nullptr ? bytes_.data()
                                       : reinterpret_cast<std::uint8_t*>(out_.scales) + first_block;
    any_void_ = choose_block_scales(cast_.rule, maxima_.data(), count, codes, divisors_.data());
  }

  /// Sets `scales_` where they were chosen as codes, if they are needed.
  void decode_scales(std::size_t count) {
    if (out_.real == nullptr || !cast_.rule.is_coded()) return;
    decode_codes(cast_.rule.format, bytes_.data(), count, scales_.data());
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

  void encode_nearest(const T* run, const BlockRows& rows, std::uint8_t* codes) const {
    if constexpr (std::is_same_v<T, float>) {
      encode_blocks(cast_.format, cast_.rule, run, rows, divisors_.data(),
                    cast_.has_zero_points ? zeros_.data() : nullptr, codes);
    }
  }

  /// With a divisor and a zero for each element.
  [[gnu::noinline]] void encode(const T* run, std::size_t first, std::size_t count,
                                const T* divisors, const float* zeros, void* codes) {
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

  void clear_void_blocks(std::uint8_t* codes, const BlockRows& rows) const {
    if (!any_void_) return;
    rows.for_each_block([&](std::size_t block, std::size_t first, std::size_t count) {
      if (divisors_[block] == 0) std::fill_n(codes + first, count, 0);
    });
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
  bool needs_no_codes_;
  std::optional<Caster> to_codes_;  ///< With zero points, from whole numbers.
  bool any_void_ = false;
  bool held_ = true;
};

/// Calls `work(worker, i, end)` for each i below `count`, on every thread. The worker goes on with
/// those below `end`.
template <class T, class Work>
bool run_workers(const BlockCast& cast, const TensorView& values, const BlockOutput& out,
                 std::size_t count, std::size_t elements_each, const Work& work) {
  std::atomic<bool> held = true;
  parallel_for(count, ceil_div(kBlockGrain, elements_each),
               [&](std::size_t begin, std::size_t end) {
                 Worker<T> worker(cast, values, out);
                 for (std::size_t i = begin; i < end; ++i) work(worker, i, end);
                 if (!worker.held_all()) held = false;
               });
  return held;
}

/// A task is several short rows, or a part of a long one.
template <class T>
bool cast_along(const BlockCast& cast, const TensorView& values, const BlockOutput& out,
                const BlockRows& all) {
  const std::size_t blocks_in_row = all.blocks_in_row();
  const std::size_t rows = std::max<std::size_t>(kSpan / (blocks_in_row * all.block), 1);
  const std::size_t span = std::min(kSpan - kSpan % all.block, all.length);
  const std::size_t parts = ceil_div(all.length, span);
  const auto first_of = [&](std::size_t task) {
    return std::min(task / parts * rows * all.length + task % parts * span, all.size());
  };
  return run_workers<T>(cast, values, out, ceil_div(all.rows, rows) * parts, rows * span,
                        [&](Worker<T>& worker, std::size_t i, std::size_t end) {
                          const std::size_t row = i / parts * rows;
                          const std::size_t column = i % parts * span;
                          worker.cast_rows(first_of(i),
                                           {std::min(rows, all.rows - row),
                                            std::min(span, all.length - column), all.block},
                                           row * blocks_in_row + column / all.block, first_of(end));
                        });
}

template <class T>
bool cast_across(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  const BlockLayout& layout = cast.layout;
  const std::size_t bands = ceil_div(layout.length, layout.block);
  const std::size_t width = std::min(round_up(kTileWidth, layout.across), layout.inner);
  const std::size_t parts = ceil_div(layout.inner, width);
  const std::size_t blocks_in_band = ceil_div(layout.inner, layout.across);
  return run_workers<T>(cast, values, out, layout.outer * bands * parts,
                        std::min(layout.block, layout.length) * width,
                        [&](Worker<T>& worker, std::size_t i, std::size_t /*end*/) {
                          const std::size_t band = i / parts;
                          const std::size_t column = i % parts * width;
                          const std::size_t row = band % bands * layout.block;
                          worker.cast_band(
                              (band / bands * layout.length + row) * layout.inner + column,
                              std::min(layout.block, layout.length - row),
                              std::min(width, layout.inner - column),
                              band * blocks_in_band + column / layout.across);
                        });
}

/// All of a tensor as rows that the kernels take, if it can be seen so.
std::optional<BlockRows> rows_of(const BlockLayout& layout) {
  constexpr std::size_t kMultiple = BlockRows::kBlockMultiple;
  const std::size_t block = std::min(layout.block, layout.length);
  if (layout.inner != 1 || block > kSpan) return std::nullopt;
  const std::size_t size = layout.outer * layout.length;
  if (layout.length % block == 0) {
    return block % kMultiple == 0 ? BlockRows{1, size, block}
                                  : BlockRows{size / block, block, round_up(block, kMultiple)};
  }
  if (block % kMultiple != 0) return std::nullopt;
  return BlockRows{layout.outer, layout.length, block};
}

template <class T>
bool cast_as(const BlockCast& cast, const TensorView& values, const BlockOutput& out) {
  const std::optional<BlockRows> rows = rows_of(cast.layout);
  return rows ? cast_along<T>(cast, values, out, *rows) : cast_across<T>(cast, values, out);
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
