#include <algorithm>
#include <array>
#include <cstring>

#include "cast/draws/noise_definition.hpp"
#include "cast/kernels.hpp"
#include "cast/lanes/lane_methods.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cast/lanes/cast_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/dispatch.hpp"

#if FEWBITS_VECTOR_TARGET
#include "cast/lanes/cast_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace fewbits::detail::HWY_NAMESPACE {
namespace {

template <class T>
struct Loops {
  std::size_t (*vectors)(const CastPlan&, const CastRun<T>&, std::size_t, std::size_t, bool&);
  std::size_t (*ordinary)(const CastPlan&, const CastRun<T>&, std::size_t) = nullptr;
};

/// Only the loop for ordinary values has the rule's shortcut.
template <class Rule, class FullRule = Rule, class T>
Loops<T> loops_of(const CastRun<T>& run) {
  return {&cast_vectors<FullRule, T>, run.output == CastOutput::codes
                                          ? &cast_ordinary<Rule, true, T>
                                          : &cast_ordinary<Rule, false, T>};
}

template <class T>
Loops<T> loops_by_rule(const CastPlan& plan, const CastRun<T>& run) {
  using General = Fixed<T, LaneMethod::general>;
  if (run.noise != nullptr) return {&cast_vectors<ShapedDraws<T>, T>};
  if (plan.random_bits != 0) return loops_of<PlainDraws<T>>(run);
  const LaneMethod method = best_casting_method<T>(plan);
  if (method == LaneMethod::by_addition) {
    return loops_of<Fixed<T, LaneMethod::by_addition>, General>(run);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (method == LaneMethod::half) return loops_of<Fixed<T, LaneMethod::half>, General>(run);
    if (method == LaneMethod::by_shifting) {
      return loops_of<Fixed<T, LaneMethod::by_shifting>, General>(run);
    }
  }
  return loops_of<General>(run);
}

template <class T>
Loops<T> choose_loops(const CastPlan& plan, const CastRun<T>& run) {
  Loops<T> loops = loops_by_rule(plan, run);
  if (run.output != CastOutput::codes) return loops;
  const bool scaled = run.scales != nullptr || run.scale != 1;
  if (lanes_encode_bytes(plan) && !needs_exact_quotients(plan)) {
    loops.ordinary = scaled ? &encode_ordinary_bytes<true, T> : &encode_ordinary_bytes<false, T>;
    if (!scaled && saturates_infinities(plan) && ByteEncoder::is_usual(plan.format)) {
      loops.ordinary = &encode_ordinary_bytes<false, T, std::is_same_v<T, float>>;
    }
  }
  if constexpr (std::is_same_v<T, float>) {
    if (plan.format == Format::bf16() && is_nearest_even(plan) && overflows_to_inf(plan) &&
        !scaled) {
      loops.ordinary = &encode_ordinary_bf16;
    }
  }
  return loops;
}

/// For a plan that `lanes_can_cast`.
template <class T>
bool cast_kernel(const CastPlan& plan, const CastRun<T>& run) {
  // A tail this short costs less by the definition than as a padded vector.
  constexpr std::size_t kShortTail = 4;
  constexpr std::size_t kLanes = hn::MaxLanes(hn::ScalableTag<T>{});
  const Loops<T> loops = choose_loops(plan, run);
  bool met_nan = false;
  std::size_t i = 0;
  while (run.count - i >= kLanes) {
    std::size_t end = run.count;
    if (loops.ordinary != nullptr && end - i >= 4 * kLanes) {
      i = loops.ordinary(plan, run, i);
      end = std::min(end, i + kAfterSpecial);
    }
    if (end - i >= kLanes) i = loops.vectors(plan, run, i, end, met_nan);
    if (end - i >= kLanes) {
      met_nan = !cast_by_definition(plan, run, i, i + kLanes) || met_nan;
      i += kLanes;
    }
  }
  const std::size_t rest = run.count - i;
  if (rest <= kShortTail) return cast_by_definition(plan, run, i, run.count) && !met_nan;

  std::array<T, kLanes> values{};
  std::array<T, kLanes> scales;
  std::array<std::uint32_t, kLanes> draws{};
  std::array<T, kLanes> out;
  scales.fill(1);
  std::copy_n(run.values + i, rest, values.data());
  if (run.scales != nullptr) std::copy_n(run.scales + i, rest, scales.data());
  if (run.draws != nullptr) std::copy_n(run.draws + i, rest, draws.data());
  const CastRun<T> padded{values.data(), kLanes,    run.output,
                          out.data(),    run.scale, run.scales != nullptr ? scales.data() : nullptr,
                          draws.data(),  run.noise};
  const bool held = cast_kernel(plan, padded);
  const std::size_t bytes = output_bytes(plan.format, run);
  std::memcpy(static_cast<std::byte*>(run.out) + i * bytes, out.data(), rest * bytes);
  return held && !met_nan;
}

}  // namespace

