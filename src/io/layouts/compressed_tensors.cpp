// compressed-tensors, which llm-compressor writes and vLLM loads.

#include <algorithm>
#include <memory>
#include <regex>
#include "core/fail.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"
#include "io/limits.hpp"

namespace fewbits::detail {
namespace {

#ifdef __GLIBCXX__
// Its default matcher backtracks without limit.
constexpr auto kPatternSyntax = std::regex::ECMAScript | std::regex_constants::__polynomial;
#else
constexpr auto kPatternSyntax = std::regex::ECMAScript;
#endif

/// What one of the "config_groups" says of its weights.
struct WeightGroup {
  std::string format;
  int bits;
  bool is_float;
  bool is_symmetric;
  bool needs_index;
  Shape block;
};

WeightGroup weight_group(const Tree& group, const Tree& settings) {
  const Tree& weights = group["weights"];
  const std::string strategy = text_setting(
      weights, "strategy", size_setting(weights, "group_size", 0) > 0 ? "group" : "tensor");
  Shape block;
  if (strategy == "channel") {
    block = kWholeRow;
  } else if (strategy == "group" || strategy == "tensor_group") {
    block = {size_setting(weights, "group_size", 0)};
  } else if (strategy == "block") {
    block = tile_setting(weights, "block_structure");
  } else if (strategy != "tensor") {
    fail("the strategy {} is unknown", quote(strategy));
  }
  const std::size_t bits = size_setting(weights, "num_bits", 8);
  if (bits > 8) fail("'num_bits' is {}, and fewbits reads 2 to 8", bits);
  const Tree order = weights.value("actorder", Tree());
  return {text_setting(group, "format", text_setting(settings, "format")),
          static_cast<int>(bits),
          text_setting(weights, "type", "int") == "float",
          flag_setting(weights, "symmetric", true),
          order == "group" || order == "dynamic" || order == true,
          block};
}

/// Finds a layer's group: by its name, then by a pattern, and then by its class.
class WeightGroups {
 public:
  explicit WeightGroups(const Tree& settings) {
    for (const auto& [name, group] :
         as_object(field(settings, "config_groups"), "'config_groups'")) {
      if (!group.contains("weights") || !group["weights"].is_object()) continue;
      groups_.push_back(weight_group(group, settings));
      for (const Tree& target : field(group, "targets")) {
        if (!target.is_string()) fail("'targets' must hold texts");
        targets_.emplace(target.get<std::string>(), groups_.size() - 1);
      }
    }
    for (const auto& [target, group] : targets_) {
      if (groups_.size() > 1 && target.starts_with("re:")) add_pattern(target.substr(3), group);
    }
  }

  [[nodiscard]] const WeightGroup& of(const std::string& module) const {
    if (groups_.size() == 1) return groups_[0];
    if (targets_.contains(module)) return groups_[targets_.at(module)];
    if (module.size() > kLongestPattern) fail("its name is past the limit of {}", kLongestPattern);
    for (const auto& [pattern, group] : patterns_) {
      if (std::regex_search(module, pattern, std::regex_constants::match_continuous)) {
        return groups_[group];
      }
    }
    const char* kind = leaf_of(module).find("embed") != std::string::npos ? "Embedding" : "Linear";
    if (!targets_.contains(kind)) fail("none of the configuration's 'config_groups' names it");
    return groups_[targets_.at(kind)];
  }

 private:
  void add_pattern(const std::string& text, std::size_t group) {
    if (text.size() > kLongestPattern || patterns_.size() == kMostPatterns) {
      fail("the targets are past the limit of {} patterns of {} characters", kMostPatterns,
           kLongestPattern);
    }
    try {
      patterns_.emplace_back(std::regex(text, kPatternSyntax), group);
    } catch (const std::regex_error&) {
      fail("the pattern {} is not one that fewbits can match", quote(text));
    }
  }

