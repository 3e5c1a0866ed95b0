#pragma once

#include "fewbits/io.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {

/// What `load` gives, for a tensor of a file that is open. Complex numbers come as uint64.
Tensor real_values(const FileTensor& tensor);
Tensor real_values(const FileTensor& tensor, const Slab& slab);

/// What `load_quantized` gives.
Quantized stored_codes(FileTensor tensor);

/// The elements of a file's only tensor as stored, or its real values if it has scales.
Tensor only_values(const TensorFile& file);

}  // namespace fewbits::detail
