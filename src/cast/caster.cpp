#include "cast/caster.hpp"

#include <algorithm>
#include <array>
#include <random>

#include "cast/draws/noise.hpp"
#include "cast/draws/philox.hpp"
#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "format/names.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

std::uint64_t fresh_seed() {
  // The device keeps no state of ours, so that forked workers do not share their seeds.
  thread_local std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace

Caster::Caster(const Format& format, const Rounding& rounding, std::optional<Overflow> overflow,
               double scale)
    : scale_(scale) {
  const DefaultFloatFlags flags;
  if (!(scale > 0) || std::isinf(scale)) fail("a scale must be positive and finite, not {}", scale);
  const Overflow policy = overflow ? *overflow : NumberType(format).overflow_policy();
  if (policy == Overflow::nan && !format.has_nan()) {
    fail("overflow=nan needs a format with NaN, and {} has none; use saturate", format.to_string());
  }
  const auto* stochastic = std::get_if<Stochastic>(&rounding);
  if (stochastic == nullptr) {
    plan_ = make_plan(format, std::get<Round>(rounding), policy);
    return;
  }
  if (stochastic->bits < 1 || stochastic->bits > 32) {
    fail("stochastic rounding needs 1 to 32 random bits, not {}", stochastic->bits);
  }
  plan_ = make_stochastic_plan(format, stochastic->bits, stochastic->variant, policy);
  if (const auto noise = noise_of(*stochastic)) noise_ = std::make_shared<ShapedNoise>(*noise);
  if (!stochastic->random) seed_ = stochastic->seed ? *stochastic->seed : fresh_seed();
  offset_ = stochastic->offset;
  own_draws_ = stochastic->random;
}

Caster::Caster(const NumberType& type)
    : Caster(type.format, type.rounding, type.overflow_policy(), type.scale) {
  require_unrotated(type);
}

void Caster::fit_draws_to(const Shape& shape) {
  if (!own_draws_) return;
  if (!own_draws_->type.is_integer()) {
    fail("random must hold integers, not {}", own_draws_->type.to_string());
  }
  if (const auto found = find_wider_than(*own_draws_, plan_.random_bits)) {
    fail("random must hold integers from 0 to 2^{} - 1, but has {} at {}; change it or bits",
         plan_.random_bits, found->value, index_text(own_draws_->shape, found->position));
  }
  own_draws_ = broadcast_to(*own_draws_, shape, "random");
}

void Caster::fail_on_scale_range() const {
  fail("the scale {} is outside float32's range; use a nearer one, or float64 values", scale_);
}

void Caster::load_draws(std::size_t first, std::size_t count, std::uint32_t* words) const {
  if (!own_draws_) return fill_draws(seed_, offset_ + first, count, words);
  if (first + count > own_draws_->size()) {
    fail("random has {} draws, but needs one per element", own_draws_->size());
  }
  load_low_bits(*own_draws_, first, count, sizeof(*words), words);
  const int unused_bits = 32 - plan_.random_bits;
  for (std::size_t i = 0; i < count; ++i) words[i] <<= unused_bits;
}

template <class T>
bool Caster::cast_with_draws(const CastRun<T>& run, std::size_t first) const {
  constexpr std::size_t kDraws = 768;  // A whole number of batches on every instruction set.
  alignas(64) std::array<std::uint32_t, kDraws> words;
  bool held = true;
  for (std::size_t done = 0; done < run.count; done += kDraws) {
    CastRun<T> part = part_of(format(), run, done, kDraws);
    part.draws = words.data();
    part.noise = noise_.get();
    load_draws(first + done, part.count, words.data());
    held = cast_run(plan_, part) && held;
  }
  return held;
}

template bool Caster::cast_with_draws(const CastRun<float>&, std::size_t) const;
template bool Caster::cast_with_draws(const CastRun<double>&, std::size_t) const;

bool already_has_type(const ElementType& held, const NumberType& type) {
  if (held != ElementType::coded(type.format) || !type.is_unscaled() || type.hadamard != 0) {
    return false;
  }
  const auto* stochastic = std::get_if<Stochastic>(&type.rounding);
  const bool moves_infinities = type.format.has_inf() && (type.overflow == Overflow::saturate ||
                                                          type.overflow == Overflow::nan);
  // Shaped noise may move a representable value.
  return !moves_infinities && (stochastic == nullptr || stochastic->density == Density::uniform);
}

NumberType as_cast_of(const ElementType& held, NumberType type) {
  if (!type.overflow && type.overflow_policy() == Overflow::saturate &&
      already_has_type(held, type)) {
    type.overflow = Overflow::propagate;
  }
  return type;
}

Caster caster_for_results(const Format& format) {
  return Caster(format, Round::nearest_even,
                format.bits() <= 8 ? Overflow::propagate : Overflow::ieee);
}

Rounding with_seed(Rounding rounding) {
  auto* stochastic = std::get_if<Stochastic>(&rounding);
  if (stochastic != nullptr && !stochastic->seed) stochastic->seed = fresh_seed();
  return rounding;
}

void fail_on_nan(const TensorView& values, const Format& format) {
  if (format.has_nan()) return;
  if (const auto found = find_first(values, [](double value) { return std::isnan(value); })) {
    fail("the value at {} is NaN, which {} cannot hold; replace it, or use a format with NaN",
         index_text(values.shape, found->position), format.to_string());
  }
}

bool refuses_infinity(const NumberType& type) {
  return type.chooses_scales() && !type.has_coded_scales() && !type.format.has_nan() &&
         type.overflow != Overflow::saturate;
}

void fail_on_infinity(const TensorView& values, const NumberType& type) {
  if (const auto found = find_first(values, [](double value) { return std::isinf(value); })) {
    fail("the value at {} is {}, which {} cannot hold; replace it, or add overflow=saturate",
         index_text(values.shape, found->position), found->value, type.to_string());
  }
}

}  // namespace fewbits::detail
