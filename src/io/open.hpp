#pragma once

#include <span>
#include <string>

#include "fewbits/io.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {

enum class Listing : std::uint8_t {
  logical,  ///< Codes with their scales are one tensor. A key can still name a part.
  stored,   ///< Each tensor as its file's header has it.
};

/// The tensors at a location, sorted by name: one if it has a key, and otherwise all. Only headers
/// and the small tensors that describe others are read.
TensorFile list_tensors(const TensorLocation& location, const LoadOptions& options, Access access,
                        Listing listing = Listing::logical);

/// Applies the stated type and shape to the tensors that they are meant for. Throws Error if one
/// that is `used` would not give its real values.
void make_readable(std::span<TensorFile> files, const LoadOptions& options,
                   const TensorChoice& used = {});

/// Both steps, for one file.
TensorFile open_tensors(const TensorLocation& location, const LoadOptions& options, Access access,
                        const TensorChoice& used = {});

void require_one_tensor(const TensorFile& file);

/// The last ending of a file's name in lower case, such as ".npy".
std::string ending_of(const std::filesystem::path& path);

/// "'FILE'" or "'FILE:KEY'", for messages.
std::string place_of(const std::filesystem::path& path, const FileTensor& tensor);

}  // namespace fewbits::detail
