#include "fewbits/accumulator.hpp"

#include <algorithm>
#include <vector>

#include "core/fail.hpp"
#include "format/names.hpp"
#include "matmul/device/devices.hpp"

namespace fewbits {
namespace {

using detail::fail;
using detail::quote;
using detail::same_name;
using Kind = Accumulator::Kind;

constexpr detail::Names<Kind, 3> kKindNames{
    {{"fp32", Kind::fp32}, {"exact", Kind::exact}, {"ipu", Kind::ipu}}};
constexpr detail::Names<Accumulator::Cut, 2> kCutNames{
    {{"contiguous", Accumulator::Cut::contiguous}, {"interleaved", Accumulator::Cut::interleaved}}};
constexpr detail::Names<Accumulator::Reduce, 2> kReduceNames{
    {{"ascending", Accumulator::Reduce::ascending}, {"folded", Accumulator::Reduce::folded}}};
constexpr auto kKeys = std::to_array<std::string_view>(
    {"promote", "split_k", "tile", "cut", "reduce", "partials", "rounding", "seed", "overflow",
     "bias", "specials", "subnormals"});

std::size_t parse_count(std::string_view text, std::string_view what) {
  return static_cast<std::size_t>(detail::parse_integer(text, what, 1, std::int64_t{1} << 40));
}

/// Removes "/N" from the format's name or from one of its options, and returns N.
std::optional<std::size_t> take_interval(detail::Spelling& spelling) {
  std::vector<std::string*> parts{&spelling.head};
  for (auto& setting : spelling.settings) parts.push_back(&setting.second);
  for (std::string* part : parts) {
    if (const std::size_t slash = part->find('/'); slash != std::string::npos) {
      const std::size_t interval = parse_count(part->substr(slash + 1), "the N of FORMAT/N");
      part->resize(slash);
      return interval;
    }
  }
  return std::nullopt;
}

Accumulator rounded(const NumberType& type, std::size_t interval) {
  if (!type.is_plain_float() || !type.format.is_signed()) {
    fail("a running sum needs a signed floating-point format without scales, not {}",
         type.to_string());
  }
  Accumulator accumulator;
  accumulator.kind = Kind::rounded;
  accumulator.partials = type.format;
  accumulator.interval = interval;
  accumulator.rounding = type.rounding;
  accumulator.overflow = type.overflow;
  return accumulator;
}

std::optional<Format> format_named(std::string_view name) {
  try {
    return Format::parse(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Accumulator named(const std::string& name) {
  Accumulator accumulator;
  std::vector<std::string_view> known;
  for (const auto& [spelled, kind] : kKindNames) {
    accumulator.kind = kind;
    if (same_name(spelled, name)) return accumulator;
    known.push_back(spelled);
  }
  accumulator.kind = Kind::device;
  for (const auto& [spelled, device] : detail::kDeviceNames) {
    accumulator.device = device;
    if (same_name(spelled, name)) return accumulator;
    known.push_back(spelled);
  }
  const std::optional<Format> format = format_named(name);
  if (!format) detail::fail_unknown("accumulator", name, known);
  if (*format == Format::fp32()) return {};
  fail("the accumulator {0} must say how often its sum is rounded: {0}/16 is every 16 products",
       name);
}

void set_partials(Accumulator& accumulator, std::string_view text) {
  if (accumulator.kind != Kind::device) {
    fail("partials= is for a device; use FORMAT/N, such as fp16/16, for another narrow sum");
  }
  accumulator.partials = Format::parse(text);
  const bool has_half = detail::has_half_partials(accumulator.device);
  if (accumulator.partials != Format::fp32() &&
      !(has_half && accumulator.partials == Format::fp16())) {
    fail("{} has no {} partials; use {}", detail::name_of(detail::kDeviceNames, accumulator.device),
         accumulator.partials.to_string(), has_half ? "fp32 or fp16" : "fp32");
  }
}

/// Returns false for a key that does not concern the order of the sum.
bool set_order(Accumulator& accumulator, std::string_view key, std::string_view value) {
  if (same_name(key, "promote")) {
    accumulator.promote = parse_count(value, "promote");
  } else if (same_name(key, "split_k")) {
    accumulator.split_k = parse_count(value, "split_k");
  } else if (same_name(key, "tile")) {
    accumulator.tile = parse_count(value, "tile");
  } else if (same_name(key, "cut")) {
    accumulator.cut = detail::parse_name(kCutNames, value, "cut");
  } else if (same_name(key, "reduce")) {
    accumulator.reduce = detail::parse_name(kReduceNames, value, "order to reduce in");
  } else {
    return false;
  }
  return true;
}

}  // namespace

[[gnu::cold]] Accumulator Accumulator::parse(std::string_view text) {
  detail::Spelling spelling = detail::split_spelling(text, "accumulator");
  const std::optional<std::size_t> interval = take_interval(spelling);
  Accumulator order;
  std::string_view order_key;
  std::optional<std::string> partials;
  std::string cast_options;
  for (const auto& [key, value] : spelling.settings) {
    if (set_order(order, key, value)) {
      order_key = key;
    } else if (same_name(key, "partials")) {
      partials = value;
    } else if (std::ranges::count(kKeys, key) > 0) {
      cast_options += fmt::format(",{}={}", key, value);
    } else {
      detail::fail_unknown("accumulator key", key, kKeys);
    }
  }

  Accumulator accumulator =
      interval ? rounded(NumberType::parse(spelling.head + cast_options), *interval)
               : named(spelling.head);
  if (accumulator.kind == Kind::ipu) {
    accumulator = rounded(NumberType::parse("fp16" + cast_options), 0);
    accumulator.kind = Kind::ipu;
    if (accumulator.partials != Format::fp16()) {
      fail("ipu has fp16 partials; use FORMAT/N for another format");
    }
  } else if (!interval && !cast_options.empty()) {
    fail("{} does not apply to {}; it is for FORMAT/N, such as fp16/16",
         quote(cast_options.substr(1)), accumulator.to_string());
  }
  if (partials) set_partials(accumulator, *partials);
  if (accumulator.kind == Kind::exact && !order_key.empty()) {
    fail("an exact sum has no order; remove {}=", order_key);
  }
  accumulator.promote = order.promote;
  accumulator.split_k = order.split_k;
  accumulator.tile = order.tile;
  accumulator.cut = order.cut;
  accumulator.reduce = order.reduce;
  return accumulator;
}

[[gnu::cold]] std::string Accumulator::to_string() const {
  std::string text(kind == Kind::device ? detail::name_of(detail::kDeviceNames, device)
                                        : detail::name_of(kKindNames, kind));
  if (kind == Kind::rounded || kind == Kind::ipu) {
    NumberType type = kind == Kind::ipu ? Format::fp16() : partials;
    type.rounding = rounding;
    type.overflow = overflow;
    const std::string cast = type.to_string();
    const std::size_t options = std::min(cast.find(','), cast.size());
    if (kind == Kind::rounded) text = fmt::format("{}/{}", cast.substr(0, options), interval);
    text += cast.substr(options);
  } else if (kind == Kind::device && partials != Format::fp32()) {
    text += ",partials=" + partials.to_string();
  }
  if (promote != 0) text += fmt::format(",promote={}", promote);
  if (split_k != 1) text += fmt::format(",split_k={}", split_k);
  if (tile != 0) text += fmt::format(",tile={}", tile);
  if (cut != Cut::contiguous) text += fmt::format(",cut={}", detail::name_of(kCutNames, cut));
  if (reduce != Reduce::ascending) {
    text += fmt::format(",reduce={}", detail::name_of(kReduceNames, reduce));
  }
  return text;
}

}  // namespace fewbits
