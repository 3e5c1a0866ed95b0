#include "matmul/late/late_operand.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <unordered_map>
#include <vector>

#include "cast/caster.hpp"
#include "cast/runs.hpp"
#include "core/isa.hpp"
#include "core/parallel.hpp"
#include "fewbits/error.hpp"
#include "matmul/late/late_cast.hpp"
#include "quant/chosen_scales.hpp"
#include "quant/scale_rules.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

// With more rows the cast is a small part of the time, and a pass in vain would be a large one.
constexpr std::size_t kMostLateRows = 32;

// The bits of largest magnitudes: one for a tensor, or one for each column.
using Magnitudes = std::vector<std::int32_t>;

// A scale from the data would cost a second trip to memory. So the magnitudes that were last seen
// at an address are taken as a guess, which the product's own pass then checks.
class Guesses {
 public:
  /// Empty unless the last guess was right, or would have been.
  [[nodiscard]] Magnitudes at(const std::byte* address) const {
    const auto found = seen_.find(address);
    return found != seen_.end() && found->second.steady ? found->second.largest : Magnitudes{};
  }

  void note(const std::byte* address, const Magnitudes& largest) {
    constexpr std::size_t kEntryWords = 32;
    constexpr std::size_t kMostWords = std::size_t{1} << 22;
    if (words_ > kMostWords) *this = {};
    const auto [entry, is_new] = seen_.try_emplace(address);
    words_ += largest.size() - entry->second.largest.size() + (is_new ? kEntryWords : 0);
    entry->second = {largest, is_new || entry->second.largest == largest};
  }

 private:
  struct Seen {
    Magnitudes largest;
    bool steady = false;
  };

  std::unordered_map<const std::byte*, Seen> seen_;
  std::size_t words_ = 0;
};

// Above this, the rounder's addend could overflow.
constexpr double kMostShifted = 0x1p100;

std::optional<ShiftingRounder> rounder_for(const NumberType& type) {
  // A wider format's values would move the rounder's sum out of its binade.
  constexpr int kMostBits = 19;
  // Below this step, a quotient's own underflow could show.
  constexpr double kLeastScaledStep = 0x1p-120;
  const Format& format = type.format;
  const auto* mode = std::get_if<Round>(&type.rounding);
  const bool plain_scales =
      type.levels.empty() || (type.levels.size() == 1 && !type.has_coded_scales() &&
                              (type.has_one_scale() || type.has_row_scales()));
  if (mode == nullptr || *mode != Round::nearest_even || !plain_scales || format.is_table() ||
      !format.is_signed() || format.bits() > kMostBits ||
      (!type.is_unscaled() && format.smallest_subnormal() < kLeastScaledStep)) {
    return std::nullopt;
  }
  const std::uint32_t sign_mask = format.has_negative_zero() ? 0x80000000 : 0;
  const bool floating = format.is_floating();
  const double least =
      floating ? std::ldexp(1, format.min_exponent()) : format.smallest_subnormal();
  if (least < 0x1p-126 || least > kMostShifted) return std::nullopt;
  if (floating ? format.man() == 0 || !format.subnormals() : -format.lowest() < format.max()) {
    return std::nullopt;
  }
  return ShiftingRounder{floating ? 0x7F800000U : 0, static_cast<float>(least),
                         std::ldexp(1.5F, floating ? 23 - format.man() : 23), sign_mask};
}

// Leaves out what is cheaper or no different as codes.
std::optional<LateCast> late_cast_of(const TensorView& values, const NumberType& type) {
  constexpr std::size_t kLeastValues = 2048;
  if (values.rank() != 2 || values.byte_swapped || values.size() < kLeastValues ||
      values.shape[0] < LateCast::kRowUnit || values.shape[1] < LateCast::kColumnUnit) {
    return std::nullopt;
  }
  const std::array sources{Format::fp32(), Format::bf16(), Format::fp16()};
  const auto* source = std::ranges::find(sources, values.type, &ElementType::coded);
  const auto bytes = static_cast<std::ptrdiff_t>(values.type.bytes);
  const bool by_columns = values.stride(1) != bytes;
  const std::ptrdiff_t line_step = values.stride(by_columns ? 1 : 0);
  if (source == sources.end() || (by_columns && values.stride(0) != bytes) ||
      line_step % bytes != 0 || reinterpret_cast<std::uintptr_t>(values.data) % bytes != 0) {
    return std::nullopt;
  }
  LateCast cast{.values = values.data,
                .source = *source,
                .by_columns = by_columns,
                .line_step = line_step,
                .rounder = {}};
  if (already_has_type(values.type, type))
    return is_dense(values) ? std::nullopt : std::optional(cast);
  if (already_has_type(ElementType::of<float>(), type) &&
      std::holds_alternative<Round>(type.rounding))
    return cast;
  const std::optional<ShiftingRounder> rounder = rounder_for(type);
  if (!rounder) return std::nullopt;
  cast.rounds = true;
  cast.rounder = *rounder;
  return cast;
}

