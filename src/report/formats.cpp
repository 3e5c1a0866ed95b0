#include "report/formats.hpp"

#include <cmath>

#include "cast/runs.hpp"
#include "core/fail.hpp"
#include "core/json.hpp"
#include "fewbits/cast.hpp"
#include "format/names.hpp"
#include "report/table.hpp"

namespace fewbits::detail {
namespace {

std::string_view specials_name(const Format& format) {
  return name_of(kSpecialsNames, format.specials());
}

/// Exact, and as short as it can be: 448, 0.015625 or 2^-24.
std::string exact_text(double value) {
  int exponent = 0;
  const bool is_power = std::frexp(value, &exponent) == 0.5;
  const std::string decimal = fmt::format("{}", value);
  return is_power && decimal.size() > 8 ? fmt::format("2^{}", exponent - 1) : decimal;
}

Json format_json(const Format& format) {
  if (!format.is_floating()) {
    Json json{{"name", format.to_string()},
              {"bits", format.bits()},
              {"lowest", format.lowest()},
              {"max", format.max()}};
    if (format.is_table())
      json["table"] = std::vector(format.table().begin(), format.table().end());
    return json;
  }
  return {{"name", format.to_string()},
          {"aliases", aliases_of(format)},
          {"bits", format.bits()},
          {"exp", format.exp()},
          {"man", format.man()},
          {"bias", format.bias()},
          {"signed", format.is_signed()},
          {"subnormals", format.subnormals()},
          {"specials", specials_name(format)},
          {"max", format.max()},
          {"smallest_normal", format.smallest_normal()},
          {"smallest_subnormal", format.smallest_subnormal()},
          {"eps", format.eps()}};
}

std::string element_text(const Format& format) {
  if (format.is_table()) return "that index a table";
  if (format.is_integer()) return format.is_signed() ? "in two's complement" : "without a sign";
  return fmt::format("({} sign, {} exponent, {} fraction), bias {}", format.is_signed() ? 1 : 0,
                     format.exp(), format.man(), format.bias());
}

std::string level_text(const Level& level) {
  const Shape& block = level.block;
  std::string extent = fmt::format("{} elements", joined(block, " x "));
  if (block.empty() || block[0] == Level::kWholeAxis) extent = block.empty() ? "tensor" : "row";
  return fmt::format("one {} per {}", level.format.to_string(), extent);
}

std::string number_type_text(const NumberType& type) {
  const Format& format = type.format;
  const auto yes_or_no = [](bool yes) { return yes ? "yes" : "no"; };
  std::vector<Row> rows;
  const auto add = [&](const char* label, std::string_view value) {
    rows.push_back({"", label, std::string(value)});
  };
  add("largest", exact_text(format.max()));
  if (format.is_floating()) {
    if (format.exp() > 0) add("smallest normal", exact_text(format.smallest_normal()));
    add("smallest", exact_text(format.smallest_subnormal()));
    add("eps", exact_text(format.eps()));
  } else {
    add("lowest", exact_text(format.lowest()));
  }
  if (format.is_integer()) add("step", exact_text(format.smallest_subnormal()));
  if (format.is_table()) add("values", joined(format.table(), ", ", "{:.4g}"));
  add("Inf, NaN, -0",
      fmt::format("{}, {}, {}", yes_or_no(format.has_inf()), yes_or_no(format.has_nan()),
                  yes_or_no(format.has_negative_zero())));
  add("overflow", name_of(kOverflowNames, type.overflow_policy()));
  if (type.scale != 1) add("real values are", "these times " + exact_text(type.scale));
  for (const Level& level : type.levels) {
    add(level.role == Level::Role::zero ? "zero points" : "scales", level_text(level));
  }
  if (type.chooses_scales()) add("scale rule", name_of(kScaleRuleNames, type.rule_for_scales()));
  return fmt::format("{}: {}{} bits {}\n{}", type.to_string(),
                     type.has_one_scale() ? "" : "blocks of elements with ", format.bits(),
                     element_text(format), table_text(rows, 3));
}

std::string roundings_text(const NumberType& type, std::span<const double> values, Json& listed) {
  if (type.chooses_scales()) {
    fail("how a value rounds in {} depends on its neighbours; give a fixed scale, as in {}",
         type.to_string(), NumberType(type.format).to_string());
  }
  const Tensor codes(ElementType::codes_of(type.format), {values.size()});
  std::vector<double> rounded(values.size());
  encode(values, codes, type);
  decode(codes, rounded, type);
  std::vector<double> code_values(values.size());
  load_doubles(codes, 0, code_values.size(), code_values.data());

  const int bits = type.format.bits();
  std::vector<Row> rows{{"value", "rounded", "error", "code"}};
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto code = static_cast<std::uint32_t>(code_values[i]);
    const double error = rounded[i] == values[i] ? 0 : rounded[i] - values[i];
    rows.push_back({fmt::format("{}", values[i]), fmt::format("{}", rounded[i]),
                    fmt::format("{:.3g}", error),
                    fmt::format("0x{:0{}X} {:0{}b}", code, (bits + 3) / 4, code, bits)});
    listed.push_back(
        {{"value", json_number(values[i])}, {"rounded", json_number(rounded[i])}, {"code", code}});
  }
  return table_text(rows, 0);
}

}  // namespace

CommandReport presets_report() {
  std::vector<Row> rows{
      {"name", "also called", "specials", "bits", "exp", "man", "bias", "largest", "smallest"}};
  Json json{{"version", kCommandJsonVersion}};
  for (const Format& format : Format::presets()) {
    rows.push_back({format.to_string(), joined(aliases_of(format)),
                    std::string(specials_name(format)), std::to_string(format.bits()),
                    std::to_string(format.exp()), std::to_string(format.man()),
                    std::to_string(format.bias()), fmt::format("{:.5g}", format.max()),
                    exact_text(format.smallest_subnormal())});
    json["formats"].push_back(format_json(format));
  }
  json["block_formats"] = block_format_names();
  return {fmt::format("{}\nBlock formats: {}.\nIntegers and tables: int2 to int16, uint2 to "
                      "uint16, nf4, iq4-nl.\n"
                      "Any other: eXmY[,bias=N][,specials=KIND][,subnormals=off].\n",
                      table_text(rows, 3), joined(block_format_names())),
          json_text(json)};
}

CommandReport number_type_report(const NumberType& type, std::span<const double> values) {
  std::string text = number_type_text(type);
  Json json{{"version", kCommandJsonVersion},
            {"type", type.to_string()},
            {"format", format_json(type.format)}};
  if (!values.empty()) text += '\n' + roundings_text(type, values, json["values"]);
  return {text, json_text(json)};
}

}  // namespace fewbits::detail
