#include "case/tensor_entry.hpp"

#include <algorithm>
#include <optional>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "fewbits/io.hpp"
#include "io/stated_type.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

/// What `load_stored` does for a file, for an array that stands in its place.
CaseTensor as_stated(const CaseTensor& tensor, const LoadOptions& options) {
  if (!options.dtype && !options.shape) return tensor;
  const auto* plain = std::get_if<Tensor>(&tensor);
  if (plain == nullptr) fail("a Quantized has its own type and shape; give it without a table");
  FileTensor stated{"", array_over(*plain)};
  apply_stated(stated, options);
  if (stated.levels.empty()) return stated.array.open();
  return Quantized(stated.array.open(), NumberType::parse(options.dtype.value_or("")));
}

/// One scale for each block. Axes that `block` leaves out in front have blocks of 1.
Shape block_grid(Shape shape, const Shape& block) {
  const std::size_t axes = std::min(shape.size(), block.size());
  std::transform(shape.end() - static_cast<std::ptrdiff_t>(axes), shape.end(),
                 block.end() - static_cast<std::ptrdiff_t>(axes),
                 shape.end() - static_cast<std::ptrdiff_t>(axes), ceil_div);
  return shape;
}

Tensor scalar(double value) {
  Tensor tensor(ElementType::of<double>(), {});
  tensor.values<double>()[0] = value;
  return tensor;
}

bool is_number(const CaseNode& node) { return node.is<double>() || node.is<std::int64_t>(); }

class EntryReader {
 public:
  EntryReader(const std::filesystem::path& folder, std::string_view context)
      : folder_(&folder), context_(context) {}

  [[nodiscard]] CaseTensor read(const CaseNode& entry, const LoadOptions& options) const {
    if (!entry.is<CaseNode::Table>()) return open(entry, nullptr, options);
    if (entry.find("file") == nullptr) {
      entry.fail(
          fmt::format("{} has no 'file'; if its name has a dot, put the name in quotes", context_));
    }
    entry.check_keys(
        {"file", "key", "dtype", "shape", "scales", "block", "scale_format", "tensor_scale"},
        context_);
    if (entry.find("scales") != nullptr) return with_scales(entry, options);
    for (const char* key : {"block", "scale_format", "tensor_scale"}) {
      if (const CaseNode* stray = entry.find(key))
        stray->fail(fmt::format("'{}' needs 'scales'", key));
    }
    return open_table(entry, options);
  }

 private:
  [[nodiscard]] CaseTensor open(const CaseNode& source, const CaseNode* key,
                                const LoadOptions& options) const {
    if (is_number(source)) return scalar(source.number());
    if (source.is<CaseTensor>()) {
      if (key != nullptr) key->fail("'key' picks a tensor of a file, but this is an array");
      return source.locate([&] { return as_stated(std::get<CaseTensor>(source.value), options); },
                           context_);
    }
    if (!source.is<std::string>()) source.fail_kind("a path, an array, or a table with 'file'");
    const std::string& path = source.text();
    if (path.empty()) source.fail(fmt::format("{}: the path is empty", context_));
    const auto name = key != nullptr ? std::optional(key->text()) : std::nullopt;
    return source.locate(
        [&] {
          TensorLocation location = TensorLocation::parse(path, *folder_);
          if (name && location.key) fail("the key is given twice, after the colon and as 'key'");
          if (name) location.key = name;
          return load_stored(location, options);
        },
        context_);
  }

  [[nodiscard]] CaseTensor open_table(const CaseNode& entry, LoadOptions options,
                                      const std::optional<std::string>& dtype = {}) const {
    if (const CaseNode* stated = entry.find("dtype"))
      options.dtype = dtype.value_or(stated->text());
    if (const CaseNode* shape = entry.find("shape")) options.shape = shape->extents();
    return open(entry.require("file", context_), entry.find("key"), options);
  }

  [[nodiscard]] Tensor without_scales(const CaseNode& node, const CaseTensor& tensor) const {
    if (const auto* plain = std::get_if<Tensor>(&tensor)) return *plain;
    node.fail(fmt::format("{}: {} has scales of its own already", context_, quote(node.key)));
  }

  /// `format` is what the entry says or implies, and is set from the scales where it is unknown.
  [[nodiscard]] Tensor read_scales(const CaseNode& node, const std::optional<Shape>& grid,
                                   std::optional<Format>& format) const {
    LoadOptions options{.raw_shape = grid};
    if (format) options.dtype = format->to_string();
    if (node.is<CaseNode::Table>()) node.check_keys({"file", "key", "dtype", "shape"}, "'scales'");
    Tensor scales = without_scales(node, node.is<CaseNode::Table>() ? open_table(node, options)
                                                                    : open(node, nullptr, options));
    if (scales.type.kind == ElementType::Kind::coded && scales.type.format != Format::fp32()) {
      format = scales.type.format;
      scales.type = ElementType::codes_of(*format);
    }
    return scales;
  }

  [[nodiscard]] Quantized with_scales(const CaseNode& entry, LoadOptions load_options) const {
    load_options.bare_codes = true;
    std::optional<NumberType> type;
    std::optional<std::string> stored;
    if (const CaseNode* dtype = entry.find("dtype")) {
      const std::string& text = dtype->text();
      type = dtype->locate([&] { return NumberType::parse(text); }, context_);
      stored = type->format.to_string();
    }
    Tensor codes = without_scales(entry, open_table(entry, load_options, stored));
    if (codes.type.kind != ElementType::Kind::coded && !type) {
      entry.fail(fmt::format("{}: the file holds {}; give the format of its codes as 'dtype'",
                             context_, codes.type.to_string()));
    }
    if (!type) type = codes.type.format;
    codes.type = ElementType::codes_of(type->format);

    QuantizedOptions options;
    std::optional<Shape> grid;
    if (const CaseNode* block = entry.find("block")) {
      options.block = block->extents();
      grid = block_grid(codes.shape, *options.block);
    }
    if (const CaseNode* scale = entry.find("tensor_scale")) {
      options.tensor_scale = static_cast<float>(scale->number());
    }
    std::optional<Format> format;
    if (type->has_coded_scales()) format = type->levels[0].format;
    if (const CaseNode* stated = entry.find("scale_format")) {
      const std::string& text = stated->text();
      format = stated->locate([&] { return Format::parse(text); }, context_);
    }
    const Tensor scales = read_scales(*entry.find("scales"), grid, format);
    options.scale_format = format.value_or(Format::fp32());
    return entry.locate([&] { return Quantized(codes, *type, scales, options); }, context_);
  }

  const std::filesystem::path* folder_;
  std::string_view context_;
};

}  // namespace

CaseTensor read_tensor_entry(const CaseNode& entry, const std::filesystem::path& folder,
                             std::string_view context, const Shape* stage_shape) {
  LoadOptions options;
  if (stage_shape != nullptr) options.raw_shape = *stage_shape;
  return EntryReader(folder, context).read(entry, options);
}

}  // namespace fewbits::detail
