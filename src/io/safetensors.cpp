#include "io/safetensors.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "fewbits/number_type.hpp"
#include "io/limits.hpp"
#include "quant/quantized_runs.hpp"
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
  std::vector<std::pair<std::size_t, std::size_t>> ranges;
  ranges.reserve(header.tensors.size());
  for (const auto& [name, entry] : header.tensors) ranges.emplace_back(entry.begin, entry.end);
  std::ranges::sort(ranges);
  std::size_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != covered) {
      fail("it is damaged: its tensors {} at byte {} of the data",
           begin < covered ? "overlap" : "leave a gap", std::min(begin, covered));
    }
    covered = end;
  }
  if (covered > data_size) {
    fail("it is cut off: its tensors need {} bytes, and there are {}", covered, data_size);
  }
  if (covered < data_size) fail("it has {} bytes after its last tensor", data_size - covered);
}

class Reader {
 public:
  Reader(const SafetensorsHeader& header, Bytes data) : header_(header), data_(std::move(data)) {
    for (const auto& named : header.tensors) {
      tensors_[named.first] = in_context(quote(named.first), [&] { return plain(named.first); });
    }
  }

  void apply(const std::string& name, const Description& description) {
    // Another program may have dropped a tensor and kept the metadata. Nothing is misread then.
    if (!tensors_.contains(name)) return;
    FileTensor& tensor = tensors_[name];
    tensor.array = codes(name, description.format, description.shape);
    tensor.safetensors_dtype = {};
    tensor.twos_complement = description.twos_complement;
    if (description.twos_complement && description.format != NumberType("mxint8").format) {
      fail("only mxint8's codes are two's complement");
    }
    if (description.scale_format) tensor.scales = scales(name, description);
  }

  std::vector<FileTensor> take_tensors() {
    std::vector<FileTensor> tensors;
    tensors.reserve(tensors_.size());
    for (auto& [name, tensor] : tensors_) {
      if (tensor.is_scale && tensor.scales) fail("the scales {} have scales", quote(name));
      tensors.push_back(std::move(tensor));
    }
    return tensors;
  }

 private:
  [[nodiscard]] Bytes bytes_of(const std::string& name) const {
    const HeaderEntry& entry = header_.tensors.at(name);
    return data_.part(entry.begin, entry.end - entry.begin);
  }

  [[nodiscard]] StoredArray array(const std::string& name, const StoredType& type,
                                  const Shape& shape) const {
    const Bytes bytes = bytes_of(name);
    if (const std::size_t needed = type.bytes_for(shape); needed != bytes.size()) {
      fail("{} {} needs {} bytes, and the tensor has {}", type.to_string(), shape_text(shape),
           needed, bytes.size());
    }
    return array_over(bytes, type, shape);
  }

  [[nodiscard]] FileTensor plain(const std::string& name) const {
    const HeaderEntry& entry = header_.tensors.at(name);
    const StoredType type = parse_name(kDtypes, entry.dtype, "safetensors type");
    FileTensor tensor{name, array(name, type, entry.shape)};
    if (type.form == Form::packed &&
        element_count(entry.shape) % 8 * type.element.format.bits() % 8 != 0) {
      fail("{} {} does not fill whole bytes", entry.dtype, shape_text(entry.shape));
    }
    tensor.safetensors_dtype = name_of(kDtypes, type);
    return tensor;
  }

  /// The tensor as codes of a format: it has that type already, or integers of the same width.
  [[nodiscard]] StoredArray codes(const std::string& name, const Format& format,
                                  const Shape& shape) const {
    const StoredArray& stored = tensors_.at(name).array;
    const StoredType type = stored_type_of(format);
    const bool integers = !stored.type.is_real() && stored.type.form == Form::plain &&
                          stored.type.element.bytes == type.element.bytes;
    if (stored.type != type && !integers) {
      fail("{} should hold {} codes, but holds {}", quote(name), format.to_string(),
           stored.type.to_string());
    }
    if (stored.shape != shape && !(integers && packs(format))) {
      fail("{} should have shape {}, but has {}", quote(name), shape_text(shape),
           shape_text(stored.shape));
    }
    return array(name, type, shape);
  }

  const StoredArray& claim(const std::string& name) {
    if (!tensors_.contains(name)) fail("its scales {} are missing", quote(name));
    tensors_[name].is_scale = true;
    return tensors_[name].array;
  }

  StoredScales scales(const std::string& name, const Description& description) {
    const Shape& block = description.block;
    const auto is_length = [](std::size_t length) { return length > 0 && length <= INT64_MAX; };
    if (block.size() != description.shape.size() || !std::ranges::all_of(block, is_length)) {
      fail("its block must have one positive extent for each axis");
    }
    if (element_count(description.shape) == 0) fail("an empty tensor has no scales");
    const std::string scale_name = name + kScaleSuffix;
    const Shape grid = block_counts(description.shape, block);
    const Shape given = claim(scale_name).shape;
    const Format format = *description.scale_format;
    const bool fits = packs(format) || given == grid || (given.empty() && element_count(grid) == 1);
    if (!fits) {
      fail("its scales should have shape {}, but have {}", shape_text(grid), shape_text(given));
    }
    StoredScales result{codes(scale_name, format, packs(format) ? grid : given), block};
    if (description.has_tensor_scale) {
      const std::string second = name + kTensorScaleSuffix;
      claim(second);
      std::memcpy(&result.tensor_scale.emplace(), codes(second, Format::fp32(), {}).open().data,
                  sizeof(float));
    }
    return result;
  }

  const SafetensorsHeader& header_;
  Bytes data_;
  std::map<std::string, FileTensor> tensors_;
};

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

  Reader reader(header, data);
  if (const auto ours = header.metadata.extract(kDescriptionsKey)) {
    in_context("its 'fewbits' metadata", [&] {
      for (const auto& named : parse_descriptions(ours.mapped())) {
        in_context(quote(named.first), [&] { reader.apply(named.first, named.second); });
      }
    });
  }
  return {reader.take_tensors(), std::move(header.metadata)};
}

std::string_view safetensors_dtype(const StoredType& type) { return name_of(kDtypes, type); }

}  // namespace fewbits::detail
