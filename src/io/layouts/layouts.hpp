#pragma once

#include <string>

#include "io/json_tree.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {

/// The metadata entry in which a copy of another tool's tensors takes their settings along.
inline constexpr const char* kSettingsKey = "fewbits.quantization_config";

/// Puts a logical tensor in place of the parts that a layout claims, and gives it a `fault` if they
/// do not fit together. The parts stay as scales, unless the logical tensor takes their name.
void apply_layouts(TensorFile& file, const Tree& settings);

/// The same with the settings that come with the file, which are read only if it needs them. Codes
/// that no layout claims are marked as foreign.
void apply_layouts(TensorFile& file);

}  // namespace fewbits::detail
