#include "diagnose/casting.hpp"

#include <type_traits>

#include "cast/caster.hpp"
#include "cast/runs.hpp"

namespace fewbits::detail::diagnosis {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

template <class T>
Floats plain_cast(const Grid<T>& values, const Cast& cast) {
  if (cast.type.chooses_scales()) {
    try {
      return to_floats(block_quantize(values.view(), cast.type,
                                      {.axis = cast.axis, .scale_rule = cast.scale_rule}),
                       values.columns);
    } catch (const Error&) {
      // A NaN that the type cannot hold is a finding about an earlier stage, not a wrong argument.
      if (std::ranges::all_of(values.span(), [](T x) { return std::isfinite(x); })) throw;
      return tabulate<float>(values, [](std::size_t) { return kNan; });
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    if (cast.type.format == Format::fp32() && cast.type.scale == 1) return values;
  }
  const Caster caster(cast.type);
  const auto out = Floats::uninitialised(values.rows, values.columns);
  parallel_for(values.size(), kGridGrain, [&](std::size_t begin, std::size_t end) {
    if constexpr (std::is_same_v<T, float>) {
      caster.quantize(values.values + begin, end - begin, out.values + begin);
    } else {
      std::array<double, kRunLength> run;
      for (std::size_t first = begin; first < end; first += kRunLength) {
        const std::size_t count = std::min(kRunLength, end - first);
        caster.quantize(values.values + first, count, run.data());
        std::copy_n(run.data(), count, out.values + first);
      }
    }
  });
  return out;
}

template <class T>
Floats flushing_cast(const Grid<T>& values, const Cast& cast) {
  if (cast.flush == Flush::never) return plain_cast(values, cast);
  const Format& format = cast.type.format;
  Cast normal = cast;
  normal.type.format =
      Format(format.exp(), format.man(),
             {.bias = format.bias(), .subnormals = false, .specials = format.specials()});
  if (cast.flush == Flush::after_normal_rounding) return plain_cast(values, normal);
  const Floats rounded = plain_cast(values, cast);
  // Truncation gives zero for just those values that lie below the smallest normal.
  normal.type.rounding = Round::toward_zero;
  const Floats kept = cast.flush == Flush::before_rounding ? plain_cast(values, normal)
                                                           : plain_cast(rounded, normal);
  return tabulate<float>(rounded, [&](std::size_t i) { return kept[i] == 0 ? 0 : rounded[i]; });
}

/// The two kinds of FP8 differ by one in their bias, and in which code is NaN.
Floats misread(const Floats& real, const NumberType& type) {
  if (type.format.has_negative_zero()) {
    return tabulate<float>(real, [&](std::size_t i) {
      return real[i] == 0 && std::signbit(real[i]) ? kNan : real[i] / 2;
    });
  }
  const double largest = !type.chooses_scales() ? type.format.max() * type.scale : kInfinity;
  return tabulate<float>(
      real, [&](std::size_t i) { return std::abs(real[i]) >= largest ? kNan : real[i] * 2; });
}

/// Where the magnitudes lie that set a tensor's scales.
template <class T>
class ScaleSetters {
 public:
  ScaleSetters(const Grid<T>& values, const Cast& cast)
      : values_(values),
        per_row_(cast.type.has_row_scales() && cast.axis != 0),
        per_column_(cast.type.has_row_scales() && cast.axis == 0),
        setters_(std::max(values.rows, values.columns), kNone) {
    for (std::size_t row = 0; row < values.rows; ++row) {
      for (std::size_t column = 0; column < values.columns; ++column) {
        std::size_t& best = setters_[group(row, column)];
        if (best == kNone || std::abs(values(row, column)) > std::abs(values[best])) {
          best = row * values.columns + column;
        }
      }
    }
  }

  /// Moves the setters' own uncertainty to the other elements, and keeps those below them. Every
  /// track then has the same scales.
  [[nodiscard]] Floats held(const Track& track, double sign, bool outer) const {
    const Floats& side = sign > 0 ? track.above : track.below;
    std::vector<double> tops(setters_.size());
    std::vector<double> shares(setters_.size());
    for (std::size_t i = 0; i < setters_.size(); ++i) {
      const std::size_t setter = setters_[i];
      if (setter == kNone) continue;
      tops[i] = std::abs(values_[setter]);
      shares[i] = std::max(track.below[setter], track.above[setter]) / tops[i];
    }
    const auto moved = [=](double value, double own, double top, double share) {
      const double shared = share * value;
      const double both = outer ? own + std::abs(shared) : std::sqrt(own * own + shared * shared);
      return static_cast<float>(top == 0 ? 0 : std::min(both, top - sign * value));
    };
    const auto result = Floats::uninitialised(side.rows, side.columns);
    for_each_row(result, [&](std::size_t row) {
      const T* values = &values_(row, 0);
      const float* own = &side(row, 0);
      float* out = &result(row, 0);
      const double top = tops[group(row, 0)];
      const double share = shares[group(row, 0)];
      if (per_column_) {
        for (std::size_t i = 0; i < side.columns; ++i)
          out[i] = moved(values[i], own[i], tops[i], shares[i]);
      } else {
        for (std::size_t i = 0; i < side.columns; ++i)
          out[i] = moved(values[i], own[i], top, share);
      }
    });
    for (const std::size_t setter : setters_) {
      if (setter != kNone) result[setter] = 0;
    }
    return result;
  }

  /// How far the setters' uncertainty moves cast values whose codes stay the same.
  [[nodiscard]] Grid<Noise> shifts(const Grid<Noise>& before, const Floats& cast) const {
    return tabulate<Noise>(cast.rows, cast.columns, [&](std::size_t row, std::size_t column) {
      const std::size_t setter = setters_[group(row, column)];
      const auto share = static_cast<float>(
          cast(row, column) != 0 ? std::abs(cast(row, column) / values_[setter]) : 0);
      return Noise{share * before[setter].sd, share * before[setter].reach, 0};
    });
  }

 private:
  static constexpr std::size_t kNone = -1;
  [[nodiscard]] std::size_t group(std::size_t row, std::size_t column) const {
    return (per_row_ ? row : 0) + (per_column_ ? column : 0);
  }

  const Grid<T>& values_;
  bool per_row_;
  bool per_column_;
  Indices setters_;
};

template <class T>
Tracks stochastic_tracks(const Grid<T>& values, const Tracks& tracks, const Floats& mean,
                         const Cast& cast) {
  const Cast downward = cast.with_rounding(Round::down);
  const Cast upward = cast.with_rounding(Round::up);
  const Floats down = cast_values(values, downward);
  const Floats up = cast_values(values, upward);
  Tracks result =
      widened(tracks, tabulate<Noise>(mean, [&](std::size_t i) {
                const double variance = double{up[i] - mean[i]} * (mean[i] - down[i]);
                if (!std::isfinite(variance)) return Noise::unbounded();
                return Noise{static_cast<float>(std::sqrt(std::max(variance, 0.0))), 0, 0};
              }));
  const auto bound = [&](const Floats& side, double sign, const Cast& outward) {
    const Floats end = cast_values(
        tabulate<T>(values, [&](std::size_t i) { return values[i] + sign * side[i]; }), outward);
    return tabulate<float>(end, [&](std::size_t i) {
      return std::isnan(end[i] - mean[i]) ? HUGE_VALF : std::abs(end[i] - mean[i]);
    });
  };
  Track& outer = result[kOuterTrack];
  outer = {bound(outer.below, -1, downward), bound(outer.above, 1, upward)};
  return result;
}

}  // namespace

bool Cast::scales_exactly() const { return type.scales_exactly(); }

Cast Cast::with_rounding(Round mode) const {
  Cast cast = *this;
  cast.type.rounding = mode;
  return cast;
}

template <class T>
Floats cast_values(const Grid<T>& values, const Cast& cast) {
  if (cast.is_stochastic()) {
    const Floats down = cast_values(values, cast.with_rounding(Round::down));
    const Floats up = cast_values(values, cast.with_rounding(Round::up));
    return tabulate<float>(values, [&](std::size_t i) {
      return std::min(std::max(static_cast<float>(values[i]), down[i]), up[i]);
    });
  }
  Floats real = flushing_cast(values, cast);
  if (cast.misread) real = misread(real, cast.type);
  if (cast.limit == kInfinity) return real;
  const auto limit = static_cast<float>(cast.limit);
  return tabulate<float>(real, [&](std::size_t i) { return std::clamp(real[i], -limit, limit); });
}

template <class T>
Estimate cast_estimate(const Grid<T>& values, Tracks tracks, const Cast& cast, bool doubt_ties) {
  const Floats center = cast_values(values, cast);
  const bool uncertain = !tracks.empty();
  if (doubt_ties && cast.type.format.man() < Format::fp32().man()) {
    tracks = widened(tracks, tabulate<Noise>(values, [&](std::size_t i) {
                       return Noise{0, 0, static_cast<float>(0x1.8p-23 * std::abs(values[i]))};
                     }));
  }
  Grid<Noise> shifts;
  if (cast.type.chooses_scales() && !cast.scales_exactly() && !tracks.empty()) {
    const ScaleSetters<T> setters(values, cast);
    if (uncertain) shifts = setters.shifts(summarised(tracks), center);
    for (Track& track : tracks) {
      const bool outer = &track == &tracks[kOuterTrack];
      track = {setters.held(track, -1, outer), setters.held(track, 1, outer)};
    }
  }
  const auto cast_track = [&](const Floats& track) { return cast_values(track, cast); };
  tracks = cast.is_stochastic() ? stochastic_tracks(values, tracks, center, cast)
                                : mapped(values, tracks, center, cast_track);
  return {center, widened(tracks, shifts)};
}

template Floats cast_values(const Floats&, const Cast&);
template Floats cast_values(const Doubles&, const Cast&);
template Estimate cast_estimate(const Floats&, Tracks, const Cast&, bool);
template Estimate cast_estimate(const Doubles&, Tracks, const Cast&, bool);

}  // namespace fewbits::detail::diagnosis
