#include "io/gguf.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/fail.hpp"
#include "core/sorting.hpp"
#include "io/layouts/gguf_types.hpp"
#include "io/limits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kDefaultAlignment = 32;
constexpr std::size_t kSplitEndingLength = std::string_view("-00001-of-00003.gguf").size();

// The types of metadata values, by number.
constexpr std::uint64_t kStringValue = 8;
constexpr std::uint64_t kArrayValue = 9;
constexpr std::array<std::size_t, 13> kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

class GgufHeader {
 public:
  explicit GgufHeader(std::string_view file) : file_(file) {}

  [[nodiscard]] std::size_t position() const { return at_; }

  std::string_view take(std::uint64_t count, std::size_t bytes_each = 1) {
    if (count > (file_.size() - at_) / bytes_each) fail("it is cut off inside its GGUF header");
    const std::string_view bytes = file_.substr(at_, count * bytes_each);
    at_ += bytes.size();
    if (at_ > kLargestGgufHeader)
      fail("its header is past the limit of {} bytes", kLargestGgufHeader);
    return bytes;
  }
  std::uint64_t number(std::size_t bytes) { return little_endian(take(bytes)); }
  std::string_view text() { return take(number(8)); }

  std::uint64_t count(std::string_view what, std::size_t bytes, std::size_t limit) {
    const std::uint64_t value = number(bytes);
    if (value > limit) fail("it has {} {}, and the limit is {}", value, what, limit);
    return value;
  }

  /// Passes `count` metadata values, and returns the bytes of those that are numbers.
  std::string_view values(std::uint64_t type, std::uint64_t count, std::size_t depth = 0) {
    if (type >= kValueBytes.size()) fail("its metadata has a value of the unknown type {}", type);
    if (kValueBytes[type] > 0) return take(count, kValueBytes[type]);
    if (depth == kDeepestJson) fail("its metadata nests past the limit of {}", kDeepestJson);
    for (std::uint64_t i = 0; i < count; ++i) {
      if (type == kStringValue) {
        text();
      } else if (type == kArrayValue) {
        const std::uint64_t inner = number(4);
        values(inner, number(8), depth + 1);
      }
    }
    return {};
  }

 private:
  std::string_view file_;
  std::size_t at_ = 0;
};

struct GgufEntry {
  std::string name;
  Shape shape{};
  std::uint64_t type = 0;
  std::uint64_t offset = 0;
};

GgufEntry read_entry(GgufHeader& header) {
  GgufEntry entry{std::string(header.take(header.count("bytes in a name", 8, kLongestGgufName)))};
  in_context(quote(entry.name), [&] {
    entry.shape.resize(header.count("axes", 4, kLargestRank));
    // The fastest axis comes first.
    for (std::size_t axis = entry.shape.size(); axis-- > 0;) entry.shape[axis] = header.number(8);
    entry.type = header.number(4);
    entry.offset = header.number(8);
  });
  return entry;
}

/// Returns the alignment of the data.
std::size_t read_gguf_metadata(GgufHeader& header, std::size_t count, GgufShard& shard) {
  std::size_t alignment = kDefaultAlignment;
  for (std::size_t i = 0; i < count; ++i) {
    const std::string_view key = header.text();
    const std::string_view bytes = header.values(header.number(4), 1);
    if (bytes.empty()) continue;
    const std::size_t value = little_endian(bytes);
    if (key == "general.alignment") alignment = value;
    if (key == "split.no") shard.number = value;
    if (key == "split.count") shard.shard_count = std::max<std::size_t>(value, 1);
    if (key == "split.tensors.count") shard.tensor_count = value;
  }
  if (!std::has_single_bit(alignment) || alignment > UINT32_MAX) {
    fail("its general.alignment is {}, not a power of two below 2^32", alignment);
  }
  return alignment;
}

void sort_distinct(std::vector<FileTensor>& tensors) {
  sort_by_name(tensors);
  const auto twice = std::ranges::adjacent_find(tensors, {}, &FileTensor::name);
  if (twice != tensors.end()) fail("it holds {} twice", quote(twice->name));
}

bool is_named_like_a_shard(const std::filesystem::path& path) {
  return ::fnmatch("*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf",
                   path.filename().c_str(), 0) == 0;
}

}  // namespace

