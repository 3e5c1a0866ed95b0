#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.hpp"
#include "fewbits/error.hpp"
#include "fewbits/number_type.hpp"
#include "fewbits/tensor.hpp"
#include "io/bytes.hpp"

namespace fewbits::detail {

/// What a file's elements are, which includes things that an ElementType cannot say.
struct StoredType {
  enum class Form : std::uint8_t {
    plain,
    packed,     ///< Codes of 4 or 6 bits, as a little-endian bit stream.
    boolean,    ///< Held as uint8.
    complex64,  ///< Held as uint64.
    untyped,    ///< NumPy's V1 and V2, held as unsigned integers.
  };

  ElementType element;
  Form form = Form::plain;

  /// Whether the elements are floating-point numbers.
  [[nodiscard]] bool is_real() const { return !element.is_integer(); }
  [[nodiscard]] std::string to_string() const;
  /// Bytes of a tensor in a file. Throws Error past the rank limit, and on overflow.
  [[nodiscard]] std::size_t bytes_for(const Shape& shape) const;

  bool operator==(const StoredType&) const = default;
};

/// Whether a format's codes are packed in the files that we write.
constexpr bool packs(const Format& format) { return format.bits() == 4 || format.bits() == 6; }

constexpr StoredType stored_type_of(const Format& format) {
  return {ElementType::coded(format),
          packs(format) ? StoredType::Form::packed : StoredType::Form::plain};
}

/// A box of a tensor that is also one run in C order: whole rows, or part of one row.
struct Slab {
  std::size_t first = 0;
  Shape origin;
  Shape shape;

  static Slab whole(const Shape& shape) { return {0, Shape(shape.size(), 0), shape}; }
  [[nodiscard]] std::size_t size() const { return element_count(shape); }
};

Tensor box_of(const Tensor& whole, const Slab& slab);

/// An array in a file or in memory.
struct StoredArray {
  StoredType type;
  Shape shape;
  /// The elements where they lie, or flat bytes if they are packed. A .npz member is inflated by
  /// each call.
  std::function<Tensor()> open{};
  /// See `Bytes::evictable`.
  bool evictable = false;
  /// Where the codes have to be put together: gives those of a slab, one to an element.
  std::function<Tensor(const Slab&)> read{};
};

StoredArray array_from(const Format& format, const Shape& shape,
                       const std::function<Tensor(const Slab&)>& read);

/// Drops the pages of an array that lies in a file, if it is evictable.
void evict(const StoredArray& array);

/// Throws Error unless `bytes` has exactly the array's size.
StoredArray array_over(const Bytes& bytes, const StoredType& type, const Shape& shape);
StoredArray array_over(const Tensor& tensor);

/// One level of a tensor's Scheme.
struct StoredLevel {
  Level::Role role = Level::Role::scale;
  /// Elements per number along each axis.
  Shape block;
  /// Of a coded type, with one element for each block, in C order. A single one may have no axes.
  StoredArray numbers;

  [[nodiscard]] Level level() const { return {role, block, numbers.type.element.format}; }
};

struct FileTensor {
  std::string name;
  StoredArray array;
  /// Its scales, and so on. An empty tensor never has any.
  std::vector<StoredLevel> levels{};
  /// The safetensors type of a tensor that our metadata does not describe.
  std::string_view safetensors_dtype{};
  /// Part of another tensor, whose scales it holds.
  bool is_scale = false;
  /// A caller's Quantized, which is saved without another cast.
  bool is_final = false;
  /// Our metadata says all there is to say of it.
  bool is_described = false;
  /// Where another tool keeps its scales, if it does. The elements are not the real values then.
  std::string foreign_scales{};
  /// Scales, zero points and the like, in a file that has such tensors.
  bool is_foreign_part = false;

  // The rest is of a tensor that another tool wrote.

  /// The layout's name, such as "gptq".
  std::string layout{};
  std::string type_name{};
  /// The stored tensors that it is made of.
  std::vector<FileTensor> parts{};
  Grouping grouping = Grouping::tiles;
  /// int32, for Grouping::index.
  Tensor group_index{};
  /// Writes the real values of a run in C order, faster than by way of the codes and levels.
  std::function<void(std::size_t first, std::size_t count, float* out)> decode{};
  /// Why it cannot be read, if it cannot. The model's other tensors still can.
  std::string fault{};
  /// The file that holds it, in a sharded model.
  std::string shard{};
};

inline constexpr const char* kGgufLayout = "gguf";

/// The shape of a level's numbers.
Shape grid_of(const FileTensor& tensor, const StoredLevel& level);

/// Drops the pages of everything that the tensor is stored in.
void evict(const FileTensor& tensor);

/// The type of a tensor for listings: a number type's name where one fits, such as "mxfp4".
std::string type_text(const FileTensor& tensor);

Scheme scheme_of(const FileTensor& tensor);

/// A tensor's name for a message.
std::string label_of(const FileTensor& tensor);

using Metadata = std::map<std::string, std::string>;

struct TensorFile {
  std::vector<FileTensor> tensors;
  Metadata metadata{};
  /// False for .npy and raw files, whose one tensor has no name.
  bool has_keys = true;
  /// The file that was opened, which for a sharded model is its index.
  std::filesystem::path path{};
  bool is_sharded = false;
  /// Of the members or other shards' tensors that a key left unread.
  std::vector<std::string> unread_names{};
  /// The quantisation's settings as a configuration, if a layout needed them.
  std::string settings{};
};

void sort_by_name(std::vector<FileTensor>& tensors);

/// An empty one chooses every tensor.
using TensorChoice = std::function<bool(const FileTensor&)>;

/// Throws an Error that offers the nearest names, unless the map has `key`.
template <class Map>
void require_key(const Map& named, const std::string& key) {
  if (named.contains(key)) return;
  std::vector<std::string_view> names;
  names.reserve(named.size());
  for (const auto& entry : named) names.push_back(entry.first);
  fail_unknown("tensor key", key, names);
}

/// Runs `work`, and puts "context: " before the message of an Error in the content.
template <class Work>
auto in_context(const std::string& context, const Work& work) {
  try {
    return work();
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    throw Error(context + ": " + error.what());
  }
}

}  // namespace fewbits::detail
