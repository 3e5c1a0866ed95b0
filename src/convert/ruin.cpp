#include "convert/ruin.hpp"

#include <algorithm>
#include <cfloat>

#include "core/text.hpp"

namespace fewbits::detail {

std::optional<std::string> outside_range(const NumberType& type, double largest) {
  if (type.chooses_scales() || largest == 0) return {};
  const double least = type.format.smallest_subnormal() * type.scale;
  const double most = std::max(type.format.max(), -type.format.lowest()) * type.scale;
  // Values that have this type already were scaled in float32.
  constexpr double kMargin = 1 + 2 * FLT_EPSILON;
  if (largest * kMargin < least) {
    return fmt::format("its largest magnitude, {:.3g}, is below the least above zero, {:.3g}",
                       largest, least);
  }
  if (largest <= most * kMargin) return {};
  return fmt::format("its largest magnitude, {:.6g}, overflows the limit of {:.6g}", largest, most);
}

std::optional<std::string> ruin_of(const ValueStatistics& values, const CastDamage& damage) {
  if (damage.squared_error <= kRuinousError * kRuinousError * values.sum_of_squares) return {};
  return fmt::format("of its {}, {} become zero and {} overflow (SNR {:.1f} dB)",
                     counted(values.count, "value"), damage.underflow_count, damage.clip_count,
                     damage.snr_db(values));
}

}  // namespace fewbits::detail
