#include "matmul/roundings.hpp"

#include "matmul/device/devices.hpp"

namespace fewbits::detail {

[[gnu::cold]] AccumulatorRoundings roundings_of(const Accumulator& accumulator, const Format& a,
                                                const Format& b) {
  using Kind = Accumulator::Kind;
  const ResolvedAccumulator resolved = resolve(accumulator, a, b);
  AccumulatorRoundings result;
  if (accumulator.kind == Kind::exact) return result;
  if (accumulator.promote > 0)
    result.sums.push_back({.every = accumulator.promote, .joins_pieces = true});
  if (accumulator.kind != Kind::device) {
    result.sums.emplace_back();
    if (accumulator.kind == Kind::fp32) return result;
    result.sums.push_back({resolved.step, resolved.partials, SumRounding::Unit::near_real});
    return result;
  }

  const DeviceRow& row = resolved.row;
  result.term_bits = row.fraction_bits;
  NumberType step =
      row.half_partials ? Format::fp16() : Format(Format::fp32().exp(), row.result_bits);
  step.rounding = row.nearest_even ? Round::nearest_even : Round::toward_zero;
  if (row.unit == Unit::rdna3) {
    result.complements_terms = true;
    step.format = Format(Format::fp32().exp(), row.result_bits, {.subnormals = false});
  }
  if (row.unit == Unit::mma_sync) {
    // Two half steps, and then an ordinary addition.
    result.sums.push_back({resolved.step / 2, step});
    result.sums.push_back({resolved.step, resolved.partials});
  } else {
    result.sums.push_back({resolved.step, step});
  }
  return result;
}

}  // namespace fewbits::detail
