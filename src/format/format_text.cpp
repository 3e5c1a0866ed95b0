#include <algorithm>
#include <charconv>
#include <optional>

#include "core/fail.hpp"
#include "fewbits/format.hpp"
#include "format/names.hpp"

namespace fewbits {
namespace detail {
namespace {

/// A format before its overrides are applied and it is checked.
struct Draft {
  int exp;
  int man;
  FormatOptions options{};
};

struct Preset {
  std::string_view name;
  Draft draft;
  std::array<std::string_view, 4> aliases{};
};

constexpr std::string_view kE8m0 = "e8m0";

// Aliases have the meaning that NumPy, ml_dtypes, PyTorch and safetensors give them.
constexpr std::array<Preset, 15> kPresets{{
    {"fp32", {8, 23}, {"float32", "f32", "single"}},
    {"tf32", {8, 10}},
    {"bf16", {8, 7}, {"bfloat16"}},
    {"fp16", {5, 10}, {"float16", "f16", "half"}},
    {"e4m3fn", {4, 3, {.specials = Specials::fn}}, {"e4m3", "float8_e4m3fn", "f8_e4m3"}},
    {"e5m2", {5, 2}, {"float8_e5m2", "f8_e5m2"}},
    {"e4m3fnuz",
     {4, 3, {.bias = 8, .specials = Specials::fnuz}},
     {"f143", "float8_e4m3fnuz", "f8_e4m3fnuz"}},
    {"e5m2fnuz",
     {5, 2, {.bias = 16, .specials = Specials::fnuz}},
     {"f152", "float8_e5m2fnuz", "f8_e5m2fnuz"}},
    {"e4m3b11fnuz", {4, 3, {.bias = 11, .specials = Specials::fnuz}}, {"float8_e4m3b11fnuz"}},
    {"binary8p4se", {4, 3, {.bias = 8, .specials = Specials::p3109}}},
    {"binary8p3se", {5, 2, {.bias = 16, .specials = Specials::p3109}}},
    {kE8m0, {8, 0}, {"float8_e8m0fnu", "f8_e8m0", "e8m0fnu"}},
    {"e3m2", {3, 2, {.specials = Specials::none}}, {"float6_e3m2fn", "f6_e3m2"}},
    {"e2m3", {2, 3, {.specials = Specials::none}}, {"float6_e2m3fn", "f6_e2m3"}},
    {"e2m1", {2, 1, {.specials = Specials::none}}, {"float4_e2m1fn", "float4_e2m1fn_x2", "f4"}},
}};

// Unlike bare e4m3, ml_dtypes' float8_e4m3 is IEEE-like.
constexpr Names<Draft, 2> kIeeeLikeNames{{{"float8_e4m3", {4, 3}}, {"float8_e3m4", {3, 4}}}};

constexpr Names<Format, 3> kOtherFormats{
    {{"nf4", Format::nf4()}, {"iq4-nl", Format::iq4_nl()}, {"ocp-int8", Format::ocp_int8()}}};

Format format_of(const Preset& preset) {
  const Draft& draft = preset.draft;
  return preset.name == kE8m0 ? Format::e8m0() : Format(draft.exp, draft.man, draft.options);
}

std::string_view without_library(std::string_view name) {
  for (const std::string_view prefix : {"torch.", "numpy.", "np.", "ml_dtypes.", "jnp."}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

const Preset* find_preset(std::string_view name) {
  const auto* found = std::ranges::find_if(kPresets, [&](const Preset& preset) {
    return preset.name == name || std::ranges::count(preset.aliases, name) > 0;
  });
  return name.empty() || found == kPresets.end() ? nullptr : found;
}

/// Reads `prefix` and a number from the front of `text`.
std::optional<int> take_number(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return std::nullopt;
  std::uint16_t value = 0;
  const auto result =
      std::from_chars(text.data() + prefix.size(), text.data() + text.size(), value);
  if (result.ec != std::errc{}) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(result.ptr - text.data()));
  return value;
}

std::optional<Draft> p3109_draft(std::string_view name) {
  std::string_view rest = name;
  const auto bits = take_number(rest, "binary");
  const auto precision = bits ? take_number(rest, "p") : std::nullopt;
  if (!bits || !precision) return std::nullopt;
  if (rest == "ue" || rest == "uf") {
    fail("{} is unsigned; only P3109's signed formats (ending in se or sf) exist here",
         quote(name));
  }
  if (rest != "se" && rest != "sf") return std::nullopt;
  const int exp = *bits - *precision;
  if (*precision < 1 || exp < 1 || exp > 8) {
    fail("{} needs a precision of at least 1 that leaves 1 to 8 exponent bits", quote(name));
  }
  const Specials specials = rest == "se" ? Specials::p3109 : Specials::fnuz;
  return Draft{exp, *precision - 1, {.bias = 1 << (exp - 1), .specials = specials}};
}

/// intN, uintN or a table. Takes the `zero` of the first two.
std::optional<Format> take_integers_or_table(std::string_view name, Spelling& spelling) {
  for (const auto& [known, format] : kOtherFormats) {
    if (same_name(known, name)) return format;
  }
  const bool is_signed = name.starts_with('i');
  const auto bits = take_number(name, is_signed ? "int" : "uint");
  if (!bits || !name.empty()) return std::nullopt;
  int zero = 0;
  std::erase_if(spelling.settings, [&](const auto& setting) {
    if (setting.first != "zero") return false;
    zero = static_cast<int>(parse_integer(setting.second, "zero", INT16_MIN, UINT16_MAX));
    return true;
  });
  return Format::integers(*bits, is_signed, zero);
}

Draft draft_of(std::string_view name, std::span<const std::string_view> other_names) {
  if (const Preset* preset = find_preset(name)) return preset->draft;
  for (const auto& [known, draft] : kIeeeLikeNames) {
    if (known == name) return draft;
  }
  if (const auto draft = p3109_draft(name)) return *draft;
  std::string_view rest = name;
  const auto exp = take_number(rest, "e");
  const auto man = exp ? take_number(rest, "m") : std::nullopt;
  if (exp && man && rest.empty()) return {*exp, *man};

  if (names_float64(name)) fail("fp64 is a type for files only; the widest format is fp32");
  if (name == "fp8" || name == "float8") {
    fail("{} names several formats; use e4m3fn, e5m2, e4m3fnuz or e5m2fnuz", quote(name));
  }
  std::vector<std::string_view> known(other_names.begin(), other_names.end());
  known.insert(known.end(), {"int8", "int4", "uint8", "uint4", "nf4"});
  for (const Preset& preset : kPresets) {
    known.push_back(preset.name);
    std::ranges::copy(aliases_of(format_of(preset)), std::back_inserter(known));
  }
  fail_unknown("format", name, known);
}

}  // namespace

bool names_float64(std::string_view text) {
  const std::string spelled = normalised(text);
  const std::string_view name = without_library(spelled);
  return name == "fp64" || name == "float64" || name == "f64" || name == "double";
}

ElementType parse_float_type(std::string_view text) {
  if (names_float64(text)) return ElementType::of<double>();
  const std::string spelled = normalised(text);
  if (const Preset* preset = find_preset(without_library(spelled))) {
    const Format format = format_of(*preset);
    if (format == Format::fp32() || format.bits() == 16) return ElementType::coded(format);
  }
  fail("dtype must be float16, bfloat16, float32 or float64, not {}", quote(text));
}

Format take_format(Spelling& spelling, std::span<const std::string_view> other_names) {
  const std::string_view name = without_library(spelling.head);
  if (const auto format = take_integers_or_table(name, spelling)) return *format;
  Draft draft = draft_of(name, other_names);
  bool sets_specials = false;
  const std::size_t overrides = std::erase_if(spelling.settings, [&](const auto& setting) {
    const auto& [key, value] = setting;
    if (key == "bias") {
      draft.options.bias = static_cast<int>(parse_integer(value, "bias", -1000, 1000));
    } else if (key == "subnormals") {
      draft.options.subnormals = parse_switch(value, "subnormals setting");
    } else if (key == "specials") {
      draft.options.specials = parse_name(kSpecialsNames, value, "kind of specials");
      sets_specials = true;
    } else {
      return false;
    }
    return true;
  });
  if (const Preset* preset = find_preset(name); preset && preset->name == kE8m0 && !sets_specials) {
    if (overrides > 0) {
      fail("OCP's unsigned e8m0 takes no overrides; add specials= for a signed format");
    }
    return Format::e8m0();
  }
  return {draft.exp, draft.man, draft.options};
}

std::vector<std::string_view> override_keys(const Format& format) {
  if (format.is_floating()) return {"bias", "specials", "subnormals"};
  if (name_of(kOtherFormats, format).empty()) return {"zero"};
  return {};
}

std::vector<std::string_view> aliases_of(const Format& format) {
  std::vector<std::string_view> aliases;
  if (const Preset* preset = find_preset(format.to_string())) {
    std::ranges::copy_if(preset->aliases, std::back_inserter(aliases),
                         [](std::string_view alias) { return !alias.empty(); });
  }
  return aliases;
}

}  // namespace detail

Format Format::parse(std::string_view text) {
  detail::Spelling spelling = detail::split_spelling(text, "format");
  if (spelling.head.find('@') != std::string::npos) {
    detail::fail("{} has a scale, but only a format is wanted here", detail::quote(text));
  }
  const Format format = detail::take_format(spelling);
  if (!spelling.settings.empty()) {
    detail::fail_unknown("format key", spelling.settings.front().first,
                         detail::override_keys(format));
  }
  return format;
}

std::vector<Format> Format::presets() {
  std::vector<Format> formats(detail::kPresets.size());
  std::ranges::transform(detail::kPresets, formats.begin(), detail::format_of);
  return formats;
}

std::string Format::to_string() const {
  if (!is_floating()) {
    const std::string_view name = detail::name_of(detail::kOtherFormats, *this);
    if (!name.empty()) return std::string(name);
    return fmt::format("{}int{}{}", signed_ ? "" : "u", bits(),
                       zero_ != 0 ? fmt::format(",zero={}", zero_) : "");
  }
  for (const detail::Preset& preset : detail::kPresets) {
    if (detail::format_of(preset) == *this) return std::string(preset.name);
  }
  if (specials_ == Specials::p3109 && subnormals_ && bias_ == 1 << (exp_ - 1)) {
    return fmt::format("binary{}p{}se", bits(), man_ + 1);
  }
  std::string text = fmt::format("e{}m{}", exp_, man_);
  const detail::Preset* preset = detail::find_preset(text);
  const Specials implied = preset ? preset->draft.options.specials : Specials::ieee;
  if (bias_ != detail::default_bias(exp_)) text += fmt::format(",bias={}", bias_);
  if (exp_ > 0 && specials_ != implied) {
    text += fmt::format(",specials={}", detail::name_of(detail::kSpecialsNames, specials_));
  }
  if (!subnormals_) text += ",subnormals=off";
  return text;
}

}  // namespace fewbits
