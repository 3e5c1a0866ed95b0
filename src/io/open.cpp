#include "io/open.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "core/fail.hpp"
#include "core/file_guard.hpp"
#include "io/gguf.hpp"
#include "io/layouts/foreign.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/layouts.hpp"
#include "io/layouts/native.hpp"
#include "io/model_folder.hpp"
#include "io/npy.hpp"
#include "io/npz.hpp"
#include "io/safetensors.hpp"
#include "io/stated_type.hpp"

namespace fewbits::detail {
namespace {

namespace fs = std::filesystem;
using Key = std::optional<std::string>;

enum class Kind : std::uint8_t { npy, npz, safetensors, index, gguf, raw };

struct Request {
  const Key& key;
  const LoadOptions& options;
  Access access;
  Listing listing;
};

void refuse_lfs_pointer(std::string_view content) {
  if (content.starts_with("version https://git-lfs")) {
    fail("it is a Git LFS pointer, not the data; run 'git lfs pull' in its repository");
  }
}

/// Content decides before the name does, but only by marks that a raw dump will not have by chance.
Kind kind_of(const std::string& ending, std::string_view content, bool has_dtype) {
  constexpr std::array<std::string_view, 5> kPickleEndings{".pt", ".pth", ".ckpt", ".pkl",
                                                           ".pickle"};
  constexpr std::string_view kOldTorchMagic = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46";
  refuse_lfs_pointer(content);
  if (content.empty() && !has_dtype) fail("it is empty");
  if (content.starts_with(kNpyMagic)) return Kind::npy;
  if (content.starts_with("PK\3\4")) return Kind::npz;
  if (looks_like_safetensors(content)) return Kind::safetensors;
  if (!has_dtype && content.starts_with(kGgufMagic)) return Kind::gguf;
  if (std::ranges::count(kPickleEndings, ending) > 0 || content.starts_with(kOldTorchMagic)) {
    fail_pickled();
  }
  if (ending == ".npy") return Kind::npy;
  if (ending == ".npz") return Kind::npz;
  if (ending == ".safetensors") return Kind::safetensors;
  if (ending == ".gguf") return Kind::gguf;
  if (ending == ".json") return Kind::index;
  return Kind::raw;
}

/// Keeps the tensor of that key, or without one, all but scales.
void select(TensorFile& file, const Key& key) {
  if (key) {
    std::map<std::string, bool> names;
    for (const FileTensor& tensor : file.tensors) names[tensor.name];
    require_key(names, *key);
  }
  std::erase_if(file.tensors, [&](const FileTensor& tensor) {
    return key ? tensor.name != *key : tensor.is_scale;
  });
}

TensorFile read_listed(const Bytes& bytes, Listing listing) {
  TensorFile file = read_safetensors(bytes);
  return listing == Listing::stored ? file : from_native_layout(std::move(file));
}

TensorFile read_shard(const fs::path& folder, const fs::path& name, const Request& request) {
  if (name.is_absolute() || std::count(name.begin(), name.end(), "..") > 0) {
    fail("its shard {} lies outside its folder", quote(name.string()));
  }
  const Bytes bytes = read_bytes(folder / name, request.access);
  return in_context("its shard " + quote(name.string()), [&] {
    refuse_lfs_pointer(bytes.text());
    return read_listed(bytes, request.listing);
  });
}

/// Whether a stored tensor may be part of the logical one of that key, or its codes.
bool may_belong_to(const std::string& name, const std::string& key) {
  return name.starts_with(key) || (leaf_of(key) == "weight" && module_of(name) == module_of(key));
}

/// With a key, only the shards of its parts need have been downloaded.
TensorFile read_shards(const fs::path& folder, std::string_view index, const Request& request) {
  const Key& key = request.key;
  const std::map<std::string, std::string> shard_of = parse_shard_index(index);
  const auto is_needed = [&](const std::string& name, const std::string& shard) {
    if (!key || name == *key) return true;
    std::error_code ignored;
    return may_belong_to(name, *key) &&
           (!shard_of.contains(*key) ? leaf_of(name) != "bias"
                                     : fs::exists(folder / shard, ignored));
  };
  std::map<std::string, std::set<std::string>> wanted;
  std::set<std::string> shards;
  TensorFile model{.tensors = {}, .is_sharded = true};
  for (const auto& [name, shard] : shard_of) {
    if (shards.insert(shard).second) FileGuard::reads(folder / shard, "part of the sharded model");
    if (is_needed(name, shard)) {
      wanted[shard].insert(name);
    } else {
      model.unread_names.push_back(name);
    }
  }
  if (key && wanted.empty()) require_key(shard_of, *key);
  for (auto& [shard, names] : wanted) {
    TensorFile part = read_shard(folder, shard, request);
    for (FileTensor& tensor : part.tensors) {
      tensor.shard = shard;
      // A tensor that the index leaves out is still part of the model.
      const bool unlisted = !shard_of.contains(tensor.name);
      if (names.erase(tensor.name) > 0 || unlisted) model.tensors.push_back(std::move(tensor));
    }
    if (!names.empty()) fail("its shard {} lacks {}", quote(shard), quote(*names.begin()));
    model.metadata.merge(part.metadata);
  }
  sort_by_name(model.tensors);
  if (const auto twice = std::ranges::adjacent_find(model.tensors, {}, &FileTensor::name);
      twice != model.tensors.end()) {
    fail("two of its shards hold {}, and it does not say which counts", quote(twice->name));
  }
  return model;
}

TensorFile read_file(Kind kind, const fs::path& path, const Bytes& bytes, const Request& request) {
  switch (kind) {
    case Kind::npy: return {{{"", read_npy(bytes)}}, {}, false};
    case Kind::npz: return read_npz(bytes, request.key);
    case Kind::safetensors: return read_listed(bytes, request.listing);
    case Kind::index: return read_shards(path.parent_path(), bytes.text(), request);
    case Kind::gguf: return read_gguf(path, bytes, request.key, request.access);
    default: return {{{"", read_raw(bytes, request.options)}}, {}, false};
  }
}

/// Whether the caller asks for one tensor's codes, and will apply the scales.
bool wants_codes(const Key& key, const LoadOptions& options) {
  return options.bare_codes ||
         (key && options.dtype && parse_stated_type(*options.dtype).tells_values);
}

}  // namespace

TensorFile list_tensors(const TensorLocation& location, const LoadOptions& options, Access access,
                        Listing listing) {
  std::error_code ignored;
  const fs::path path =
      fs::is_directory(location.path, ignored) ? weights_in(location.path) : location.path;
  if (const auto configuration = configuration_beside(path);
      configuration && is_named_like_weights(path)) {
    FileGuard::reads(*configuration, "the model's configuration");
  }
  const Bytes bytes = read_bytes(path, access);
  return in_context(quote(path.string()), [&] {
    const Kind kind = kind_of(ending_of(path), bytes.text(), options.dtype.has_value());
    TensorFile read = read_file(kind, path, bytes, {location.key, options, access, listing});
    read.path = path;
    if (location.key && !read.has_keys) {
      fail("it holds one tensor and no keys; leave out the key {}", quote(*location.key));
    }
    if (listing == Listing::logical && !wants_codes(location.key, options)) {
      if (kind == Kind::safetensors || kind == Kind::index) {
        apply_layouts(read);
      } else {
        mark_foreign_scales(read);
      }
    }
    select(read, location.key);
    return read;
  });
}

void make_readable(std::span<TensorFile> files, const LoadOptions& options,
                   const TensorChoice& used) {
  std::optional<StatedType> stated;
  if (options.dtype) stated = parse_stated_type(*options.dtype);
  const auto is_meant = [&](const FileTensor& tensor) { return is_meant_for(stated, tensor); };
  // A statement that suits no tensor is put to them all, which checks it or tells what is wrong.
  const bool suits_some = std::ranges::any_of(
      files, [&](const TensorFile& file) { return std::ranges::any_of(file.tensors, is_meant); });
  for (TensorFile& file : files) {
    for (FileTensor& tensor : file.tensors) {
      const bool applies = !suits_some || is_meant(tensor);
      const bool is_settled = applies && file.tensors.size() == 1 && stated && stated->tells_values;
      in_context(place_of(file.path, tensor), [&] {
        const bool takes_codes = (options.bare_codes || is_settled) && tensor.layout.empty();
        if (!takes_codes && (!used || used(tensor))) refuse_unreadable(tensor);
        if (applies) apply_stated(tensor, options);
      });
    }
  }
}

TensorFile open_tensors(const TensorLocation& location, const LoadOptions& options, Access access,
                        const TensorChoice& used) {
  TensorFile file = list_tensors(location, options, access);
  make_readable({&file, 1}, options, used);
  return file;
}

void require_one_tensor(const TensorFile& file) {
  const std::string path = quote(file.path.string());
  if (file.tensors.empty()) fail("{} holds no tensors", path);
  if (file.tensors.size() > 1) {
    fail("{} holds {} tensors; give the key of one, as in {}", path, file.tensors.size(),
         place_of(file.path, file.tensors.front()));
  }
}

std::string ending_of(const fs::path& path) { return normalised(path.extension().string()); }

std::string place_of(const fs::path& path, const FileTensor& tensor) {
  return quote(tensor.name.empty() ? path.string() : path.string() + ':' + tensor.name);
}

}  // namespace fewbits::detail