bool cast_floats(const CastPlan& plan, const CastRun<float>& run) { return cast_kernel(plan, run); }
bool cast_doubles(const CastPlan& plan, const CastRun<double>& run) {
  return cast_kernel(plan, run);
}

}  // namespace fewbits::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace fewbits::detail {
namespace {

template <class T>
bool cast_definition(const CastPlan& plan, const CastRun<T>& run) {
  return cast_by_definition(plan, run, 0, run.count);
}

/// For the few plans that lanes of floats cannot serve.
bool cast_as_doubles(const CastPlan& plan, const CastRun<float>& run) {
  alignas(64) std::array<double, 512> wide;
  const bool encodes = run.output == CastOutput::codes;
  const bool scaled = run.scales != nullptr || run.scale != 1;
  bool held = true;
  for (std::size_t first = 0; first < run.count; first += wide.size()) {
    const CastRun<float> part = part_of(plan.format, run, first, wide.size());
    const auto scale = [&](std::size_t i) {
      return part.scales != nullptr ? part.scales[i] : part.scale;
    };
    std::copy_n(part.values, part.count, wide.data());
    for (std::size_t i = 0; scaled && i < part.count; ++i) {
      wide[i] = scaled_down(part.values[i], scale(i));
    }
    held = cast_run(plan, CastRun<double>{wide.data(), part.count, run.output,
                                          encodes ? part.out : wide.data(), 1, nullptr, part.draws,
                                          run.noise}) &&
           held;
    if (encodes) continue;
    const bool scales_up = scaled && run.output == CastOutput::real_values;
    auto* const out = static_cast<float*>(part.out);
    for (std::size_t i = 0; i < part.count; ++i) {
      const auto stored = static_cast<float>(wide[i]);
      out[i] = scales_up ? scaled_up(stored, scale(i)) : stored;
    }
  }
  return held;
}

}  // namespace

template <class T>
bool cast_by_definition(const CastPlan& plan, const CastRun<T>& run, std::size_t begin,
                        std::size_t end) {
  bool all_held = true;
  for (std::size_t i = begin; i < end; ++i) {
    const T scale = run.scales != nullptr ? run.scales[i] : run.scale;
    const double value = scaled_down(run.values[i], scale);
    const std::uint32_t word = run.draws != nullptr ? run.draws[i] : 0;
    const std::uint32_t code = run.noise != nullptr ? encode_shaped(plan, *run.noise, value, word)
                                                    : encode_value(plan, value, word);
    const bool held = plan.format.has_nan() || !std::isnan(value);
    all_held = all_held && held;
    if (run.output == CastOutput::codes) {
      with_code_type(plan.format, [&]<class Code>(Code) {
        static_cast<Code*>(run.out)[i] = static_cast<Code>(code);
      });
    } else {
      const T stored = held ? decode_value(plan.format, code) : std::numeric_limits<T>::quiet_NaN();
      static_cast<T*>(run.out)[i] =
          run.output == CastOutput::real_values ? scaled_up(stored, scale) : stored;
    }
  }
  return all_held;
}

template bool cast_by_definition(const CastPlan&, const CastRun<float>&, std::size_t, std::size_t);
template bool cast_by_definition(const CastPlan&, const CastRun<double>&, std::size_t, std::size_t);

bool cast_run(const CastPlan& plan, const CastRun<float>& run) {
  if (!plan.format.is_floating()) return cast_to_integers(plan, run);
  if (!lanes_can_cast<float>(plan)) return cast_as_doubles(plan, run);
  return FEWBITS_DISPATCH(cast_floats, &cast_definition<float>)(plan, run);
}

bool cast_run(const CastPlan& plan, const CastRun<double>& run) {
  if (!plan.format.is_floating()) return cast_to_integers(plan, run);
  return FEWBITS_DISPATCH(cast_doubles, &cast_definition<double>)(plan, run);
}

}  // namespace fewbits::detail
#endif
