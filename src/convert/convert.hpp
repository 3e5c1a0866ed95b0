#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "convert/progress.hpp"
#include "fewbits/io.hpp"
#include "io/slabs.hpp"

namespace fewbits::detail {

/// A number type or, since files can hold it, fp64.
struct TargetType {
  /// Nothing stands for fp64.
  std::optional<NumberType> number_type;

  static TargetType parse(std::string_view text);
  [[nodiscard]] std::string to_string() const;
};

struct ConvertOptions {
  /// Without one, every tensor is copied.
  std::optional<TargetType> to{};
  /// Which of the floating-point tensors to cast. By default all.
  TensorChoice chosen{};
  Progress progress{};
  std::size_t slab_elements = kSlabElements;
  /// The output replaces the source, so a cast that would destroy a tensor is refused.
  bool in_place = false;
};

struct ConvertedTensor {
  std::string name;
  Shape shape;
  std::string from;
  bool cast = false;
  std::size_t bytes_before = 0;
  std::size_t bytes_after = 0;
  std::optional<std::string> outside_range{};
};

struct Conversion {
  /// With the seed that a stochastic rounding took.
  std::optional<TargetType> to;
  std::vector<ConvertedTensor> tensors{};
  std::size_t file_bytes = 0;
  /// Whether a .npy file got float32 values, since it cannot hold the type.
  bool as_real_values = false;
};

/// Streams tensors, which must be sorted by name, into a new file. They take consecutive draws of
/// a stochastic rounding, whether they are cast or not.
Conversion convert(const TensorFile& source, const std::filesystem::path& path,
                   const ConvertOptions& options);

/// A tensor in memory as a source. A view must outlive the result.
FileTensor source_of(const std::string& name, const Operand& tensor);

}  // namespace fewbits::detail
