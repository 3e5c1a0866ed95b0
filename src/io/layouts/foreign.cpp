#include "io/layouts/foreign.hpp"

#include <algorithm>
#include <initializer_list>

#include "core/fail.hpp"

namespace fewbits::detail {
namespace {

constexpr const char* kWithoutConfiguration = "no config.json beside it names a layout for them";

using Words = std::initializer_list<std::string_view>;

/// A name in lower case, as a module's and its last part: "mlp.up" and "weight_scale".
struct SplitName {
  explicit SplitName(std::string_view name) : whole(normalised(name)) {
    std::ranges::replace(whole, '/', '.');
    const std::size_t dot = whole.rfind('.');
    if (dot != std::string::npos) module = whole.substr(0, dot);
    leaf = whole.substr(dot + 1);
  }

  [[nodiscard]] std::string sibling(std::string_view other) const {
    return fmt::format("{}{}{}", module, module.empty() ? "" : ".", other);
  }
  [[nodiscard]] bool leaf_is(Words words) const { return std::ranges::count(words, leaf) > 0; }
  /// Where the first of the words begins in `whole`, if the leaf holds one.
  [[nodiscard]] std::optional<std::size_t> leaf_has(Words words) const {
    for (const std::string_view word : words) {
      const std::size_t at = whole.find(word, whole.size() - leaf.size());
      if (at != std::string::npos) return at;
    }
    return {};
  }
  [[nodiscard]] std::optional<std::size_t> scale_word() const {
    return leaf_has({"scaled"}) ? std::nullopt : leaf_has({"scale", "scaling", "absmax", "scb"});
  }
  [[nodiscard]] bool is_weight() const {
    return leaf_has({"weight"}) || leaf_is({"w", "w_q", "kernel", "codes"});
  }

  std::string whole;
  std::string module;
  std::string leaf;
};

/// "up.weight" of "up.weight_scale", "up.weight.scale" or "up.weight._scale", given any place in
/// the last word.
std::string before_word(const std::string& name, std::size_t at) {
  const std::size_t separator = name.find_last_of("._", at);
  if (separator == std::string::npos) return {};
  return name.substr(0, name.find_last_not_of("._", separator) + 1);
}

std::string without_last_word(const std::string& name, Words words) {
  const std::string_view last = std::string_view(name).substr(name.find_last_of("._") + 1);
  return std::ranges::count(words, last) > 0 ? before_word(name, std::string::npos) : name;
}

/// A file's scales, each under the name of what it seems to scale.
class ScaleNames {
 public:
  void add(const std::string& scale) {
    const SplitName name(scale);
    const auto word = name.scale_word();
    if (!word) return;
    const std::string owner = before_word(name.whole, *word);
    by_owner_.emplace(without_last_word(owner, {"inv", "global", "block"}), scale);
    // ComfyUI's scale_weight, and the scale_a of torch._scaled_mm.
    constexpr std::string_view kLeading = "scale_";
    if (name.leaf.starts_with(kLeading)) {
      by_owner_.emplace(name.sibling(name.leaf.substr(kLeading.size())), scale);
    }
  }

  [[nodiscard]] const std::string* of(const SplitName& name) const {
    std::vector<std::string> owners{
        name.whole, without_last_word(name.whole, {"packed", "blocks", "data", "qdata", "codes",
                                                   "q", "quantized", "fp8", "int8", "weight"})};
    if (name.is_weight()) {
      owners.insert(owners.end(), {name.module, name.sibling("w"), name.sibling("weight"),
                                   name.sibling("weights")});
    }
    for (const std::string& owner : owners) {
      if (const auto found = by_owner_.find(owner); found != by_owner_.end()) return &found->second;
    }
    return nullptr;
  }

 private:
  std::map<std::string, std::string> by_owner_;
};

}  // namespace

bool may_be_codes(const StoredType& type) {
  if (type.form == StoredType::Form::boolean || type.element.bytes > 4) return false;
  return type.element.bytes == 1 || (!type.is_real() && type.form == StoredType::Form::plain);
}

void mark_foreign_scales(TensorFile& file, const ForeignModel& model) {
  ScaleNames scales;
  for (const FileTensor& tensor : file.tensors) {
    if (!tensor.is_scale) scales.add(tensor.name);
  }
  for (const std::string& name : file.unread_names) scales.add(name);

  const auto whereabouts = [&](const FileTensor& tensor) -> std::string {
    const SplitName name(tensor.name);
    if (tensor.is_described || tensor.is_scale || !tensor.layout.empty() || name.scale_word())
      return {};
    const bool codes = may_be_codes(tensor.array.type);
    if (const std::string* scale = scales.of(name)) {
      // bitsandbytes can keep its packed codes in a tensor of any type.
      return codes || *scale == tensor.name + ".absmax" ? "in " + quote(*scale) : "";
    }
    if (!codes || !(name.is_weight() || model.is_unknown) || tensor.array.shape.size() < 2)
      return {};
    if (name.leaf_is({"qweight", "weight_packed"})) return "missing here";
    if (model.is_unknown) return "not known";
    return !model.cause.empty() ? "missing here, although the model's configuration calls for them"
                                : "";
  };
  bool any = false;
  for (FileTensor& tensor : file.tensors) {
    if (file.has_keys) tensor.foreign_scales = whereabouts(tensor);
    if (tensor.foreign_scales.empty()) continue;
    any = true;
    tensor.foreign_scales += "; " + (model.cause.empty() ? kWithoutConfiguration : model.cause);
  }
  if (!any) return;
  for (FileTensor& tensor : file.tensors) {
    const SplitName name(tensor.name);
    tensor.is_foreign_part = name.scale_word() || name.leaf_has({"zero", "biases", "quant_map"});
  }
}

void refuse_unreadable(const FileTensor& tensor) {
  if (!tensor.fault.empty()) throw Error(tensor.fault);
  if (tensor.foreign_scales.empty()) return;
  fail(
      "it holds another tool's {} codes, whose scales are {}, so "
      "dequantise it with that tool first",
      tensor.array.type.to_string(), tensor.foreign_scales);
}

}  // namespace fewbits::detail
