#pragma once

#include <cstddef>
#include <optional>

#include "core/text.hpp"
#include "fewbits/accumulator.hpp"
#include "fewbits/number_type.hpp"
#include "matmul/device/device_row.hpp"

namespace fewbits::detail {

inline constexpr Names<Device, 9> kDeviceNames{{{"v100", Device::v100},
                                                {"a100", Device::a100},
                                                {"ada", Device::ada},
                                                {"h100", Device::h100},
                                                {"b200", Device::b200},
                                                {"mi300", Device::mi300},
                                                {"rdna3", Device::rdna3},
                                                {"h100-mma-sync", Device::h100_mma_sync},
                                                {"b200-mma-sync", Device::b200_mma_sync}}};

/// The table's row, or nothing if the device lacks these operands or partials.
std::optional<DeviceRow> find_device_row(Device device, const Format& partials, const Format& a,
                                         const Format& b);

bool has_half_partials(Device device);

/// An operand's elements, and the scales that blocks of them share along k.
struct BlockedFormat {
  Format element;
  Format scale;
  std::size_t block = 0;  ///< `Scales::kWholeAxis`, which no length divides, if there are none.
};

/// The row of the device's instruction that takes both operands' scales, if it has one, and if the
/// accumulator cuts k only between its steps.
std::optional<DeviceRow> block_scaled_row(const Accumulator& accumulator, const BlockedFormat& a,
                                          const BlockedFormat& b);

/// An accumulator as it acts on two operand formats.
struct ResolvedAccumulator {
  /// Never of the kind `ipu`, which becomes `rounded`.
  Accumulator accumulator;
  /// For the kind `device` only.
  DeviceRow row;
  /// Products in one step: N, the device's L, or 1.
  std::size_t step = 1;
  /// The running sum's format (fp32 for `fp32` and `exact`), rounding and overflow policy.
  NumberType partials;
};

/// Throws Error, with a list of what the device has, if it lacks these operands.
ResolvedAccumulator resolve(const Accumulator& accumulator, const Format& a, const Format& b);

}  // namespace fewbits::detail
