#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"
#include "fewbits/number_type.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits::detail {

inline constexpr Names<Specials, 5> kSpecialsNames{{{"ieee", Specials::ieee},
                                                    {"fn", Specials::fn},
                                                    {"fnuz", Specials::fnuz},
                                                    {"p3109", Specials::p3109},
                                                    {"none", Specials::none}}};

inline constexpr Names<Round, 6> kRoundNames{{{"nearest-even", Round::nearest_even},
                                              {"nearest-away", Round::nearest_away},
                                              {"toward-zero", Round::toward_zero},
                                              {"up", Round::up},
                                              {"down", Round::down},
                                              {"odd", Round::odd}}};

inline constexpr Names<Overflow, 4> kOverflowNames{{{"ieee", Overflow::ieee},
                                                    {"saturate", Overflow::saturate},
                                                    {"propagate", Overflow::propagate},
                                                    {"nan", Overflow::nan}}};

inline constexpr Names<ScaleRule, 6> kScaleRuleNames{
    {{"max", ScaleRule::max},
     {"floor", ScaleRule::floor},
     {"ceil", ScaleRule::ceil},
     {"even", ScaleRule::even},
     {"rceil", ScaleRule::rceil},
     {"transformer-engine", ScaleRule::transformer_engine}}};

inline constexpr Names<Level::Role, 4> kRoleNames{{{"scale", Level::Role::scale},
                                                   {"divisor", Level::Role::divisor},
                                                   {"zero", Level::Role::zero},
                                                   {"offset", Level::Role::offset}}};

constexpr int default_bias(int exp) { return exp == 0 ? 0 : (1 << (exp - 1)) - 1; }

/// A deterministic mode, or "stochastic" with its defaults.
Rounding parse_rounding(std::string_view text);

/// Whether the text is one of the names of float64, which is a type for files only.
bool names_float64(std::string_view text);

/// The type of a result's real values: float16, bfloat16, float32 or float64, by any of its names.
ElementType parse_float_type(std::string_view text);

/// The format of `spelling.head` with its overrides, which are removed from the settings. An
/// unknown name's error also considers `other_names`.
Format take_format(Spelling& spelling, std::span<const std::string_view> other_names = {});

/// The keys that `take_format` reads for a format of this kind.
std::vector<std::string_view> override_keys(const Format& format);

std::vector<std::string_view> block_format_names();

/// The block format that a tensor with this scheme has, such as mxfp4, or else its element's
/// format.
NumberType named_type(const Scheme& scheme);

/// Throws Error unless the type is one that `NumberType::parse` could give.
void require_castable(const NumberType& type);

/// Throws Error for a type with `hadamard`: codes would not show that they hold rotated values.
void require_unrotated(const NumberType& type);

/// Other spellings of a preset, for listings.
std::vector<std::string_view> aliases_of(const Format& format);

}  // namespace fewbits::detail
