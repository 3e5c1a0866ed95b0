#include "io/writer.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/sorting.hpp"
#include "fewbits/packing.hpp"
#include "io/layouts/native.hpp"
#include "io/limits.hpp"
#include "io/npy.hpp"
#include "io/open.hpp"
#include "io/safetensors.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {

OutputKind output_kind(const std::filesystem::path& path) {
  constexpr std::array<std::string_view, 8> kOthers{".npz", ".pt",   ".pth",  ".ckpt",
                                                    ".pkl", ".json", ".gguf", ".safetensor"};
  const std::string ending = ending_of(path);
  if (path == "-") fail("a tensor cannot go to '-'; name a file, or /dev/stdout for raw codes");
  if (const std::string name = normalised(path.filename().string());
      name.find(".safetensors:") != std::string::npos) {
    fail("{} has a key, but a file is written whole; leave the key out", quote(path.string()));
  }
  if (ending == ".npy") return OutputKind::npy;
  if (ending == ".safetensors") return OutputKind::safetensors;
  if (std::ranges::count(kOthers, ending) > 0) {
    fail("fewbits does not write {} files such as {}; use .safetensors, .npy, or .bin for raw",
         ending, quote(path.string()));
  }
  return OutputKind::raw;
}

std::size_t stored_bytes(const FileTensor& tensor) {
  const auto bytes = [](const StoredArray& array) { return array.type.bytes_for(array.shape); };
  std::size_t total = 0;
  for (const FileTensor& part : tensor.parts) total += bytes(part.array);
  if (!tensor.parts.empty()) return total;
  total = bytes(tensor.array);
  for (const StoredLevel& level : tensor.levels) total += bytes(level.numbers);
  return total;
}

ArraySink::ArraySink(OutputFile& file, std::size_t offset, const StoredArray& array)
    : file_(&file), offset_(offset), missing_(element_count(array.shape)) {
  if (array.type.form == StoredType::Form::packed) packed_ = array.type.element.format;
}

void ArraySink::append(const TensorView& elements) {
  missing_ -= elements.size();
  if (packed_) return append_packed(elements);
  const std::size_t bytes = byte_count(elements.type, elements.shape);
  if (is_dense(elements)) return write(elements.data, bytes);
  write(Tensor::copy_of(elements).data, bytes);
}

void ArraySink::append_packed(const TensorView& codes) {
  const std::size_t before = waiting_.size();
  waiting_.resize(before + codes.size());
  gather(codes, 0, codes.size(), waiting_.data() + before);
  const std::size_t ready = missing_ == 0 ? waiting_.size() : waiting_.size() / 8 * 8;
  const Tensor bytes = pack(std::span(waiting_).first(ready), *packed_);
  write(bytes.data, bytes.size());
  waiting_.erase(waiting_.begin(), waiting_.begin() + static_cast<std::ptrdiff_t>(ready));
}

void ArraySink::write(const void* bytes, std::size_t count) {
  file_->write_at(offset_, bytes, count);
  offset_ += count;
}

TensorWriter::TensorWriter(const std::filesystem::path& path, const TensorFile& plan)
    : file_(path) {
  const OutputKind kind = output_kind(path);
  if (kind == OutputKind::safetensors) {
    lay_out_safetensors(plan);
    return;
  }
  const FileTensor& tensor = plan.tensors.at(0);
  const std::string header =
      kind == OutputKind::npy ? npy_header(tensor.array.type, tensor.array.shape) : "";
  size_ = header.size() + stored_bytes(tensor);
  file_.write(header.data(), header.size());
  sinks_.emplace(tensor.name, ArraySink(file_, header.size(), tensor.array));
}

void TensorWriter::lay_out_safetensors(const TensorFile& plan) {
  auto [parts, metadata] = in_native_layout(plan);
  // The widest elements first keeps every tensor aligned, in a format that allows no padding.
  sort_by(parts,
          [](const StoredPart& part) { return -static_cast<int>(part.array.type.element.bytes); });

  SafetensorsHeader header{{}, std::move(metadata)};
  std::size_t data_size = 0;
  for (StoredPart& part : parts) {
    if (part.name == kMetadataKey) fail("safetensors keeps the name {} for itself", kMetadataKey);
    part.entry.begin = data_size;
    data_size += part.array.type.bytes_for(part.array.shape);
    part.entry.end = data_size;
    if (!header.tensors.emplace(part.name, part.entry).second) {
      fail(
          "the name {} is needed for scales, but a tensor has it; rename that one, or leave the "
          "scaled one as it is",
          quote(part.name));
    }
  }

  std::string text = safetensors_header_text(header);
  text.resize(round_up(text.size(), 8), ' ');
  const std::uint64_t length = text.size();
  if (length > kLargestJsonBytes) {
    fail("the header would have {} bytes, and the limit is {}", length, kLargestJsonBytes);
  }
  file_.write(&length, sizeof length);
  file_.write(text.data(), length);
  const std::size_t data_offset = sizeof length + length;
  for (const StoredPart& part : parts) {
    sinks_.emplace(part.name, ArraySink(file_, data_offset + part.entry.begin, part.array));
  }
  size_ = data_offset + data_size;
}

std::size_t TensorWriter::commit() {
  file_.commit();
  return size_;
}

}  // namespace fewbits::detail
