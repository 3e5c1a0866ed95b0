#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/output_file.hpp"
#include "io/stored.hpp"

namespace fewbits::detail {

enum class OutputKind : std::uint8_t { npy, safetensors, raw };

/// From the name's ending. Throws Error for kinds of file that we do not write.
OutputKind output_kind(const std::filesystem::path& path);

/// Takes the elements of one array of the output, in C order.
class ArraySink {
 public:
  ArraySink(OutputFile& file, std::size_t offset, const StoredArray& array);

  /// Elements of the array's width, in any layout. Codes are packed here.
  void append(const TensorView& elements);

 private:
  void write(const void* bytes, std::size_t count);
  void append_packed(const TensorView& codes);

  OutputFile* file_;
  std::size_t offset_;
  std::size_t missing_;
  std::optional<Format> packed_;
  std::vector<std::uint8_t> waiting_;  // Codes that do not fill whole bytes yet.
};

/// Writes a file whose layout is known beforehand, so that its parts can come in any order.
class TensorWriter {
 public:
  /// Only the names, types and shapes of `plan` are used. A .npy or raw file takes one tensor, and
  /// no scales. Throws Error if two names collide.
  TensorWriter(const std::filesystem::path& path, const TensorFile& plan);

  /// The sink of a tensor, or of its `level_name`.
  ArraySink& sink(const std::string& name) { return sinks_.at(name); }
  /// Returns the size of the file.
  std::size_t commit();

 private:
  void lay_out_safetensors(const TensorFile& plan);

  OutputFile file_;
  std::map<std::string, ArraySink> sinks_;
  std::size_t size_ = 0;
};

/// Bytes of a tensor in a file, with its scales.
std::size_t stored_bytes(const FileTensor& tensor);

}  // namespace fewbits::detail
