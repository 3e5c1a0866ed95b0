#pragma once

#include <string>

#include "judge/assess.hpp"

namespace fewbits::detail::diagnosis {

/// Those of `candidates` that reproduce a lone product bit for bit or, if none does, the first few
/// `split_orders` that do. Of a large product, at most one is named.
std::vector<std::string> matching_accumulators(const Assessment& assessment,
                                               const std::vector<std::string>& candidates);

/// Every device, with and without promotion and fp16 partials.
std::vector<std::string> device_accumulators();

}  // namespace fewbits::detail::diagnosis
