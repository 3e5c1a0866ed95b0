#pragma once

#include <cstddef>
#include <string>

#include "convert/convert.hpp"
#include "convert/survey.hpp"

// The results of `fewbits cast` and `fewbits inspect`, for people and for programs.
namespace fewbits::detail {

std::string conversion_text(const Conversion& conversion, const std::string& output);
std::string conversion_json(const Conversion& conversion, const std::string& input,
                            const std::string& output);

/// Shows the `worst` tensors of each candidate.
std::string survey_text(const Survey& survey, std::size_t worst);
std::string survey_json(const Survey& survey, const std::string& input);

}  // namespace fewbits::detail
