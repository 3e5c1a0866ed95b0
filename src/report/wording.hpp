#pragma once

// What the terminal and the page both say. Users' names are not escaped yet.

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "fewbits/diagnose.hpp"

namespace fewbits::detail {

inline constexpr std::array<std::string_view, 6> kFigureTitles{
    "max error", "rms error", "failing", "in rows", "cosine", "worst row"};
std::array<std::string, 6> figure_cells(const ErrorFigures& figures);

/// Three significant digits.
std::string short_number(double value);

/// "0.001 + 0.02 * |reference|"
std::string tolerance_text(const Tolerance& tolerance);

/// The verdict, or "unchecked" for a stage that no checkpoint speaks for.
std::string_view verdict_text(const StageDiagnosis& stage);

/// What there is to say about a stage beyond its figures, most important first, each a clause.
std::vector<std::string> findings(const StageDiagnosis& stage);

/// The smallest faults that a checked stage would have shown, as a clause.
/// Whether a report lists the stage. Of a recorded function, it lists only the results.
bool is_listed(const StageDiagnosis& stage);

std::string blind_spot_text(const BlindSpot& blind_spot);

}  // namespace fewbits::detail
