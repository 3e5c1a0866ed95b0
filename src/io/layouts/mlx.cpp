// MLX's affine mode: unsigned codes times a scale, plus an offset that it calls a bias.

#include "core/fail.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"

namespace fewbits::detail {
namespace {

std::optional<std::string> claim_mlx(const FileTensor& stored, const StoredNames& names,
                                     bool /*is_configured*/) {
  const std::string weight = beside(stored.name, "weight");
  const bool is_codes =
      stored.name == weight && stored.array.type.element == ElementType::of<std::uint32_t>();
  const bool is_orphan =
      leaf_of(stored.name) == "scales" && !names.has(weight) && names.has(beside(weight, "biases"));
  return is_codes || is_orphan ? std::optional(weight) : std::nullopt;
}

FileTensor read_mlx(Claim& claim, const Tree& model) {
  // A layer may have settings of its own.
  const auto own = model.find(std::string(module_of(claim.name())));
  const Tree& settings = own != model.end() && own->is_object() ? *own : model;
  if (const std::string mode = text_setting(settings, "mode", "affine"); mode != "affine") {
    fail("the mode is {}, and fewbits reads affine", quote(mode));
  }
  const std::size_t bits = size_setting(settings, "bits", 4);
  if (bits > 8) fail("'bits' is {}, and fewbits reads 2 to 8", bits);
  const Shape group{size_setting(settings, "group_size", 64)};
  FileTensor tensor{claim.name(), packed_rows(claim.take_words(claim.name(), 4),
                                              Format::integers(static_cast<int>(bits), false))};
  claim.take_level(tensor, Level::Role::scale, group, beside(claim.name(), "scales"));
  claim.take_level(tensor, Level::Role::offset, group, beside(claim.name(), "biases"));
  return tensor;
}

Layout::Reader mlx_reader(const Tree& settings) {
  return [&settings](Claim& claim) { return read_mlx(claim, settings); };
}

}  // namespace

Layout mlx_layout() { return {{"mlx"}, &claim_mlx, &mlx_reader}; }

}  // namespace fewbits::detail
