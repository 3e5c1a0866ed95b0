#include "fewbits/number_type.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "core/fail.hpp"
#include "core/float_flags.hpp"
#include "format/ggml.hpp"
#include "format/names.hpp"

namespace fewbits {
namespace {

using detail::fail;
using detail::quote;

using Role = Level::Role;

constexpr std::int64_t kLongestGroup = INT32_MAX;
// A row of a tile must fit the cast's buffers.
constexpr std::size_t kLongestTileSide = 2048;

struct BlockFormat {
  std::string_view name;
  Format element;
  std::size_t length;
  Format scale_format;
  bool has_tensor_scale = false;

  [[nodiscard]] NumberType type() const {
    NumberType result = element;
    result.levels.push_back({.block = {length}, .format = scale_format});
    if (has_tensor_scale) result.levels.emplace_back();
    return result;
  }
};

const std::array<BlockFormat, 9>& block_formats() {
  static const std::array<BlockFormat, 9> formats{{
      {"mxfp8-e4m3", Format::e4m3fn(), 32, Format::e8m0()},
      {"mxfp8-e5m2", Format::e5m2(), 32, Format::e8m0()},
      {"mxfp6-e3m2", Format::e3m2(), 32, Format::e8m0()},
      {"mxfp6-e2m3", Format::e2m3(), 32, Format::e8m0()},
      {"mxfp4", Format::e2m1(), 32, Format::e8m0()},
      {"mxint8", Format::ocp_int8(), 32, Format::e8m0()},
      {"nvfp4", Format::e2m1(), 16, Format::e4m3fn(), true},
      {"q8_0", Format::integers(8, true), 32, Format::fp16()},
      {"q4_0", Format::integers(4, false, 8), 32, Format::fp16()},
  }};
  return formats;
}

/// The one with this element and these scales, whatever its blocks.
const BlockFormat* find_block_format(const Scheme& scheme) {
  if (scheme.levels.empty()) return nullptr;
  const auto* found = std::ranges::find_if(block_formats(), [&](const BlockFormat& block) {
    return block.element == scheme.format && block.scale_format == scheme.levels[0].format;
  });
  return found != block_formats().end() ? found : nullptr;
}

/// Takes the format's overrides.
NumberType take_name(detail::Spelling& spelling) {
  for (const BlockFormat& block : block_formats()) {
    if (detail::same_name(block.name, spelling.head)) return block.type();
  }
  return detail::take_format(spelling, detail::block_format_names());
}

void set_scale(NumberType& type, std::string_view text) {
  if (type.chooses_scales()) fail("{} chooses its own scales; remove the @ part", type.to_string());
  if (text == "auto") {
    type.levels.emplace_back();
  } else if (detail::same_name(text, "auto-row")) {
    type.levels.push_back({.block = {Level::kWholeAxis}});
  } else {
    type.scale = detail::parse_number(text, "a scale other than auto and auto-row");
    if (!(type.scale > 0) || !std::isfinite(type.scale)) {
      fail("a scale must be positive and finite, not {}", quote(text));
    }
  }
}

/// "128" or "1x128" for a run, and "128x128" for a tile.
Shape parse_block(std::string_view key, std::string_view text) {
  const auto extent = [&](std::string_view digits) {
    return static_cast<std::size_t>(detail::parse_integer(digits, key, 1, kLongestGroup));
  };
  const std::size_t cross = key == "block" ? text.find('x') : std::string_view::npos;
  if (cross == std::string_view::npos) return {extent(text)};
  const Shape tile{extent(text.substr(0, cross)), extent(text.substr(cross + 1))};
  return tile[0] == 1 ? Shape{tile[1]} : tile;
}

std::string block_text(const Shape& block) {
  return block.size() == 1 ? fmt::format(",group={}", block[0])
                           : fmt::format(",block={}x{}", block.at(0), block.at(1));
}

/// Unsigned integers whose zero is not stated get one for each scale.
bool implies_zero_points(const NumberType& type) {
  return type.chooses_scales() && type.format.encoding() == Encoding::unsigned_integer &&
         type.format.zero() == 0;
}

std::string name_and_scale(const NumberType& type) {
  if (const BlockFormat* named = find_block_format(type); named && !type.has_one_scale()) {
    const Shape& block = type.levels[0].block;
    return std::string(named->name) + (block != Shape{named->length} ? block_text(block) : "");
  }
  std::string text = type.format.to_string();
  if (implies_zero_points(type) && !type.has(Role::zero)) text += ",zero=0";
  std::string scale;
  if (type.chooses_scales()) {
    if (!type.has_one_scale() && !type.has_row_scales()) {
      return text + block_text(type.levels[0].block);
    }
    scale = type.has_one_scale() ? "@auto" : "@auto-row";
  } else if (int exponent = 0; type.scale != 1) {
    scale = std::frexp(type.scale, &exponent) == 0.5 ? fmt::format("@2^{}", exponent - 1)
                                                     : fmt::format("@{}", type.scale);
  }
  return text.insert(std::min(text.find(','), text.size()), scale);
}

bool has_castable_levels(const NumberType& type) {
  const Shape& block = type.levels[0].block;
  const BlockFormat* named = find_block_format(type);
  const bool has_tensor_scale = named != nullptr && named->has_tensor_scale;
  const bool has_zeros = implies_zero_points(type) && type.has(Role::zero);
  const auto is = [](const Level& level, Role role, const Shape& its_block, const Format& format) {
    return level.role == role && level.block == its_block && level.format == format;
  };
  return type.grouping == Grouping::tiles &&
         type.levels.size() == (has_tensor_scale || has_zeros ? 2 : 1) &&
         is(type.levels[0], Role::scale, block, named ? named->scale_format : Format{}) &&
         (!has_tensor_scale || type.levels[1] == Level{}) &&
         (!has_zeros || is(type.levels[1], Role::zero, block, type.format)) && block.size() <= 2 &&
         std::ranges::count(block, 0) == 0 && (named == nullptr || !block.empty());
}

void require_fitting_rule(const NumberType& type) {
  const ScaleRule rule = type.rule_for_scales();
  const bool two_levels = type.has_coded_scales() && type.has_tensor_scale();
  std::string_view cause;
  if (!type.chooses_scales()) {
    cause = "is for scales that come from the data; add @auto, @auto-row, group or block";
  } else if (two_levels && type.scales_exactly()) {
    cause = "is for the MX formats and float32 scales; use max or transformer-engine";
  } else if (!two_levels && rule == ScaleRule::transformer_engine) {
    cause = "is for nvfp4";
  } else if (!two_levels && type.has_coded_scales() && rule == ScaleRule::max) {
    cause = "gives no power of two; use floor, ceil, even or rceil";
  }
  if (cause.empty()) return;
  fail("{}: scale_rule={} {}", name_and_scale(type), detail::name_of(detail::kScaleRuleNames, rule),
       cause);
}

}  // namespace

NumberType detail::named_type(const Scheme& scheme) {
  const BlockFormat* named = find_block_format(scheme);
  const auto is_scale = [](const Level& level) { return level.role == Role::scale; };
  if (named == nullptr || scheme.levels.size() > 2 || scheme.grouping != Grouping::tiles ||
      !std::ranges::all_of(scheme.levels, is_scale)) {
    return scheme.format;
  }
  Shape lengths = scheme.levels[0].block;
  const bool is_one_number = lengths.empty();
  std::erase(lengths, 1);
  return is_one_number || lengths == Shape{named->length} ? named->type() : scheme.format;
}

void detail::require_castable(const NumberType& type) {
  if (type.chooses_scales()) {
    if (!has_castable_levels(type)) {
      fail("no cast chooses such levels for {}; use a name such as mxfp4 or int4,group=128",
           type.format.to_string());
    }
    if (type.scale != 1) fail("{} chooses its own scales; leave its scale at 1", type.to_string());
    if (!(type.format.max() > 0)) fail("{} has no positive value to scale to", type.to_string());
    const Shape& block = type.levels[0].block;
    if (block.size() == 2 && std::ranges::max(block) > kLongestTileSide) {
      fail("a side of a tile has at most {} elements, not {}", kLongestTileSide,
           std::ranges::max(block));
    }
  }
  if (is_ggml_type(type)) {
    const auto* mode = std::get_if<Round>(&type.rounding);
    if (type.scale_rule || mode == nullptr || *mode != Round::nearest_even ||
        type.levels[0].block != Shape{find_block_format(type)->length}) {
      fail(
          "{} is ggml's cast, whose blocks, scales and rounding are fixed; for others use "
          "int{},group=32",
          find_block_format(type)->name, type.format.bits());
    }
  }
  if (type.scale_rule) require_fitting_rule(type);
  if (type.hadamard != 0 && type.hadamard != NumberType::kHadamardOrder) {
    fail("hadamard must be {}, not {}", NumberType::kHadamardOrder, type.hadamard);
  }
  if (type.has_coded_scales() && type.overflow_policy() != Overflow::saturate) {
    fail("the elements of a block format always saturate; remove overflow");
  }
  if (type.overflow == Overflow::nan && !type.format.has_nan()) {
    fail("overflow=nan needs a format with NaN, and {} has none; use saturate",
         type.format.to_string());
  }
}

void detail::require_unrotated(const NumberType& type) {
  if (type.hadamard == 0) return;
  fail(
      "{}: only quantize and the operands of matmul take hadamard, on the CPU; elsewhere, rotate "
      "the values "
      "with the function hadamard first",
      type.to_string());
}

std::vector<std::string_view> detail::block_format_names() {
  std::vector<std::string_view> names(block_formats().size());
  std::ranges::transform(block_formats(), names.begin(), &BlockFormat::name);
  return names;
}

Rounding detail::parse_rounding(std::string_view text) {
  std::vector<std::string_view> known;
  for (const auto& [name, mode] : kRoundNames) {
    if (same_name(name, text)) return mode;
    known.push_back(name);
  }
  known.emplace_back("stochastic");
  if (same_name(known.back(), text)) return Stochastic{};
  fail_unknown("rounding", text, known);
}

NumberType NumberType::parse(std::string_view text) {
  const detail::DefaultFloatFlags flags;
  detail::Spelling spelling = detail::split_spelling(text, "number type");
  std::optional<std::string> scale_text;
  if (const std::size_t at = spelling.head.find('@'); at != std::string::npos) {
    scale_text = spelling.head.substr(at + 1);
    spelling.head.resize(at);
  }
  const bool states_zero = std::ranges::any_of(
      spelling.settings, [](const auto& setting) { return setting.first == "zero"; });
  NumberType type = take_name(spelling);
  if (scale_text) set_scale(type, *scale_text);

  std::optional<std::uint64_t> seed;
  std::optional<Shape> block;
  for (const auto& [key, value] : spelling.settings) {
    if (key == "rounding") {
      type.rounding = detail::parse_rounding(value);
    } else if (key == "seed") {
      seed = detail::parse_unsigned(value, "seed");
    } else if (key == "overflow") {
      type.overflow = detail::parse_name(detail::kOverflowNames, value, "overflow policy");
    } else if (detail::same_name(key, "scale_rule")) {
      type.scale_rule = detail::parse_name(detail::kScaleRuleNames, value, "scale rule");
    } else if (key == "hadamard") {
      type.hadamard = static_cast<std::size_t>(detail::parse_integer(value, key, 1, kLongestGroup));
    } else if (key == "group" || key == "block") {
      if (block || (scale_text && *scale_text != "auto")) {
        fail("{} says twice which elements share a scale; keep one of @, group and block",
             quote(text));
      }
      block = parse_block(key, value);
    } else {
      std::vector<std::string_view> keys{"rounding", "seed",       "group",
                                         "block",    "scale_rule", "hadamard"};
      if (!type.has_coded_scales()) {
        keys.emplace_back("overflow");
        std::ranges::copy(detail::override_keys(type.format), std::back_inserter(keys));
      }
      detail::fail_unknown("number type key", key, keys);
    }
  }
  if (block) {
    if (!type.chooses_scales()) type.levels.emplace_back();
    type.levels[0].block = *block;
  }
  if (implies_zero_points(type) && !states_zero) {
    type.levels.push_back({Role::zero, type.levels[0].block, type.format});
  }
  if (seed) {
    auto* stochastic = std::get_if<Stochastic>(&type.rounding);
    if (stochastic == nullptr) fail("{} has a seed, so it needs rounding=stochastic", quote(text));
    stochastic->seed = seed;
  }
  detail::require_castable(type);
  return type;
}

bool NumberType::scales_exactly() const {
  if (int exponent = 0; !chooses_scales()) return std::frexp(scale, &exponent) == 0.5;
  const ScaleRule rule = rule_for_scales();
  return rule != ScaleRule::max && rule != ScaleRule::transformer_engine;
}

Shape NumberType::block_in(const Shape& shape, std::size_t axis) const {
  const auto whole = [](std::size_t extent) { return std::max<std::size_t>(extent, 1); };
  Shape block(shape.size(), 1);
  if (has_one_scale() || shape.empty()) {
    std::ranges::transform(shape, block.begin(), whole);
    return block;
  }
  const Shape& own = levels[0].block;
  block.at(axis) = own.size() == 1 && own[0] == Level::kWholeAxis ? whole(shape[axis]) : own.back();
  if (own.size() == 1 || shape.size() == 1) return block;
  const std::size_t last = shape.size() - 1;
  if (axis + 1 < last) {
    fail("the tiles of {} lie in the last two axes, so axis must be -1 or -2", to_string());
  }
  block[axis == last ? last - 1 : last] = own[0];
  return block;
}

ScaleRule NumberType::rule_for_scales() const {
  const bool powers = chooses_scales() && levels[0].format == Format::e8m0();
  return scale_rule.value_or(powers ? ScaleRule::floor : ScaleRule::max);
}

Overflow NumberType::overflow_policy() const {
  if (overflow) return *overflow;
  const bool wide = format.is_floating() && format.bits() > 8;
  if (!chooses_scales() || has_coded_scales()) return wide ? Overflow::ieee : Overflow::saturate;
  // Some of the rules for powers of two rely on clipping.
  return wide && !scales_exactly() ? Overflow::ieee : Overflow::propagate;
}

std::string NumberType::to_string() const {
  const detail::DefaultFloatFlags flags;
  std::string text = name_and_scale(*this);
  if (scale_rule) {
    text += fmt::format(",scale_rule={}", detail::name_of(detail::kScaleRuleNames, *scale_rule));
  }
  if (hadamard != 0) text += fmt::format(",hadamard={}", hadamard);
  if (const auto* stochastic = std::get_if<Stochastic>(&rounding)) {
    text += ",rounding=stochastic";
    if (stochastic->seed) text += fmt::format(",seed={}", *stochastic->seed);
  } else if (const Round mode = std::get<Round>(rounding); mode != Round::nearest_even) {
    text += fmt::format(",rounding={}", detail::name_of(detail::kRoundNames, mode));
  }
  if (overflow) {
    text += fmt::format(",overflow={}", detail::name_of(detail::kOverflowNames, *overflow));
  }
  return text;
}

}  // namespace fewbits
