#pragma once

#include "report/command_report.hpp"
#include "trial/sr_check.hpp"
#include "trial/trial.hpp"

// The results of `fewbits mlp` and `fewbits sr-check`.
namespace fewbits::detail {

CommandReport mlp_report(const MlpJob& job, const MlpTrial& trial);
CommandReport sr_check_report(const SrCheck& check, const SrCheckResult& result);

}  // namespace fewbits::detail
