#pragma once

#include <string>

#include "convert/compare_models.hpp"
#include "fewbits/model.hpp"
#include "report/command_report.hpp"

// The results of `fewbits export`, and of `fewbits compare` for whole models.
namespace fewbits::detail {

CommandReport export_report(const Export& result, const std::string& input,
                            const std::string& output);

CommandReport models_report(const ModelComparison& comparison, const std::string& actual,
                            const std::string& reference);

}  // namespace fewbits::detail
