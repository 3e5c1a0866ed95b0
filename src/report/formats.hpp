#pragma once

#include <span>

#include "fewbits/number_type.hpp"
#include "report/command_report.hpp"

// The results of `fewbits formats`.
namespace fewbits::detail {

CommandReport presets_report();

/// Describes a type, and shows how each value rounds. Values need a type with a fixed scale.
CommandReport number_type_report(const NumberType& type, std::span<const double> values);

}  // namespace fewbits::detail