  std::vector<WeightGroup> groups_;
  std::map<std::string, std::size_t> targets_;
  std::vector<std::pair<std::regex, std::size_t>> patterns_;
};

std::optional<std::string> claim_compressed(const FileTensor& stored, const StoredNames& names,
                                            bool is_configured) {
  const std::string_view leaf = leaf_of(stored.name);
  std::string weight = beside(stored.name, "weight");
  if (leaf == "weight_packed") {
    // Only the 4-bit floats tell their own groups.
    return is_configured || stored.array.type.element.bytes == 1 ? std::optional(weight)
                                                                 : std::nullopt;
  }
  if (!is_configured || leaf != "weight_scale") return {};
  // A wide weight beside its scales has not been compressed, whatever the status says.
  const auto found = names.read.find(weight);
  if (found != names.read.end() && found->second->array.type.element.bytes > 1) return {};
  return weight;
}

FileTensor read_fp4(Claim& claim) {
  const std::string& name = claim.name();
  FileTensor tensor{name, packed_rows(claim.take_words(name + "_packed", 1), Format::e2m1())};
  const StoredArray scales = claim.take_numbers(name + "_scale");
  const bool is_mx = scales.type.element.format == Format::e8m0();
  Claim::add_level(tensor, Level::Role::scale, {is_mx ? 32U : 16U}, name + "_scale", scales);
  if (is_mx) return tensor;
  claim.take_level(tensor, Level::Role::divisor, kWholeTensor, name + "_global_scale");
  tensor.type_name = "nvfp4";
  return tensor;
}

/// Packed integers are offset, not in two's complement. Packed zero points have the same offset.
StoredArray packed_integers(Claim& claim, int bits, bool has_packed_zeros) {
  const std::string part = claim.name() + "_packed";
  const StoredArray& words = claim.take_words(part, 4);
  const Tensor extents = claim.take_integers(claim.name() + "_shape", {words.shape.size()});
  const auto given = extents.values<const std::int32_t>();
  if (std::ranges::min(given) < 0) fail("{} is negative", quote(claim.name() + "_shape"));
  const Shape shape(given.begin(), given.end());
  const Format format = Format::integers(bits, false, has_packed_zeros ? 0 : 1 << (bits - 1));
  StoredArray codes = in_context(
      quote(part), [&] { return packed_along(words, shape.size() - 1, format, shape.back()); });
  require_shape(part, codes.shape, shape);
  return codes;
}

StoredArray loose_codes(Claim& claim, const std::string& part) {
  const StoredArray& array = claim.take(part);
  if (array.type.element == ElementType::of<std::int8_t>()) {
    return as_format(array, Format::integers(8, true));
  }
  if (array.type != StoredType{ElementType::coded(Format::e4m3fn())}) {
    fail("{} should hold int8 or e4m3fn, but holds {}", quote(part), array.type.to_string());
  }
  return array;
}

FileTensor read_compressed(Claim& claim, const WeightGroup& group) {
  constexpr std::array<std::string_view, 10> kFormats{"dense",
                                                      "naive-quantized",
                                                      "float-quantized",
                                                      "int-quantized",
                                                      "pack-quantized",
                                                      "mxfp8-quantized",
                                                      "nvfp4-pack-quantized",
                                                      "mxfp4-pack-quantized",
                                                      "mixed-precision",
                                                      ""};
  if (std::ranges::count(kFormats, group.format) == 0) {
    fail("the format {} is not one that fewbits reads", quote(group.format));
  }
  const std::string& name = claim.name();
  const bool is_packed = claim.has(name + "_packed") || group.format.ends_with("pack-quantized");
  if (is_packed && group.is_float) {
    if (group.bits != 4) fail("packed floats of {} bits are not read", group.bits);
    return read_fp4(claim);
  }
  const std::string zeros = name + "_zero_point";
  const bool has_packed_zeros =
      !group.is_symmetric && is_packed && claim.take(zeros).type.element.bytes == 4;
  FileTensor tensor{name, is_packed ? packed_integers(claim, group.bits, has_packed_zeros)
                                    : loose_codes(claim, name)};
  claim.take_level(tensor, Level::Role::scale, group.block, name + "_scale");
  if (has_packed_zeros) {
    const StoredArray& words = claim.take_words(zeros, 4);
    const std::size_t rows = tensor.array.shape[tensor.array.shape.size() - 2];
    Claim::add_level(tensor, Level::Role::zero, group.block, zeros, in_context(quote(zeros), [&] {
                       return packed_along(words, words.shape.size() - 2,
                                           tensor.array.type.element.format, rows);
                     }));
  } else if (!group.is_symmetric) {
    Claim::add_level(tensor, Level::Role::zero, group.block, zeros, loose_codes(claim, zeros));
  } else if (claim.has(zeros)) {
    claim.take(zeros);  // Older writers keep them, though they are all zero.
  }
  if (group.needs_index || claim.has(name + "_g_idx")) {
    if (tensor.array.shape.empty()) fail("it has no axis to group");
    claim.take_group_index(tensor, name + "_g_idx");
  }
  return tensor;
}

Layout::Reader compressed_reader(const Tree& settings) {
  if (settings.is_null()) return &read_fp4;
  return [groups = std::make_shared<const WeightGroups>(settings)](Claim& claim) {
    return read_compressed(claim, groups->of(std::string(module_of(claim.name()))));
  };
}

}  // namespace

Layout compressed_tensors_layout() {
  return {{"compressed-tensors", "compressed_tensors", "sparseml", ""},
          &claim_compressed,
          &compressed_reader};
}

}  // namespace fewbits::detail
