// FP8 weights times their scales: one, one for each row, or one for each tile as in DeepSeek-V3.

#include "core/fail.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kFp4Group = 32;

std::optional<std::string> fp8_scales_of(const std::string& name, const auto& names) {
  // Despite its name, the first one multiplies too.
  for (const std::string& part : {name + "_scale_inv", name + "_scale"}) {
    if (names.has(part)) return part;
  }
  const std::string part = beside(name, "scale");
  return leaf_of(name) == "weight" && names.has(part) ? std::optional(part) : std::nullopt;
}

std::optional<std::string> claim_fp8(const FileTensor& stored, const StoredNames& names,
                                     bool is_configured) {
  if (const auto owner = stem_of(stored.name, "_scale_inv"); owner && !names.has(*owner)) {
    return is_configured ? owner : std::nullopt;
  }
  const StoredType& type = stored.array.type;
  if (type.element.bytes != 1 || type.form != StoredType::Form::plain) return {};
  const auto scales = fp8_scales_of(stored.name, names);
  if (!scales || stored.array.shape.size() < 2) return {};
  // Without settings, only these names tell that the scales multiply.
  const bool is_plain_case =
      type.is_real() && leaf_of(stored.name) == "weight" && scales->starts_with(stored.name);
  return is_configured || is_plain_case ? std::optional(stored.name) : std::nullopt;
}

/// Where the settings give no tiles. Their size cannot be told from shapes, as edge tiles are
/// short.
Shape untiled_block(const Shape& shape, const Shape& scales, const std::string& part) {
  if (element_count(scales) == 1) return kWholeTensor;
  Shape grid = shape;
  grid.back() = 1;
  if (scales == grid) return kWholeRow;
  grid[grid.size() - 2] = 1;
  if (scales == grid) return {Level::kWholeAxis, Level::kWholeAxis};
  fail("{} has a scale for each tile, and no config.json beside it gives 'weight_block_size'",
       quote(part));
}

FileTensor read_fp8(Claim& claim, Shape block) {
  FileTensor tensor{claim.name(), claim.take(claim.name())};
  const std::string part = fp8_scales_of(claim.name(), claim).value_or("");
  const StoredArray scales = claim.take_numbers(part);
  if (!tensor.array.type.is_real()) {
    tensor.array = packed_rows(tensor.array, Format::e2m1());
    block = {kFp4Group};
  } else if (block.empty() || (scales.shape.size() < 2 && element_count(scales.shape) == 1)) {
    block = untiled_block(tensor.array.shape, scales.shape, part);
  }
  Claim::add_level(tensor, Level::Role::scale, block, part, scales);
  return tensor;
}

Layout::Reader fp8_reader(const Tree& settings) {
  constexpr const char* kKey = "weight_block_size";
  const Shape block =
      settings.contains(kKey) && !settings[kKey].is_null() ? tile_setting(settings, kKey) : Shape{};
  return [block](Claim& claim) { return read_fp8(claim, block); };
}

}  // namespace

Layout fp8_layout() { return {{"fp8", "fbgemm_fp8", ""}, &claim_fp8, &fp8_reader}; }

}  // namespace fewbits::detail
