#include "io/npz.hpp"

#include <zip.h>

#include <algorithm>
#include <map>
#include <memory>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "io/limits.hpp"
#include "io/npy.hpp"
#include "tensor/memory.hpp"

namespace fewbits::detail {
namespace {

using Archive = std::shared_ptr<zip_t>;

constexpr std::string_view kMemberEnding = ".npy";

struct Member {
  zip_uint64_t index;
  std::size_t size;
};

Archive open_archive(const Bytes& file) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, decltype(&zip_error_fini)> finish(&error, &zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(file.span.data(), file.size(), 0, &error);
  zip_t* archive = source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY, &error);
  if (archive == nullptr) {
    zip_source_free(source);
    fail("it is cut off, or is not a .npz file ({})", zip_error_strerror(&error));
  }
  return {archive, [owner = file.owner](zip_t* opened) { zip_discard(opened); }};
}

/// The first `count` bytes of a member. Reading all of it checks its checksum.
Bytes read_member(const Archive& archive, const Member& member, std::size_t count) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream(
      zip_fopen_index(archive.get(), member.index, 0), &zip_fclose);
  if (!stream) fail("it cannot be unpacked ({})", zip_strerror(archive.get()));
  count = std::min(count, member.size);
  const std::shared_ptr<void> memory = allocate(count + 1);
  auto* first = static_cast<std::byte*>(memory.get());
  // Asking for one more byte reaches the end, which is where libzip compares the checksum.
  const std::size_t asked = count == member.size ? count + 1 : count;
  std::size_t done = 0;
  while (done < asked) {
    constexpr std::size_t kStep = 1 << 28;  // zlib counts in 32 bits.
    const zip_int64_t got = zip_fread(stream.get(), first + done, std::min(asked - done, kStep));
    if (got < 0) fail("it is damaged ({})", zip_file_strerror(stream.get()));
    if (got == 0) break;
    done += static_cast<std::size_t>(got);
  }
  if (done != count) fail("it is damaged: it does not have the size that the archive states");
  return {{first, count}, memory};
}

void check_size(const zip_stat_t& stat, std::size_t file_size, std::uint64_t& total_inflated) {
  constexpr std::uint64_t kBestDeflateRatio = 1032;
  const bool stored = stat.comp_method == ZIP_CM_STORE;
  if (!stored && stat.comp_method != ZIP_CM_DEFLATE) {
    fail("it has zip compression method {}; write it with np.savez or np.savez_compressed",
         stat.comp_method);
  }
  if (!stored && stat.size > kLargestInflatedMember) {
    fail("it inflates to {} bytes, and the limit is {} GiB; use safetensors", stat.size,
         kLargestInflatedMember >> 30);
  }
  if (stat.comp_size > file_size || stat.size > stat.comp_size * (stored ? 1 : kBestDeflateRatio)) {
    fail("it is damaged: it claims {} bytes, more than the archive can hold", stat.size);
  }
  // Stored members can only exceed the file by overlapping each other.
  total_inflated += stat.size;
  if (total_inflated > std::max<std::uint64_t>(kLargestInflatedArchive, file_size)) {
    fail("the archive inflates to more than the limit of {} GiB; use safetensors",
         kLargestInflatedArchive >> 30);
  }
}

std::map<std::string, Member> list_members(const Archive& archive, std::size_t file_size) {
  const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(archive.get(), 0));
  if (count > kMostArchiveMembers) {
    fail("it has {} members, and the limit is {}", count, kMostArchiveMembers);
  }
  std::map<std::string, Member> members;
  std::uint64_t total_inflated = 0;
  for (zip_uint64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(archive.get(), index, 0, &stat) != 0) {
      fail("it is damaged ({})", zip_strerror(archive.get()));
    }
    std::string name = stat.name;
    if (name.ends_with("data.pkl")) fail_pickled();
    // Zipping by hand adds folders, and on macOS a shadow of each file.
    if (!name.ends_with(kMemberEnding) || name.starts_with("__MACOSX/")) continue;
    name.resize(name.size() - kMemberEnding.size());
    in_context(quote(name), [&] { check_size(stat, file_size, total_inflated); });
    if (!members.emplace(name, Member{index, stat.size}).second) {
      fail("it has two tensors named {}", quote(name));
    }
  }
  if (members.empty() && count > 0) fail("it is a zip archive without .npy files; unpack it first");
  return members;
}

StoredArray member_array(const Archive& archive, const Member& member) {
  const std::size_t offset = npy_data_offset(read_member(archive, member, kNpyPrefixBytes).text());
  const NpyHeader header =
      parse_npy_header(read_member(archive, member, std::max(offset, kNpyPrefixBytes)).text());
  header.check_file_size(member.size);
  return {header.type, header.shape,
          [archive, member] { return read_npy(read_member(archive, member, member.size)).open(); }};
}

}  // namespace

void fail_pickled() {
  fail(
      "it is a PyTorch or Python pickle, which can run code, so fewbits never loads it; convert it "
      "with safetensors.torch.save_file(torch.load(FILE, weights_only=True), 'model.safetensors')");
}

TensorFile read_npz(const Bytes& file, const std::optional<std::string>& key) {
  const Archive archive = open_archive(file);
  const std::map<std::string, Member> members = list_members(archive, file.size());
  if (key) require_key(members, *key);
  TensorFile result;
  for (const auto& named : members) {
    if (key && named.first != *key) {
      result.unread_names.push_back(named.first);
      continue;
    }
    const auto read = [&] { return member_array(archive, named.second); };
    result.tensors.push_back({named.first, in_context(quote(named.first), read)});
  }
  return result;
}

}  // namespace fewbits::detail