class LateOperand {
 public:
  LateOperand(const LateCast& cast, const Shape& shape, const NumberType& type)
      : cast_(cast),
        matrix_{.format = type.format, .rows = shape[0], .columns = shape[1], .late = &cast_},
        largest_(cast.rounds ? shape[1] : 0),
        scales_(largest_.size(), 1) {
    cast_.largest = largest_.data();
  }
  LateOperand(const LateOperand&) = delete;
  LateOperand& operator=(const LateOperand&) = delete;

  /// One for all columns, or one for each.
  void set_scales(std::vector<float> scales) {
    has_column_scales_ = scales.size() > 1;
    scales.resize(matrix_.columns, float{scales[0]});
    scales_ = std::move(scales);
    scaled_ = std::ranges::any_of(scales_, [](float scale) { return scale != 1; });
    cast_.scales = scales_.data();
  }

  [[nodiscard]] StoredOperand stored() const {
    if (!scaled_) return {matrix_, {}, false};
    Scales scales{.values = cast_.scales};
    if (has_column_scales_) scales.line_block = scales.line_stride = 1;
    return {matrix_, scales, true};
  }

  /// Reads every value, only for its magnitude.
  void survey() const {
    constexpr std::size_t kLongSide = 256;
    constexpr std::size_t kShortSide = LateCast::kColumnUnit;
    const std::size_t width = cast_.by_columns ? kShortSide : kLongSide;
    const std::size_t height = cast_.by_columns ? kLongSide : kShortSide;
    const std::size_t grain = ceil_div(kTaskElements, width * matrix_.rows);
    parallel_for(ceil_div(matrix_.columns, width), grain, [&](std::size_t begin, std::size_t end) {
      alignas(64) std::array<float, kLongSide * kShortSide> unused;
      for (std::size_t j = begin * width; j < end * width; j += width) {
        for (std::size_t k = 0; k < matrix_.rows; k += height) {
          widen(matrix_, {k, k + height}, {j, j + width}, unused.data(), width);
        }
      }
    });
  }

  /// Of what has been read.
  [[nodiscard]] Magnitudes largest(bool of_each_column) const {
    return of_each_column ? largest_ : Magnitudes{std::ranges::max(largest_)};
  }

  /// Whether all that has been read is finite, and rounds to at most the format's largest value.
  [[nodiscard]] bool was_in_range() const {
    const Format& format = matrix_.format;
    // Less than half a step above it.
    const double limit = format.max() * (1 + std::ldexp(1, -format.bits() - 1));
    const auto most = static_cast<float>(std::min(limit, kMostShifted));
    std::size_t inside = 0;
    for (std::size_t j = 0; j < largest_.size(); ++j) {
      inside += std::bit_cast<float>(largest_[j]) / scales_[j] <= most ? 1 : 0;
    }
    return inside == largest_.size();
  }

 private:
  LateCast cast_;
  StoredMatrix matrix_;
  Magnitudes largest_;
  std::vector<float> scales_;
  bool has_column_scales_ = false;
  bool scaled_ = false;
};

bool multiply_choosing_scales(LateOperand& operand, const TensorView& values,
                              const NumberType& type,
                              const std::function<void(const StoredOperand&)>& multiply) {
  thread_local Guesses guesses;
  const BlockRule rule = make_block_rule(type, 0);
  const auto multiply_for = [&](const Magnitudes& largest) {
    std::vector<float> scales(largest.size());
    for (std::size_t i = 0; i < scales.size(); ++i) {
      scales[i] = float_scale(rule, std::bit_cast<float>(largest[i]));
    }
    operand.set_scales(std::move(scales));
    multiply(operand.stored());
  };
  const bool of_each_column = type.has_row_scales();
  const Magnitudes guess = guesses.at(values.data);
  if (guess.size() == (of_each_column ? values.shape[1] : 1)) {
    multiply_for(guess);
  } else {
    operand.survey();
  }
  const Magnitudes found = operand.largest(of_each_column);
  if (!std::isfinite(std::bit_cast<float>(std::ranges::max(found)))) return false;
  guesses.note(values.data, found);
  if (found != guess) multiply_for(found);
  return true;
}

}  // namespace

bool multiply_casting_late(std::size_t rows, const Operand& b, const NumberType& type,
                           const Accumulator& accumulator,
                           const std::function<void(const StoredOperand&)>& multiply) {
  const auto* values = std::get_if<TensorView>(&b);
  // The scalar definition casts first, so that tests can hold this to it.
  if (values == nullptr || rows == 0 || rows > kMostLateRows || active_isa() == Isa::scalar ||
      accumulator.kind == Accumulator::Kind::exact) {
    return false;
  }
  try {
    const NumberType checked = checked_type(type, {});
    const std::optional<LateCast> cast = late_cast_of(*values, checked);
    if (!cast) return false;
    LateOperand operand(*cast, values->shape, checked);
    if (checked.chooses_scales()) {
      return multiply_choosing_scales(operand, *values, checked, multiply) &&
             operand.was_in_range();
    }
    if (!checked.is_plain_float()) operand.set_scales({Caster(checked).scale_as<float>()});
    multiply(operand.stored());
    return operand.was_in_range();
  } catch (const Error&) {
    return false;  // A wrong guess may have caused it. If not, the ordinary cast meets it again.
  }
}

}  // namespace fewbits::detail
