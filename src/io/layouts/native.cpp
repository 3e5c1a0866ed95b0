#include "io/layouts/native.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "format/names.hpp"
#include "io/json_tree.hpp"
#include "io/safetensors.hpp"
#include "quant/quantized_runs.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

using Role = Level::Role;

constexpr std::size_t kLatestLayout = 2;
constexpr const char* kDescriptionsKey = "fewbits";

/// What our metadata says of one tensor.
struct Description {
  Scheme scheme;
  Shape shape;
};
using Descriptions = std::map<std::string, Description>;

// Version 1 has floating-point formats, one level of scales and a tensor scale. It spells mxint8's
// element as this format with a flag.
constexpr std::string_view kMxint8InVersion1 = "e0m7";

bool fits_version_1(const Description& described) {
  const auto& [format, levels, grouping] = described.scheme;
  if (levels.empty()) return format.is_floating();
  return (format.is_floating() || format == Format::ocp_int8()) && levels[0].format.is_floating() &&
         (levels.size() == 1 ||
          (levels.size() == 2 && levels[1] == Level{.block = described.shape}));
}

std::vector<Level> listed_levels(const Tree& list) {
  if (!list.is_array() || list.size() > Quantized::kMostLevels) {
    fail("'levels' must be a list of at most {}", Quantized::kMostLevels);
  }
  std::vector<Level> levels;
  for (const Tree& item : list) {
    levels.push_back({parse_name(kRoleNames, text_field(item, "role"), "role"),
                      sizes_field(item, "block"), Format::parse(text_field(item, "format"))});
  }
  return levels;
}

Description description(const Tree& tree) {
  Description result{{Format::parse(text_field(tree, "format"))}, sizes_field(tree, "shape")};
  Scheme& scheme = result.scheme;
  const bool twos_complement = flag_field(tree, "twos_complement");
  const bool has_tensor_scale = flag_field(tree, "tensor_scale");
  if (tree.contains("block") || tree.contains("scale_format") || twos_complement ||
      has_tensor_scale) {
    if (tree.contains("levels")) fail("it has both 'levels' and the keys that they replace");
    const Format format = Format::parse(text_field(tree, "scale_format"));
    scheme.levels.push_back({Role::scale, sizes_field(tree, "block"), format});
  }
  if (has_tensor_scale) scheme.levels.push_back({.block = whole_block(result.shape)});
  if (tree.contains("levels")) scheme.levels = listed_levels(tree["levels"]);
  if (!twos_complement) return result;
  if (scheme.format != Format::parse(kMxint8InVersion1))
    fail("only mxint8's codes are two's complement");
  scheme.format = Format::ocp_int8();
  return result;
}

Descriptions parse_descriptions(std::string_view text) {
  const Tree tree = parse_tree(text);
  const Tree& version = field(tree, "version");
  if (!version.is_number_unsigned() || version == 0 || version.get<std::size_t>() > kLatestLayout) {
    fail("its layout has version {}, and this fewbits reads up to version {}; upgrade fewbits",
         quote(tree_text(version)), kLatestLayout);
  }
  Descriptions descriptions;
  for (const auto& named : as_object(field(tree, "tensors"), "'tensors'")) {
    descriptions[named.first] =
        in_context(quote(named.first), [&] { return description(named.second); });
  }
  return descriptions;
}

Tree description_tree(const Description& described) {
  const Scheme& scheme = described.scheme;
  Tree item;
  item["format"] = scheme.format.to_string();
  item["shape"] = described.shape;
  if (!fits_version_1(described)) {
    for (const Level& level : scheme.levels) {
      item["levels"].push_back({{"role", name_of(kRoleNames, level.role)},
                                {"format", level.format.to_string()},
                                {"block", level.block}});
    }
  } else if (!scheme.levels.empty()) {
    item["scale_format"] = scheme.levels[0].format.to_string();
    item["block"] = scheme.levels[0].block;
    if (scheme.levels.size() > 1) item["tensor_scale"] = true;
    if (scheme.format == Format::ocp_int8()) {
      item["format"] = kMxint8InVersion1;
      item["twos_complement"] = true;
    }
  }
  return item;
}

/// With the earliest version that can hold them, so that more readers open the file.
std::string descriptions_text(const Descriptions& descriptions) {
  Tree tree;
  tree["version"] = 1;
  for (const auto& [name, described] : descriptions) {
    tree["tensors"][name] = description_tree(described);
    if (!fits_version_1(described)) tree["version"] = kLatestLayout;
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
    tensor.array = codes(name, description.scheme.format, description.shape);
    tensor.safetensors_dtype = {};
    for (std::size_t i = 0; i < description.scheme.levels.size(); ++i) {
      tensor.levels.push_back(stored_level(level_name(name, description.scheme, i),
                                           description.scheme.levels[i], description.shape));
    }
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

  StoredLevel stored_level(const std::string& name, const Level& level, const Shape& shape) {
    const auto is_length = [](std::size_t length) { return length > 0 && length <= INT64_MAX; };
    if (level.block.size() != shape.size() || !std::ranges::all_of(level.block, is_length)) {
      fail("its block must have one positive extent for each axis");
    }
    if (element_count(shape) == 0) fail("an empty tensor has no scales");
    const Shape grid = block_counts(shape, level.block);
    Shape given = claim(name).shape;
    // Packed bytes do not tell their shape.
    if (packs(level.format)) given = grid;
    if (given != grid && !(given.empty() && element_count(grid) == 1)) {
      fail("its scales {} should have shape {}, but have {}", quote(name), shape_text(grid),
           shape_text(given));
    }
    return {level.role, level.block, codes(name, level.format, given)};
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
  const Format& format = array.type.element.format;
  const bool packed = array.type.form == StoredType::Form::packed;
  StoredType codes{ElementType::codes_of(format)};
  if (format.encoding() == Encoding::twos_complement && format.bits() % 8 == 0) {
    codes.element.kind = ElementType::Kind::signed_integer;
  }
  return {name,
          array,
          {std::string(safetensors_dtype(codes)),
           packed ? Shape{array.type.bytes_for(array.shape)} : array.shape},
          false};
}

void add_parts(const FileTensor& tensor, std::vector<StoredPart>& parts,
               Descriptions& descriptions) {
  const StoredPart elements = part_for(tensor.name, tensor.array, tensor.safetensors_dtype);
  parts.push_back(elements);
  if (elements.is_standard && tensor.levels.empty() && !tensor.is_described) return;

  const Scheme scheme = scheme_of(tensor);
  descriptions[tensor.name] = {scheme, tensor.array.shape};
  for (std::size_t i = 0; i < tensor.levels.size(); ++i) {
    parts.push_back(part_for(level_name(tensor.name, scheme, i), tensor.levels[i].numbers));
  }
}

}  // namespace

std::string level_name(const std::string& name, const Scheme& scheme, std::size_t level) {
  const Role role = scheme.levels.at(level).role;
  const auto count =
      std::ranges::count(std::span(scheme.levels).first(level + 1), role, &Level::role);
  return fmt::format("{}_{}{}", name, role == Role::zero ? "zero_point" : name_of(kRoleNames, role),
                     count > 1 ? fmt::format("_{}", count) : "");
}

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
    if (tensor.is_scale && !tensor.levels.empty())
      fail("the scales {} have scales", quote(tensor.name));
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
  return !tensor.levels.empty() ||
         !part_for(tensor.name, tensor.array, tensor.safetensors_dtype).is_standard;
}

}  // namespace fewbits::detail
