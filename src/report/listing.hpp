#pragma once

#include <cstddef>
#include <string>

#include "convert/convert.hpp"
#include "convert/survey.hpp"
#include "report/command_report.hpp"

// The results of `fewbits cast` and `fewbits inspect`.
namespace fewbits::detail {

CommandReport conversion_report(const Conversion& conversion, const std::string& input,
                                const std::string& output);

/// The text shows the `worst` tensors of each candidate.
CommandReport survey_report(const Survey& survey, const std::string& input, std::size_t worst);

}  // namespace fewbits::detail
