#pragma once

#include <string>

namespace fewbits::detail {

/// Layers that vLLM runs as one product, such as q, k and v, have the same one. Others have none.
std::string fused_name(const std::string& name);

}  // namespace fewbits::detail
