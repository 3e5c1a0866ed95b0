#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "fewbits/number_type.hpp"
#include "fewbits/quantized.hpp"
#include "fewbits/tensor.hpp"

namespace fewbits {

/// A .npy, .npz, safetensors or raw file, a sharded model's index, or a model's folder. The key
/// may be left out where there is exactly one tensor.
struct TensorLocation {
  std::filesystem::path path;
  std::optional<std::string> key{};

  /// FILE or FILE:KEY, relative to `folder`. Both parts may hold colons: FILE is the longest one
  /// that exists. Where none does, backslashes are tried as separators.
  static TensorLocation parse(std::string_view text, const std::filesystem::path& folder = {});

  [[nodiscard]] std::string to_string() const;
};

struct LoadOptions {
  /// The stored type, where the file does not tell: a format with an optional fixed scale, "fp64",
  /// "bool" or an integer type such as "int32". Integers of a format's width are taken as its
  /// codes.
  std::optional<std::string> dtype{};
  /// A raw file's shape; without one it is flat. Any other file must agree with it.
  std::optional<Shape> shape{};
  /// The shape of a raw file when `shape` is not given. Other files ignore it.
  std::optional<Shape> raw_shape{};
  /// A tensor that another tool stored beside its scales is refused, since its codes are not its
  /// values. With this, it is read as it is, and the caller applies the scales.
  bool bare_codes = false;
};

/// The real values, in C order and in memory of their own: float32, except that float64 and
/// integers stay as they are. Booleans come as uint8.
Tensor load(const TensorLocation& location, const LoadOptions& options = {});

/// A Quantized where there are scales; otherwise the elements in their stored type and layout.
using StoredTensor = std::variant<Tensor, Quantized>;

/// The tensor as stored, mapped from the file where possible. Writing to it leaves the file alone.
StoredTensor load_stored(const TensorLocation& location, const LoadOptions& options = {});

/// The codes and scales as stored, in memory of their own.
Quantized load_quantized(const TensorLocation& location, const LoadOptions& options = {});

/// The keys of a .npz or safetensors file, sorted, without the scales that `save` added.
std::vector<std::string> tensor_keys(const std::filesystem::path& path);

struct SaveOptions {
  /// Real values are cast to this. Integers and a Quantized are written as they are.
  std::optional<NumberType> type{};
};

/// The name's ending picks the kind of file: .npy, .safetensors, or else raw. The file appears
/// whole or not at all. In a safetensors file, a single tensor has the key "tensor".
void save(const std::filesystem::path& path, const Operand& tensor,
          const SaveOptions& options = {});
void save(const std::filesystem::path& path, const std::map<std::string, Operand>& tensors,
          const SaveOptions& options = {});

}  // namespace fewbits
