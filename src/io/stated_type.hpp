#pragma once

#include <string_view>

#include "fewbits/io.hpp"
#include "io/stored.hpp"

// What a user says about a file that does not describe itself.
namespace fewbits::detail {

struct StatedType {
  StoredType type;
  float scale = 1;
  /// An integer type, or a format with its scale spelled out, if only as "@1".
  bool tells_values = true;
};

/// See `LoadOptions::dtype`.
StatedType parse_stated_type(std::string_view text);

/// Among several tensors, whether this one needs the statement or has the type that it names.
bool is_meant_for(const std::optional<StatedType>& stated, const FileTensor& tensor);

/// "64,128", "64x128", "(64, 128)" or "[64 128]".
Shape parse_shape(std::string_view text);

/// The whole file as one array. `apply_stated` adds the scale.
StoredArray read_raw(const Bytes& file, const LoadOptions& options);

/// Gives a tensor the stated type and scale. Throws Error where they or the shape contradict the
/// file, or where the type is still unknown.
void apply_stated(FileTensor& tensor, const LoadOptions& options);

}  // namespace fewbits::detail
