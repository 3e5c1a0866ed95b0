#pragma once

#include <array>

#include "fewbits/io.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {

/// What `load` gives, for a tensor of a file that is open. Complex numbers come as uint64.
Tensor real_values(const FileTensor& tensor);

/// `load_stored` of two tensors under one statement, which one that tells its own type may ignore.
std::array<StoredTensor, 2> load_pair(const TensorLocation& first, const TensorLocation& second,
                                      const LoadOptions& options);

}  // namespace fewbits::detail
