#include "io/layouts/native.hpp"

#include <algorithm>
#include <cstring>

#include "core/fail.hpp"
#include "io/json_tree.hpp"
#include "io/safetensors.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kLayoutVersion = 1;
constexpr const char* kDescriptionsKey = "fewbits";

/// What our metadata says of one tensor.
struct Description {
  Format format;
  Shape shape;
  bool twos_complement = false;
  /// Of the tensor NAME_scale, if there is one.
  std::optional<Format> scale_format{};
  Shape block{};
  /// Whether there is a NAME_scale_2.
  bool has_tensor_scale = false;
};
using Descriptions = std::map<std::string, Description>;

Description description(const Tree& tree) {
  Description result{Format::parse(text_field(tree, "format")), sizes_field(tree, "shape")};
  result.twos_complement = flag_field(tree, "twos_complement");
  result.has_tensor_scale = flag_field(tree, "tensor_scale");
  if (tree.contains("block") || tree.contains("scale_format") || result.twos_complement ||
      result.has_tensor_scale) {
    result.scale_format = Format::parse(text_field(tree, "scale_format"));
    result.block = sizes_field(tree, "block");
  }
  return result;
}

Descriptions parse_descriptions(std::string_view text) {
  const Tree tree = parse_tree(text);
  const Tree& version = field(tree, "version");
  if (!version.is_number_unsigned() || version.get<std::size_t>() != kLayoutVersion) {
    fail("its layout has version {}, and this fewbits reads version {}; upgrade fewbits",
         quote(tree_text(version)), kLayoutVersion);
  }
  Descriptions descriptions;
  for (const auto& named : as_object(field(tree, "tensors"), "'tensors'")) {
    descriptions[named.first] =
        in_context(quote(named.first), [&] { return description(named.second); });
  }
  return descriptions;
}

std::string descriptions_text(const Descriptions& descriptions) {
  Tree tree;
  tree["version"] = kLayoutVersion;
  Tree& tensors = tree["tensors"];
  for (const auto& [name, described] : descriptions) {
    Tree& item = tensors[name];
    item["format"] = described.format.to_string();
    item["shape"] = described.shape;
    if (described.twos_complement) item["twos_complement"] = true;
    if (described.has_tensor_scale) item["tensor_scale"] = true;
    if (described.scale_format) {
      item["scale_format"] = described.scale_format->to_string();
      item["block"] = described.block;
    }
  }
  return tree_text(tree);
}

class NativeReader {
 public:
  explicit NativeReader(TensorFile& file) {
    for (FileTensor& tensor : file.tensors) tensors_[tensor.name] = &tensor;
  }

  void apply(const std::string& name, const Description& description) {
    // Another program may have dropped a tensor and kept the metadata. Nothing is misread then.
    if (!tensors_.contains(name)) return;
    FileTensor& tensor = *tensors_[name];
    tensor.is_described = true;
    tensor.array = codes(name, description.format, description.shape);
    tensor.safetensors_dtype = {};
    tensor.twos_complement = description.twos_complement;
    if (description.twos_complement && description.format != NumberType("mxint8").format) {
      fail("only mxint8's codes are two's complement");
    }
    if (description.scale_format) tensor.scales = scales(name, description);
  }

 private:
  /// The tensor as codes of a format: it has that type already, or integers of the same width.
  [[nodiscard]] StoredArray codes(const std::string& name, const Format& format,
                                  const Shape& shape) const {
    const StoredArray& stored = tensors_.at(name)->array;
    const StoredType type = stored_type_of(format);
    const bool integers = !stored.type.is_real() && stored.type.form == StoredType::Form::plain &&
                          stored.type.element.bytes == type.element.bytes;
    if (stored.type != type && !integers) {
      fail("{} should hold {} codes, but holds {}", quote(name), format.to_string(),
           stored.type.to_string());
    }
    if (stored.shape != shape && !(integers && packs(format))) {
      fail("{} should have shape {}, but has {}", quote(name), shape_text(shape),
           shape_text(stored.shape));
    }
    const Tensor elements = stored.open();
    const std::span bytes(elements.data, stored.type.bytes_for(stored.shape));
    return array_over({bytes, elements.owner(), stored.evictable}, type, shape);
  }

  const StoredArray& claim(const std::string& name) {
    if (!tensors_.contains(name)) fail("its scales {} are missing", quote(name));
    tensors_[name]->is_scale = true;
    return tensors_[name]->array;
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

  std::map<std::string, FileTensor*> tensors_;
};

/// PyTorch can read F4 only in pairs along the last axis, and F6 not at all.
bool others_can_read(const StoredArray& array) {
  if (array.type.form != StoredType::Form::packed) return true;
  return array.type.element.format.bits() == 4 && element_count(array.shape) > 0 &&
         !array.shape.empty() && array.shape.back() % 2 == 0;
}

StoredPart part_for(const std::string& name, const StoredArray& array,
                    std::string_view dtype = {}) {
  if (dtype.empty() && others_can_read(array)) dtype = safetensors_dtype(array.type);
  if (!dtype.empty()) return {name, array, {std::string(dtype), array.shape}};
  const StoredType codes{ElementType::codes_of(array.type.element.format)};
  const bool packed = array.type.form == StoredType::Form::packed;
  return {name,
          array,
          {std::string(safetensors_dtype(codes)),
           packed ? Shape{array.type.bytes_for(array.shape)} : array.shape},
          false};
}

void add_parts(const FileTensor& tensor, std::vector<StoredPart>& parts,
               Descriptions& descriptions) {
  const StoredPart elements =
      part_for(tensor.name, tensor.array, tensor.twos_complement ? "I8" : tensor.safetensors_dtype);
  parts.push_back(elements);
  if (elements.is_standard && !tensor.scales && !tensor.is_described) return;

  Description& description = descriptions[tensor.name];
  description = {tensor.array.type.element.format, tensor.array.shape, tensor.twos_complement};
  if (!tensor.scales) return;
  description.scale_format = tensor.scales->values.type.element.format;
  description.block = tensor.scales->block;
  parts.push_back(part_for(tensor.name + kScaleSuffix, tensor.scales->values));
  if (tensor.scales->tensor_scale) {
    description.has_tensor_scale = true;
    parts.push_back(part_for(tensor.name + kTensorScaleSuffix, {{ElementType::of<float>()}, {}}));
  }
}

}  // namespace

TensorFile from_native_layout(TensorFile file) {
  const auto ours = file.metadata.extract(kDescriptionsKey);
  if (!ours) return file;
  NativeReader reader(file);
  in_context("its 'fewbits' metadata", [&] {
    for (const auto& named : parse_descriptions(ours.mapped())) {
      in_context(quote(named.first), [&] { reader.apply(named.first, named.second); });
    }
  });
  for (const FileTensor& tensor : file.tensors) {
    if (tensor.is_scale && tensor.scales) fail("the scales {} have scales", quote(tensor.name));
  }
  return file;
}

StoredParts in_native_layout(const TensorFile& plan) {
  StoredParts result{{}, plan.metadata};
  Descriptions descriptions;
  for (const FileTensor& tensor : plan.tensors) add_parts(tensor, result.parts, descriptions);
  if (!descriptions.empty()) result.metadata[kDescriptionsKey] = descriptions_text(descriptions);
  return result;
}

bool needs_native_layout(const FileTensor& tensor) {
  return tensor.scales ||
         !part_for(tensor.name, tensor.array, tensor.safetensors_dtype).is_standard;
}

}  // namespace fewbits::detail
