#pragma once

#include "fewbits/diagnose.hpp"
#include "judge/assess.hpp"

namespace fewbits::detail::diagnosis {

/// Why a checkpoint fails.
Fault find_cause(const Assessment& assessment);

/// A fault that stays within the noise, but predicts the errors.
std::optional<Fault> find_subtle_fault(const Assessment& assessment);

/// Whether the errors are clearly nearer to the replay than to a kernel that rounds every result.
bool is_fused(const Assessment& assessment);

}  // namespace fewbits::detail::diagnosis
