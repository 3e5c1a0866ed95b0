#include "graph/cast.hpp"

#include "cast/caster.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class T>
void cast_runs(const TensorView& view, const Caster& caster, const Floats& out) {
  parallel_for(out.size(), kGridGrain, [&](std::size_t begin, std::size_t end) {
    std::array<T, kRunLength> run;
    for (std::size_t first = begin; first < end; first += kRunLength) {
      const std::size_t count = std::min(kRunLength, end - first);
      const T* values = read_run(view, first, count, run.data());
      if constexpr (std::is_same_v<T, float>) {
        caster.quantize(values, count, out.values + first, first);
      } else {
        caster.quantize(values, count, run.data(), first);
        std::copy_n(run.data(), count, out.values + first);
      }
    }
  });
}

Floats scaled_cast(const Value& value, const Cast& cast) {
  try {
    const Value some = value.rank() == 0 ? reshaped(value, {1}) : value;
    const BlockOptions options{.axis = some.rank() == 1 ? -1 : cast.axis};
    return to_floats(block_quantize(some, cast.type, options).dequantize());
  } catch (const Error&) {
    // A NaN that the type cannot hold is a finding about an earlier stage, not a wrong argument.
    if (!find_first(value, [](double x) { return !std::isfinite(x); })) throw;
    return to_floats(expanded(scalar_value(kNan), value.shape));
  }
}

Floats plain_cast(const Value& value, const Cast& cast) {
  if (cast.chooses_scales()) return scaled_cast(value, cast);
  if (cast.format() == Format::fp32() && cast.type.scale == 1 &&
      (exact_in_float32(value.type) || cast.rounds(Round::nearest_even))) {
    return to_floats(value);
  }
  const Floats out = grid_for<float>(value.shape);
  (exact_in_float32(value.type) ? cast_runs<float> : cast_runs<double>)(value, Caster(cast.type),
                                                                        out);
  return out;
}

Floats flushing_cast(const Value& value, const Cast& cast) {
  if (cast.flush == Flush::never) return plain_cast(value, cast);
  const Format& format = cast.format();
  Cast normal = cast;
  normal.type.format =
      Format(format.exp(), format.man(),
             {.bias = format.bias(), .subnormals = false, .specials = format.specials()});
  if (cast.flush == Flush::after_normal_rounding) return plain_cast(value, normal);
  const Floats rounded = plain_cast(value, cast);
  // Truncation gives zero for just those values that lie below the smallest normal.
  normal.type.rounding = Round::toward_zero;
  const Floats kept = plain_cast(
      cast.flush == Flush::before_rounding ? value : value_of(rounded, value.shape), normal);
  return tabulate<float>(rounded, [&](std::size_t i) { return kept[i] == 0 ? 0 : rounded[i]; });
}

/// The two kinds of FP8 differ by one in their bias, and in which code is NaN.
Floats misread(const Floats& real, const Cast& cast) {
  if (cast.format().has_negative_zero()) {
    return tabulate<float>(real, [&](std::size_t i) {
      return real[i] == 0 && std::signbit(real[i]) ? kNan : real[i] / 2;
    });
  }
  const double largest = cast.chooses_scales() ? kInfinity : cast.format().max() * cast.type.scale;
  return tabulate<float>(
      real, [&](std::size_t i) { return std::abs(real[i]) >= largest ? kNan : real[i] * 2; });
}

Value finished_cast(const Value& value, const Cast& cast) {
  Floats real = flushing_cast(value, cast);
  if (cast.misread) real = misread(real, cast);
  if (cast.limit != kInfinity) {
    const auto limit = static_cast<float>(cast.limit);
    real = tabulate<float>(real, [&](std::size_t i) { return std::clamp(real[i], -limit, limit); });
  }
  return value_of(real, value.shape);
}

}  // namespace

Indices Cast::scaled_axes(std::size_t rank) const {
  if (type.has_one_scale()) return {};
  if (rank > 1 && type.levels[0].block.size() > 1) return {rank - 2, rank - 1};
  return {rank == 1 ? 0 : resolve_axis(axis, rank)};
}

bool Cast::is_plain() const {
  return type.is_plain_float() && flush == Flush::never && limit == kInfinity && !misread;
}

bool Cast::is_meaning() const { return format().bits() <= 8 || !is_plain(); }

Cast Cast::with_rounding(Round mode) const {
  Cast cast = *this;
  cast.type.rounding = mode;
  return cast;
}

std::optional<Cast> Cast::with_scale_rule(ScaleRule rule) const {
  if (!chooses_scales() || rule == type.rule_for_scales()) return std::nullopt;
  Cast cast = *this;
  cast.type.scale_rule = rule;
  try {
    NumberType::parse(cast.type.to_string());
  } catch (const Error&) {
    return std::nullopt;
  }
  return cast;
}

std::string Cast::name() const { return format().to_string(); }

Value cast_value(const Value& value, const Cast& cast) {
  if (!cast.is_stochastic()) return finished_cast(value, cast);
  const Floats down = to_floats(finished_cast(value, cast.with_rounding(Round::down)));
  const Floats up = to_floats(finished_cast(value, cast.with_rounding(Round::up)));
  const Floats given = to_floats(value);
  const auto mean = [&](std::size_t i) { return std::min(std::max(given[i], down[i]), up[i]); };
  return value_of(tabulate<float>(given, mean), value.shape);
}

Value drawn_cast(const Value& value, const Cast& cast, std::uint64_t seed) {
  Cast seeded = cast;
  seeded.type.rounding = Stochastic{.seed = seed};
  return finished_cast(value, seeded);
}

}  // namespace fewbits::detail::diagnosis
