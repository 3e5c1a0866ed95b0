#pragma once

#include <functional>

#include "io/stored.hpp"

// Tensors that another tool has quantised, in a layout that we do not read. They are told by their
// types and their neighbours' names, so that they are refused instead of read as plain numbers.
namespace fewbits::detail {

/// Sets `foreign_scales` and `is_foreign_part`. `is_quantised_model` is asked at most once, and
/// only if there is a narrow weight without any scales beside it.
void mark_foreign_scales(TensorFile& file, const std::function<bool()>& is_quantised_model = {});

/// Throws Error if the tensor has foreign scales.
void refuse_foreign_scales(const FileTensor& tensor);

}  // namespace fewbits::detail
