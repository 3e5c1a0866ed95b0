#pragma once

#include <filesystem>

#include "convert/progress.hpp"
#include "io/stored.hpp"

// Casts that could be done, but would lose a model. These throw Error before anything is written.
namespace fewbits::detail {

/// For tensors whose only copy is about to be replaced by their cast.
void refuse_ruin(const TensorFile& file, const NumberType& type, const Progress& progress);

/// For a file that a model's loader would read, but without our scales and formats.
void refuse_misread_weights(const TensorFile& plan, const std::filesystem::path& path);

}  // namespace fewbits::detail
