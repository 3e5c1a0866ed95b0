// GPTQ: codes packed along the inputs, zero points along the outputs, and a group for each input.

#include "core/fail.hpp"
#include "io/layouts/layout.hpp"
#include "io/layouts/packed.hpp"

namespace fewbits::detail {
namespace {

struct GptqSettings {
  Format format;
  std::size_t group;
  bool needs_index;
  bool stores_zero_less_one;
};

/// The writer subtracts from whole words, so a zero point of 0 borrows from its neighbour.
StoredArray with_ones_added(const StoredArray& words, int bits) {
  const std::uint32_t ones = UINT32_MAX / ((1U << bits) - 1);
  return {words.type, words.shape, [open = words.open, ones] {
            Tensor copy = Tensor::copy_of(open());
            copy.type = ElementType::of<std::uint32_t>();
            for (std::uint32_t& word : copy.values<std::uint32_t>()) word += ones;
            return copy;
          }};
}

FileTensor read_gptq(Claim& claim, const GptqSettings& settings) {
  const auto part = [&](const char* leaf) { return beside(claim.name(), leaf); };
  const Format& format = settings.format;
  FileTensor tensor{claim.name(),
                    packed_rows(transposed(claim.take_words(part("qweight"), 4)), format)};
  Claim::add_level(tensor, Level::Role::scale, {settings.group}, part("scales"),
                   transposed(claim.take_numbers(part("scales"))));

  StoredArray zeros = claim.take_words(part("qzeros"), 4);
  if (settings.stores_zero_less_one) zeros = with_ones_added(zeros, format.bits());
  const std::size_t outputs = tensor.array.shape.size() - 2;
  Claim::add_level(tensor, Level::Role::zero, {settings.group}, part("qzeros"),
                   in_context(quote(part("qzeros")), [&] {
                     return packed_along(transposed(zeros), outputs, format,
                                         tensor.array.shape[outputs]);
                   }));
  if (settings.needs_index || claim.has(part("g_idx"))) {
    claim.take_group_index(tensor, part("g_idx"));
  }
  return tensor;
}

Layout::Reader gptq_reader(const Tree& settings) {
  std::string version = normalised(
      text_setting(settings, "checkpoint_format", text_setting(settings, "format", "gptq")));
  if (flag_setting(settings, "is_marlin_format", false)) version = "marlin";
  if (version != "gptq" && version != "gptq_v2") {
    fail("the checkpoint_format is {}, and fewbits reads gptq and gptq_v2", quote(version));
  }
  const std::size_t bits = size_setting(settings, "bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("'bits' is {}, and fewbits reads 2, 4 and 8", bits);
  const std::size_t group = size_setting(settings, "group_size", Level::kWholeAxis);
  const GptqSettings known{Format::integers(static_cast<int>(bits), false), group,
                           flag_setting(settings, "desc_act", false) && group != Level::kWholeAxis,
                           version == "gptq"};
  return [known](Claim& claim) { return read_gptq(claim, known); };
}

}  // namespace

Layout gptq_layout() { return {{"gptq"}, &claim_qweight, &gptq_reader}; }

}  // namespace fewbits::detail
