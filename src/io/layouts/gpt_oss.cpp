// gpt-oss: experts in MXFP4, which transformers presents as [experts, in, out].

#include "core/fail.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"
#include "tensor/layout.hpp"

namespace fewbits::detail {
namespace {

constexpr std::size_t kBlockBytes = 16;

std::optional<std::string> claim_gpt_oss(const FileTensor& stored, const StoredNames& names,
                                         bool is_configured) {
  if (stored.array.type != StoredType{ElementType::of<std::uint8_t>()}) return {};
  const auto name = stem_of(stored.name, "_blocks");
  if (is_configured) return name ? name : stem_of(stored.name, "_scales");
  return name && names.has(*name + "_scales") && stored.array.shape.size() == 4 ? name
                                                                                : std::nullopt;
}

FileTensor read_gpt_oss(Claim& claim) {
  const std::string blocks = claim.name() + "_blocks";
  const std::string scales = claim.name() + "_scales";
  const StoredArray& stored = claim.take_words(blocks, 1);
  if (stored.shape.size() != 4 || stored.shape[3] != kBlockBytes) {
    fail("{} should have shape [experts, out, in / 32, 16], but has {}", quote(blocks),
         shape_text(stored.shape));
  }
  const StoredArray exponents = claim.take_numbers(scales);
  require_shape(scales, exponents.shape, {stored.shape.begin(), stored.shape.end() - 1});

  Tensor bytes = stored.open();
  bytes.shape = {stored.shape[0], stored.shape[1], stored.shape[2] * kBlockBytes};
  FileTensor tensor{claim.name(), packed_along(transposed(array_over(bytes)), 1, Format::e2m1(),
                                               2 * bytes.shape[2])};
  Claim::add_level(tensor, Level::Role::scale, {2 * kBlockBytes, 1}, scales, transposed(exponents));
  return tensor;
}

}  // namespace

Layout gpt_oss_layout() {
  return {{"mxfp4", ""}, &claim_gpt_oss, [](const Tree&) { return Layout::Reader(&read_gpt_oss); }};
}

}  // namespace fewbits::detail
