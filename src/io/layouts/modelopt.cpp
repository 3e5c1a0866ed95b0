// NVIDIA's ModelOpt: NVFP4, whose two scales both multiply, and FP8 with one scale.

#include "core/fail.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"

namespace fewbits::detail {
namespace {

std::optional<std::string> claim_modelopt(const FileTensor& stored, const StoredNames& names,
                                          bool /*is_configured*/) {
  if (!leaf_of(stored.name).starts_with("weight_scale")) return {};
  std::string weight = beside(stored.name, "weight");
  const auto found = names.read.find(weight);
  if (found != names.read.end() && found->second->array.type.element.bytes > 1) return {};
  return weight;
}

FileTensor read_modelopt(Claim& claim, std::size_t group) {
  const std::string& name = claim.name();
  if (const std::string part = beside(name, "pre_quant_scale"); claim.has(part)) {
    fail("{} is no part of that layout", quote(part));
  }
  FileTensor tensor{name, claim.take(name)};
  if (tensor.array.type == StoredType{ElementType::coded(Format::e4m3fn())}) {
    claim.take_level(tensor, Level::Role::scale, kWholeTensor, name + "_scale");
    return tensor;
  }
  tensor.array = packed_rows(claim.take_words(name, 1), Format::e2m1());
  const StoredArray scales = claim.take_numbers(name + "_scale");
  if (scales.type.element.format != Format::e4m3fn()) {
    fail("{} should hold e4m3fn", quote(name + "_scale"));
  }
  Claim::add_level(tensor, Level::Role::scale, {group}, name + "_scale", scales);
  claim.take_level(tensor, Level::Role::scale, kWholeTensor, name + "_scale_2");
  return tensor;
}

Layout::Reader modelopt_reader(const Tree& settings) {
  const std::string algorithm = text_setting(settings, "quant_algo");
  if (algorithm != "NVFP4" && algorithm != "FP8") {
    fail("the quant_algo is {}, and fewbits reads NVFP4 and FP8", quote(algorithm));
  }
  const std::size_t group = size_setting(settings, "group_size", 16);
  return [group](Claim& claim) { return read_modelopt(claim, group); };
}

}  // namespace

Layout modelopt_layout() {
  return {{"modelopt", "modelopt_fp4"}, &claim_modelopt, &modelopt_reader};
}

}  // namespace fewbits::detail
