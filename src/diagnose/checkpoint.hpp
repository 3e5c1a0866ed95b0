#pragma once

#include "case/stages.hpp"
#include "judge/assess.hpp"

namespace fewbits::detail::diagnosis {

/// Holds a checkpoint against its segment, and against the other graphs that a healthy kernel may
/// have computed instead.
Assessment assess_checkpoint(const Case& input, StageGraphs& graphs,
                             const StageGraphs::Known& known, const StageGraphs::Segment& segment,
                             const Value& actual);

/// A clause for each declared cast that clips its values: the device is right to, but the result
/// may not be what the user wants.
std::vector<std::string> saturations(const Assessment& assessment);

}  // namespace fewbits::detail::diagnosis