GgufShard read_gguf_shard(const Bytes& file) {
  GgufHeader header(file.text());
  if (header.take(kGgufMagic.size()) != kGgufMagic) fail("it does not begin with 'GGUF'");
  const std::uint64_t version = header.number(4);
  if (version > 0 && version % 0x10000 == 0)
    fail("it is a big-endian GGUF file, which is not read");
  if (version != 2 && version != 3) fail("it has GGUF version {}; fewbits reads 2 and 3", version);
  const std::size_t tensor_count = header.count("tensors", 8, kMostGgufEntries);
  GgufShard shard;
  const std::size_t alignment =
      read_gguf_metadata(header, header.count("metadata entries", 8, kMostGgufEntries), shard);
  std::vector<GgufEntry> entries;
  while (entries.size() < tensor_count) entries.push_back(read_entry(header));

  const Bytes data = file.part(std::min(round_up(header.position(), alignment), file.size()));
  sort_by(entries, [](const GgufEntry& entry) { return entry.offset; });
  std::size_t covered = 0;
  for (const GgufEntry& entry : entries) {
    shard.tensors.push_back(in_context(quote(entry.name), [&] {
      const std::size_t bytes = gguf_bytes(entry.type, entry.shape);
      if (entry.offset % alignment != 0) fail("its offset is not a multiple of {}", alignment);
      if (bytes == 0) return gguf_tensor(entry.name, entry.type, entry.shape, {});
      if (entry.offset < covered) fail("it overlaps the tensor before it");
      if (entry.offset > data.size() || bytes > data.size() - entry.offset) {
        fail("the file is cut off: it needs {} bytes from byte {} of the data, and there are {}",
             bytes, entry.offset, data.size());
      }
      covered = entry.offset + bytes;
      return gguf_tensor(entry.name, entry.type, entry.shape, data.part(entry.offset, bytes));
    }));
  }
  sort_distinct(shard.tensors);
  if (file.evictable) evict(file.span.data(), header.position());
  return shard;
}

std::string gguf_model_name(const std::filesystem::path& path) {
  const std::string name = path.filename().string();
  return is_named_like_a_shard(path) ? name.substr(0, name.size() - kSplitEndingLength) : name;
}

TensorFile read_gguf(const std::filesystem::path& path, const Bytes& file,
                     const std::optional<std::string>& key, Access access) {
  GgufShard given = read_gguf_shard(file);
  TensorFile model{.tensors = std::move(given.tensors), .is_sharded = given.shard_count > 1};
  if (!model.is_sharded) return model;
  const auto path_of = [&](std::size_t number) {
    return path.parent_path() / fmt::format("{}-{:05}-of-{:05}.gguf", gguf_model_name(path),
                                            number + 1, given.shard_count);
  };
  if (given.number >= given.shard_count || path_of(given.number).filename() != path.filename()) {
    fail("it is shard {} of {}, so its name must end in -{:05}-of-{:05}.gguf", given.number + 1,
         given.shard_count, given.number + 1, given.shard_count);
  }
  std::optional<std::filesystem::path> missing;
  for (std::size_t number = 0; number < given.shard_count; ++number) {
    if (number == given.number) continue;
    const std::filesystem::path other = path_of(number);
    if (std::error_code ignored; key && !std::filesystem::exists(other, ignored)) {
      missing = other;
      continue;
    }
    const Bytes bytes = read_bytes(other, access);
    in_context("its shard " + quote(other.filename().string()), [&] {
      GgufShard shard = read_gguf_shard(bytes);
      if (shard.number != number || shard.shard_count != given.shard_count) {
        fail("it says that it is shard {} of {}", shard.number + 1, shard.shard_count);
      }
      std::ranges::move(shard.tensors, std::back_inserter(model.tensors));
    });
  }
  sort_distinct(model.tensors);
  if (missing && key && !std::ranges::binary_search(model.tensors, *key, {}, &FileTensor::name)) {
    fail("{} is not in the shards that are here, and {} is missing", quote(*key),
         quote(missing->filename().string()));
  }
  if (!missing && given.tensor_count && *given.tensor_count != model.tensors.size()) {
    fail("its shards should hold {} tensors, but hold {}", *given.tensor_count,
         model.tensors.size());
  }
  return model;
}

}  // namespace fewbits::detail
