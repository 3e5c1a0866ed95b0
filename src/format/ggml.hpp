#pragma once

#include "fewbits/scheme.hpp"

namespace fewbits::detail {

/// Whether a number type is q8_0 or q4_0, the only ones with fp16 scales.
inline bool is_ggml_type(const Scheme& type) {
  return !type.levels.empty() && type.levels[0].format == Format::fp16();
}

}  // namespace fewbits::detail
