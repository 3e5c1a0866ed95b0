#include "matmul/device/devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <vector>

#include "core/fail.hpp"
#include "matmul/device/device_step.hpp"

namespace fewbits::detail {
namespace {

/// A set of operand formats, with one bit for each of these.
using Formats = unsigned;
constexpr std::array kOperandFormats{
    Format::fp16(), Format::bf16(), Format::tf32(), Format::e4m3fn(),   Format::e5m2(),
    Format::e3m2(), Format::e2m3(), Format::e2m1(), Format::e4m3fnuz(), Format::e5m2fnuz()};

constexpr Formats only(const Format& format) {
  for (std::size_t i = 0; i < kOperandFormats.size(); ++i) {
    if (kOperandFormats[i] == format) return 1U << i;
  }
  return 0;
}

constexpr Formats kFp16 = only(Format::fp16());
constexpr Formats kBf16 = only(Format::bf16());
constexpr Formats kTf32 = only(Format::tf32());
constexpr Formats kFp8 = only(Format::e4m3fn()) | only(Format::e5m2());
constexpr Formats kFp4 = only(Format::e2m1());
constexpr Formats kFp6Fp4 = only(Format::e3m2()) | only(Format::e2m3()) | kFp4;
constexpr Formats kFnuz = only(Format::e4m3fnuz()) | only(Format::e5m2fnuz());

struct Instruction {
  Device device;
  Formats operands;  ///< a and b may each be any of these.
  Unit unit;
  int length;
  int fraction_bits;
  int result_bits;
  int floor;
  std::optional<int> half_floor{};  ///< Present if the instruction has fp16 partials.
};

// From Khattak and Mikaitis, "Accurate Models of NVIDIA Tensor Cores" (arXiv 2512.07004), and
// MMA-Sim (arXiv 2511.10909).
constexpr auto kInstructions = std::to_array<Instruction>({
    {Device::v100, kFp16, Unit::nvidia, 4, 23, 23, kNoFloor, -19},
    {Device::a100, kFp16, Unit::nvidia, 8, 24, 23, -132, -20},
    {Device::a100, kBf16, Unit::nvidia, 8, 24, 23, -132},
    {Device::a100, kTf32, Unit::nvidia, 4, 24, 23, -132},
    {Device::ada, kFp16, Unit::nvidia, 8, 24, 23, -132, -20},
    {Device::ada, kBf16, Unit::nvidia, 8, 24, 23, -132},
    {Device::ada, kTf32, Unit::nvidia, 4, 24, 23, -132},
    {Device::ada, kFp8, Unit::nvidia, 16, 13, 13, -132, -20},
    {Device::h100, kFp16, Unit::nvidia, 16, 25, 23, -133, -21},
    {Device::h100, kBf16, Unit::nvidia, 16, 25, 23, -133},
    {Device::h100, kTf32, Unit::nvidia, 8, 25, 23, -133},
    {Device::h100, kFp8, Unit::nvidia, 32, 13, 13, -133, -21},
    {Device::b200, kFp16, Unit::nvidia, 16, 25, 23, -133, -21},
    {Device::b200, kBf16, Unit::nvidia, 16, 25, 23, -133},
    {Device::b200, kTf32, Unit::nvidia, 8, 25, 23, -133},
    {Device::b200, kFp8 | kFp6Fp4, Unit::nvidia, 32, 25, 23, -133, -21},
    {Device::h100_mma_sync, kFp8, Unit::mma_sync, 32, 25, 23, -133, -21},
    {Device::b200_mma_sync, kFp8, Unit::mma_sync, 32, 25, 23, -133, -21},
    {Device::mi300, kFp16, Unit::mi300, 8, step::kMi300TermBits, 23, kNoFloor},
    {Device::mi300, kBf16, Unit::mi300, 8, step::kMi300TermBits, 23, kNoFloor},
    {Device::mi300, kTf32, Unit::mi300, 4, step::kMi300TermBits, 23, kNoFloor},
    {Device::mi300, kFnuz, Unit::mi300_fp8, 16, step::kMi300TermBits, 23, kNoFloor},
    // From the results of a Radeon Pro W7900 in the tests of AMD's rocjitsu emulator.
    {Device::rdna3, kFp16, Unit::rdna3, 2, 24, 23, kNoFloor},
    {Device::rdna3, kBf16, Unit::rdna3, 2, 24, 23, kNoFloor},
});

struct ScaledInstruction {
  Instruction step;
  Format scales;
  std::size_t block;  ///< An operand's longer blocks repeat their scale.
};

// From MMA-Sim. The first that fits is taken.
constexpr auto kScaledInstructions = std::to_array<ScaledInstruction>({
    {{Device::b200, kFp4, Unit::fp4_groups, 64, 35, 23, -139}, Format::e8m0(), 16},
    {{Device::b200, kFp4, Unit::fp4_groups, 64, 35, 23, -139}, Format::e4m3fn(), 16},
    {{Device::b200, kFp8 | kFp6Fp4, Unit::mx, 32, 25, 23, -133}, Format::e8m0(), 32},
});

bool offers(const Instruction& instruction, Device device, const Format& partials) {
  return instruction.device == device &&
         (partials == Format::fp32() || (partials == Format::fp16() && instruction.half_floor));
}

DeviceRow row_of(const Instruction& instruction, bool half, const Format& a, const Format& b) {
  const Unit unit = instruction.unit;
  // mma.sync widens FP8 to fp16, where e4m3fn's subnormals are normal.
  const auto min_exponent = [unit](const Format& format) {
    return (unit == Unit::mma_sync ? Format::fp16() : format).min_exponent();
  };
  return {
      .unit = unit,
      .length = instruction.length,
      .fraction_bits = instruction.fraction_bits,
      .result_bits = half ? Format::fp16().man() : instruction.result_bits,
      .nearest_even = half || unit == Unit::mi300 || unit == Unit::mi300_fp8 || unit == Unit::rdna3,
      .half_partials = half,
      .floor = half ? instruction.half_floor.value_or(kNoFloor) : instruction.floor,
      .a_min_exponent = min_exponent(a),
      .b_min_exponent = min_exponent(b),
      .a_man = a.man(),
      .b_man = b.man()};
}

/// "fp16, bf16, any pair of e4m3fn/e5m2".
[[gnu::cold]] std::string operands_of(Device device, const Format& partials) {
  std::vector<std::string> groups;
  for (const Instruction& instruction : kInstructions) {
    if (!offers(instruction, device, partials)) continue;
    std::vector<std::string> names;
    for (const Format& format : kOperandFormats) {
      if ((instruction.operands & only(format)) != 0) names.push_back(format.to_string());
    }
    groups.push_back(
        fmt::format("{}{}", names.size() > 1 ? "any pair of " : "", joined(names, "/")));
  }
  return joined(groups);
}

[[gnu::cold]] std::string pair_name(const Format& a, const Format& b) {
  return a == b ? a.to_string() : fmt::format("{} x {}", a.to_string(), b.to_string());
}

DeviceRow device_row(const Accumulator& accumulator, const Format& a, const Format& b) {
  const Format& partials = accumulator.partials;
  if (const auto row = find_device_row(accumulator.device, partials, a, b)) return *row;
  const std::string_view name = name_of(kDeviceNames, accumulator.device);
  const std::string has = operands_of(accumulator.device, partials);
  if (has.empty()) fail("{} has no {} partials; use fp32", name, partials.to_string());
  if (!a.is_floating() || !b.is_floating()) {
    fail("{} takes no integers or tables; use fp32 or exact, or operands that it has: {}", name,
         has);
  }
  fail("{}{} takes no {} operands; it has {}", name,
       partials == Format::fp32() ? "" : " with fp16 partials", pair_name(a, b), has);
}

std::size_t ipu_interval(const Format& a, const Format& b) {
  const int bits = std::max(a.bits(), b.bits());
  if (bits > 16) fail("ipu takes no {} operands; it has 16-bit ones and FP8", pair_name(a, b));
  return bits > 8 ? 16 : 32;
}

// A chain goes on from one of a split's tiles to the next, which a step cannot.
void require_whole_steps(const Accumulator& accumulator, std::size_t step) {
  if (accumulator.cut != Accumulator::Cut::interleaved) return;
  if (accumulator.tile % step == 0 && accumulator.promote % step == 0) return;
  fail(
      "with cut=interleaved, tile and promote must be whole steps, but {} takes {} products a step",
      accumulator.to_string(), step);
}

}  // namespace

bool has_half_partials(Device device) {
  return std::ranges::any_of(kInstructions, [&](const Instruction& instruction) {
    return offers(instruction, device, Format::fp16());
  });
}

std::optional<DeviceRow> block_scaled_row(const Accumulator& accumulator, const BlockedFormat& a,
                                          const BlockedFormat& b) {
  if (accumulator.kind != Accumulator::Kind::device) return std::nullopt;
  for (const ScaledInstruction& scaled : kScaledInstructions) {
    const auto takes = [&](const BlockedFormat& operand) {
      return (scaled.step.operands & only(operand.element)) != 0 &&
             operand.scale == scaled.scales && operand.block % scaled.block == 0;
    };
    const auto length = static_cast<std::size_t>(scaled.step.length);
    if (offers(scaled.step, accumulator.device, accumulator.partials) && takes(a) && takes(b) &&
        accumulator.promote % length == 0 && accumulator.tile % length == 0) {
      DeviceRow row = row_of(scaled.step, false, a.element, b.element);
      row.scale_min_exponent = scaled.scales.min_exponent();
      return row;
    }
  }
  return std::nullopt;
}

std::optional<DeviceRow> find_device_row(Device device, const Format& partials, const Format& a,
                                         const Format& b) {
  for (const Instruction& instruction : kInstructions) {
    if (offers(instruction, device, partials) && (instruction.operands & only(a)) != 0 &&
        (instruction.operands & only(b)) != 0) {
      return row_of(instruction, partials == Format::fp16(), a, b);
    }
  }
  return std::nullopt;
}

ResolvedAccumulator resolve(const Accumulator& accumulator, const Format& a, const Format& b) {
  using Kind = Accumulator::Kind;
  if (accumulator.split_k == 0) fail("split_k must be at least 1");
  ResolvedAccumulator resolved;
  Accumulator& plain = resolved.accumulator = accumulator;
  if (plain.kind == Kind::ipu) {
    plain.kind = Kind::rounded;
    plain.partials = Format::fp16();
    plain.interval = ipu_interval(a, b);
  }
  if (plain.kind == Kind::rounded) {
    if (plain.interval == 0) fail("the N of FORMAT/N must be at least 1");
    resolved.step = plain.interval;
    resolved.partials.format = plain.partials;
    resolved.partials.rounding = plain.rounding;
    resolved.partials.overflow = plain.overflow;
  } else if (plain.kind == Kind::device) {
    resolved.row = device_row(plain, a, b);
    resolved.step = static_cast<std::size_t>(resolved.row.length);
    resolved.partials.format = plain.partials;
  }
  require_whole_steps(accumulator, resolved.step);
  return resolved;
}

}  // namespace fewbits::detail
