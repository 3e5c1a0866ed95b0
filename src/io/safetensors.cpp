#include "io/safetensors.hpp"

#include <algorithm>
#include <tuple>
#include <vector>

#include "core/fail.hpp"
#include "io/limits.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Form = StoredType::Form;

constexpr std::size_t kLengthBytes = 8;

constexpr Names<StoredType, 22> kDtypes{{
    {"F64", {ElementType::of<double>()}},
    {"F32", {ElementType::of<float>()}},
    {"F16", {ElementType::coded(Format::fp16())}},
    {"BF16", {ElementType::coded(Format::bf16())}},
    {"F8_E4M3", {ElementType::coded(Format::e4m3fn())}},
    {"F8_E5M2", {ElementType::coded(Format::e5m2())}},
    {"F8_E4M3FNUZ", {ElementType::coded(Format::e4m3fnuz())}},
    {"F8_E5M2FNUZ", {ElementType::coded(Format::e5m2fnuz())}},
    {"F8_E8M0", {ElementType::coded(Format::e8m0())}},
    {"F6_E3M2", {ElementType::coded(Format::e3m2()), Form::packed}},
    {"F6_E2M3", {ElementType::coded(Format::e2m3()), Form::packed}},
    {"F4", {ElementType::coded(Format::e2m1()), Form::packed}},
    {"I8", {ElementType::of<std::int8_t>()}},
    {"I16", {ElementType::of<std::int16_t>()}},
    {"I32", {ElementType::of<std::int32_t>()}},
    {"I64", {ElementType::of<std::int64_t>()}},
    {"U8", {ElementType::of<std::uint8_t>()}},
    {"U16", {ElementType::of<std::uint16_t>()}},
    {"U32", {ElementType::of<std::uint32_t>()}},
    {"U64", {ElementType::of<std::uint64_t>()}},
    {"BOOL", {ElementType::of<std::uint8_t>(), Form::boolean}},
    {"C64", {ElementType::of<std::uint64_t>(), Form::complex64}},
}};

/// The format wants the tensors to cover the data exactly, without gaps or overlaps.
void check_coverage(const SafetensorsHeader& header, std::size_t data_size) {
  std::vector<std::tuple<std::size_t, std::size_t, std::string_view>> ranges;
  ranges.reserve(header.tensors.size());
  for (const auto& [name, entry] : header.tensors)
    ranges.emplace_back(entry.begin, entry.end, name);
  std::ranges::sort(ranges);
  std::size_t covered = 0;
  for (const auto& [begin, end, name] : ranges) {
    if (begin != covered) {
      fail("it is damaged: its tensors {} at byte {} of the data, where {} begins",
           begin < covered ? "overlap" : "leave a gap", std::min(begin, covered), quote(name));
    }
    if (end > data_size) {
      fail("it is cut off in {}: its tensors need {} bytes, and there are {}", quote(name),
           std::get<1>(ranges.back()), data_size);
    }
    covered = end;
  }
  if (covered < data_size) fail("it has {} bytes after its last tensor", data_size - covered);
}

FileTensor tensor_of_entry(const std::string& name, const HeaderEntry& entry, const Bytes& data) {
  const StoredType type = parse_name(kDtypes, entry.dtype, "safetensors type");
  FileTensor tensor{name,
                    array_over(data.part(entry.begin, entry.end - entry.begin), type, entry.shape)};
  if (type.form == Form::packed &&
      element_count(entry.shape) % 8 * type.element.format.bits() % 8 != 0) {
    fail("{} {} does not fill whole bytes", entry.dtype, shape_text(entry.shape));
  }
  tensor.safetensors_dtype = name_of(kDtypes, type);
  return tensor;
}

}  // namespace

bool looks_like_safetensors(std::string_view file) {
  return file.size() > kLengthBytes && file[kLengthBytes] == '{' &&
         file.substr(kLengthBytes + 1).find_first_of("\"}") == 0 &&
         little_endian(file.substr(0, kLengthBytes)) <= kLargestJsonBytes;
}

TensorFile read_safetensors(const Bytes& file) {
  if (file.size() < kLengthBytes) fail("it is cut off inside its header");
  const std::uint64_t length = little_endian(file.text().substr(0, kLengthBytes));
  if (length > kLargestJsonBytes) {
    fail("it is not a safetensors file, or its header of {} bytes is past the limit of {}", length,
         kLargestJsonBytes);
  }
  if (length > file.size() - kLengthBytes) fail("it is cut off inside its header");
  SafetensorsHeader header = parse_safetensors_header(file.text().substr(kLengthBytes, length));
  const Bytes data = file.part(kLengthBytes + length);
  check_coverage(header, data.size());

  TensorFile result{{}, std::move(header.metadata)};
  for (const auto& named : header.tensors) {
    result.tensors.push_back(in_context(
        quote(named.first), [&] { return tensor_of_entry(named.first, named.second, data); }));
  }
  return result;
}

std::string_view safetensors_dtype(const StoredType& type) { return name_of(kDtypes, type); }

}  // namespace fewbits::detail
