#include "io/layouts/compressed_tensors_writer.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "fewbits/packing.hpp"
#include "io/slab_cast.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kPackedWordBits = 32;

/// The layout's name for such codes, or nothing.
std::string compressed_format(const NumberType& type) {
  if (!type.chooses_scales() || type.hadamard) return {};
  const Scheme& scheme = type;
  if (scheme == NumberType("nvfp4")) return "nvfp4-pack-quantized";
  if (scheme == NumberType("mxfp4")) return "mxfp4-pack-quantized";
  if (scheme == NumberType("mxfp8-e4m3")) return "mxfp8-quantized";
  if (type.has_coded_scales()) return {};
  const bool in_runs = type.levels[0].block.size() == 1;
  if (type.format == Format::e4m3fn()) {
    return in_runs && !type.has_row_scales() ? "" : "float-quantized";
  }
  // Without quantised activations, vLLM takes integers only if they are packed.
  const int bits = type.format.bits();
  const bool is_usual = (bits == 4 || bits == 8) &&
                        type.format == Format::integers(bits, !type.has(Level::Role::zero));
  return is_usual && in_runs ? "pack-quantized" : "";
}

std::size_t words_for(std::size_t codes, const Format& format) {
  return ceil_div(codes * format.bits(), kPackedWordBits);
}

/// Each row as whole words. Signed codes become offset ones.
Tensor packed_words(const TensorView& codes, const Format& format) {
  const std::size_t rows = codes.shape[0];
  const std::size_t words = words_for(codes.shape[1], format);
  Tensor padded(codes.type, {rows, words * kPackedWordBits / format.bits()});
  const auto bytes = padded.values<std::uint8_t>();
  const auto sign = static_cast<std::uint8_t>(format.is_signed() ? 1U << (format.bits() - 1) : 0);
  std::ranges::fill(bytes, sign);
  for (std::size_t row = 0; row < rows; ++row) {
    gather(codes, row * codes.shape[1], codes.shape[1], &bytes[row * padded.shape[1]]);
  }
  for (std::uint8_t& code : bytes) code ^= sign;
  const Tensor packed = pack(padded, format);
  return {{packed.data, ElementType::of<std::int32_t>(), {rows, words}}, packed.owner()};
}

}  // namespace

CompressedType::CompressedType(const NumberType& type, const Format& dtype)
    : type_(type),
      scale_format_(type.has_coded_scales() ? type.levels[0].format : dtype),
      format_(compressed_format(type)) {
  if (!format_.empty()) return;
  fail(
      "compressed-tensors has no layout for {}; use e4m3fn@auto, e4m3fn@auto-row, "
      "e4m3fn,block=128x128, int8@auto-row, int4,group=128, uint4,group=128, nvfp4, mxfp4 or "
      "mxfp8-e4m3",
      type.to_string());
}

std::size_t CompressedType::width_step() const {
  return type_.has_one_scale() || type_.has_row_scales() ? 1 : type_.levels[0].block.back();
}

std::vector<FileTensor> CompressedType::plan(const std::string& name, const Shape& shape) const {
  std::vector<FileTensor> parts;
  const auto add = [&](const char* ending, const ElementType& element, const Shape& extents) {
    parts.push_back({name + ending, {{element}, extents}});
  };
  const Format& format = type_.format;
  const auto bytes = ElementType::of<std::uint8_t>();
  const auto words = ElementType::of<std::int32_t>();
  if (format.is_integer()) {
    add("_packed", words, {shape[0], words_for(shape[1], format)});
    add("_shape", ElementType::of<std::int64_t>(), {2});
  } else if (packs(format)) {
    add("_packed", bytes, {shape[0], shape[1] / 2});
  } else {
    add("", ElementType::coded(format), shape);
  }
  const StoredArray scales = planned_levels(type_, shape)[0].numbers;
  add("_scale", scale_format_ == Format::e8m0() ? bytes : ElementType::coded(scale_format_),
      scales.shape.empty() ? Shape{1} : scales.shape);
  if (type_.has(Level::Role::zero)) {
    add("_zero_point", words, {words_for(shape[0], format), scales.shape[1]});
  } else if (type_.levels.size() > 1) {
    add("_global_scale", ElementType::of<float>(), {1});
  }
  return parts;
}

Tree CompressedType::settings(const std::vector<std::string>& ignore) const {
  Tree weights;
  weights["num_bits"] = type_.format.bits();
  weights["type"] = type_.format.is_integer() ? "int" : "float";
  weights["symmetric"] = !type_.has(Level::Role::zero);
  weights["dynamic"] = false;
  const Shape& block = type_.levels[0].block;
  if (type_.has_one_scale() || type_.has_row_scales()) {
    weights["strategy"] = type_.has_one_scale() ? "tensor" : "channel";
  } else if (block.size() == 2) {
    weights["strategy"] = "block";
    weights["block_structure"] = block;
  } else {
    weights["strategy"] = type_.has_tensor_scale() ? "tensor_group" : "group";
    weights["group_size"] = block[0];
  }
  if (type_.has_coded_scales()) {
    weights["scale_dtype"] = type_.has_tensor_scale() ? "torch.float8_e4m3fn" : "torch.uint8";
  }
  Tree settings;
  Tree& group = settings["config_groups"]["group_0"];
  group["targets"] = Tree::array({"Linear"});
  group["weights"] = weights;
  group["input_activations"] = nullptr;
  group["output_activations"] = nullptr;
  group["format"] = format_;
  settings["format"] = format_;
  settings["ignore"] = ignore;
  settings["kv_cache_scheme"] = nullptr;
  settings["quant_method"] = "compressed-tensors";
  settings["quantization_status"] = "compressed";
  return settings;
}

CompressedSink::CompressedSink(const CompressedType& type, TensorWriter& writer, std::string name,
                               Shape shape)
    : type_(type.type_),
      scale_format_(type.scale_format_),
      writer_(writer),
      name_(std::move(name)),
      shape_(std::move(shape)) {}

void CompressedSink::append(const Quantized& rows) {
  const auto write = [&](const char* ending, const TensorView& elements) {
    writer_.sink(name_ + ending).append(elements);
  };
  const Format& format = type_.format;
  if (format.is_integer()) {
    write("_packed", packed_words(rows.codes(), format));
  } else if (packs(format)) {
    write("_packed", pack(rows.codes(), format));
  } else {
    write("", rows.codes());
  }
  if (!type_.has_one_scale() || rows_done_ == 0) {
    write("_scale",
          type_.has_coded_scales() ? rows.scales() : rounded_codes(rows.scales(), scale_format_));
  }
  if (const auto zeros = rows.level(Level::Role::zero)) {
    const auto codes = zeros->values<const std::uint8_t>();
    zero_points_.insert(zero_points_.end(), codes.begin(), codes.end());
  }
  rows_done_ += rows.shape()[0];
  if (rows_done_ < shape_[0]) return;

  if (format.is_integer()) write("_shape", std::vector<std::int64_t>(shape_.begin(), shape_.end()));
  if (!zero_points_.empty()) {
    const TensorView zeros(zero_points_, {shape_[0], zero_points_.size() / shape_[0]});
    write("_zero_point", packed_words(zeros.transposed(), format).transposed());
  } else if (type_.levels.size() > 1) {
    write("_global_scale", std::array{1 / rows.tensor_scale()});
  }
}

}  // namespace fewbits::detail
